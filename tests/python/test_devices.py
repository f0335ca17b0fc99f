"""Devices and the scheduler from Python. OpenCL must be there; what needs an NVIDIA GPU skips."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
import torch
from conftest import BRANCHES_X, branches, branches_reference
from numpy.testing import assert_allclose, assert_array_equal

import atb
from atb import _atb

pytestmark = pytest.mark.usefixtures("kernel_cache")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU")

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["The harbour town woke early.", "Boats", "By seven the market smelled of ice and salt."]
PROMPTS = [list(range(5, 75)), [3, 1, 4]]
ADD = atb.Operation("Elementwise", op="add")
X = np.arange(12, dtype=np.float32).reshape(3, 4)
DL_CUDA, DL_OPENCL = 2, 4


@pytest.fixture
def opencl():
    return atb.Context(device="opencl")


def auto(**options):
    return atb.Context(device="auto", back_ends=["cpu", "opencl"], **options)


def back_ends_of(plan):
    return {step.back_end for step in _atb.plan_contents(plan).steps}


class Producer:
    """Another library's array on a device. Its address is not mapped, so reading it would crash."""

    def __init__(self, device=(DL_CUDA, 0)):
        self.device, self.streams = device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        capsule = X.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_void_p.from_address(address).value = 4096
        (ctypes.c_int32 * 2).from_address(address + 8)[:] = self.device
        return capsule


def test_devices_are_listed_and_a_context_says_where_tensors_lie(opencl):
    first = next(each for each in atb.devices() if each.device == "opencl:0")
    assert first.name
    assert first.memory_bytes > 0
    assert (opencl.device, opencl.back_ends) == ("opencl:0", ["cpu", "opencl:0"])
    assert (auto().device, auto().back_ends) == ("cpu", ["cpu", "opencl:0"])
    assert "device='auto'" in repr(auto())
    assert (atb.Context().back_ends, atb.Tensor(X).device) == (["cpu"], "cpu")


def test_arrays_go_to_the_device_and_back(opencl):
    there = opencl.to_device(X.T)
    assert repr(there) == "<atb.Tensor f32 [4, 3] on opencl:0>"
    assert_array_equal(opencl.to_host(opencl.to_device(there)), X.T)

    first, second, back = opencl.empty("f32", [3, 4]), opencl.empty("f32", [3, 4]), np.zeros_like(X)
    for source, target in (X, first), (first, second), (second, back):
        opencl.copy(source, target)
    opencl.synchronize()
    assert_array_equal(back, X)


def test_the_same_calls_work_on_the_cpu():
    cpu = atb.Context(threads=1)
    target = cpu.empty("f32", [3, 4])
    cpu.copy(cpu.to_device(X), target)
    assert_array_equal(target, X)
    assert np.shares_memory(cpu.to_host(X), X)


def test_results_stay_on_the_device(opencl):
    x = opencl.to_device(X)
    (y,) = ADD.run([x, x], context=opencl)
    assert (type(y), y.device) == (atb.Tensor, "opencl:0")
    assert_array_equal(opencl.to_host(y), 2 * X)
    assert ADD.run([x, y], [y], context=opencl)[0] is y
    ADD.execute(ADD.setup([x, y], [y], context=opencl), [x, y], [y], context=opencl)
    assert_array_equal(opencl.to_host(y), 4 * X)


def test_what_is_enqueued_lives_until_synchronize(opencl):
    target = opencl.empty("f32", [3, 4])

    def enqueue(context):
        source = X.copy()
        context.copy(source, target)
        return weakref.ref(source)

    source = enqueue(opencl)
    gc.collect()
    assert source() is not None
    opencl.synchronize()
    assert source() is None
    source = enqueue(atb.Context(device="opencl"))  # The context waits when it goes.
    assert source() is None
    assert_array_equal(opencl.to_host(target), X)

    sources = [enqueue(opencl) for _ in range(200)]
    assert 0 < sum(each() is not None for each in sources) <= 64


def test_a_bad_index_is_raised_by_run_or_by_synchronize(opencl):
    gather = atb.Operation("Gather")
    inputs = [opencl.to_device(X), opencl.to_device(np.array([1, 7], np.int32))]
    out = [opencl.empty("f32", [2, 4])]
    with pytest.raises(atb.Error, match="7"):
        gather.run(inputs, out, context=opencl)
    gather.execute(gather.setup(inputs, out, context=opencl), inputs, out, context=opencl)
    with pytest.raises(atb.Error, match="7") as caught:
        opencl.synchronize()
    assert caught.value.code == "out_of_range"
    opencl.synchronize()


@pytest.mark.parametrize("where", ["opencl", "cuda"])
@pytest.mark.parametrize(
    "use",
    [
        lambda x: ADD.run([x, x]),
        lambda x: ADD.run([X, X], [x]),
        lambda x: ADD.run([x, x], context=auto()),
        lambda x: atb.pack_weight(x),
        lambda x: atb.Graph(["a"], ["y"], [(ADD, ["a", "c"], ["y"])], {"c": x}),
        lambda x: atb.check_operation(ADD, [x, x]),
        lambda x: atb.PluginOperation(lambda a: x).run([X]),
        lambda x: atb.Context().to_host(x),
        lambda x: atb.Context().copy(x, np.empty_like(X)),
    ],
)
def test_the_host_never_reads_device_memory(opencl, use, where):
    with pytest.raises(atb.Error, match=r"(?i)cpu"):
        use(opencl.to_device(X) if where == "opencl" else Producer())


def test_a_host_array_is_not_moved_unasked(opencl):
    with pytest.raises(atb.Error, match="opencl"):
        ADD.run([opencl.to_device(X), X], context=opencl)


def test_opencl_memory_is_not_exchanged_through_dlpack(opencl):
    with pytest.raises(BufferError, match="to_host"):
        np.from_dlpack(opencl.to_device(X))
    with pytest.raises(atb.Error, match="another library's OpenCL memory"):
        opencl.to_device(Producer((DL_OPENCL, 0)))


def test_a_cuda_producer_is_told_the_stream():
    class Stream:
        cuda_stream = 0x7000

    producer = Producer((DL_CUDA, 3))
    tensors = [atb.Tensor(producer, stream=each) for each in (None, 0, 0x5000, Stream())]
    assert producer.streams == [1, 1, 0x5000, 0x7000]  # DLPack calls the default stream 1.
    assert repr(tensors[0]) == "<atb.Tensor f32 [3, 4] on cuda:3>"
    assert tensors[0].__dlpack_device__() == (DL_CUDA, 3)
    for stream in None, -1, 0x5000:
        assert atb.Tensor(tensors[0].__dlpack__(stream=stream)).device == "cuda:3"


@needs_cuda
@pytest.mark.parametrize("stream", ["default", "shared", "another"])
def test_torch_tensors_go_in_and_out_in_stream_order(stream):
    ours = torch.cuda.Stream()
    streams = {"default": None, "shared": ours, "another": torch.cuda.Stream()}
    context = atb.Context(device="cuda", stream=streams[stream])
    size = 1 << 24
    out = context.empty("f32", [size])
    plan = ADD.setup([out, out], context=context)
    with torch.cuda.stream(ours):
        x = torch.zeros(size, device="cuda")
        for _ in range(200):  # Still running when atb is called.
            x += 1
        ADD.execute(plan, [x, x], [out], context=context)
        del x
        assert bool((torch.from_dlpack(out) == 400).all())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: atb.Context(device="opencl:99"), "opencl:99"),
        (lambda: atb.Context(executor="fast"), "'linear' or 'parallel'"),
        (lambda: atb.Context(device="auto", back_ends="cpu"), "back_ends has type str"),
        (lambda: atb.Context(device="auto", back_ends=["opencl"]), "cpu"),
        (lambda: atb.Context(device="auto", pins=[("a", "cpu")]), "pins has type list"),
        (lambda: atb.Context(device="auto", pins={"a": 1}), "a pin's back end has type int"),
        (lambda: atb.Context(device="auto", profiling=1), "profiling has type int"),
        (lambda: atb.Context(device="auto", profile=3), "a str or a Path"),
        (lambda: atb.Context(device="cuda", stream="0"), "an object with cuda_stream"),
        (lambda: atb.Context(device="cuda", stream=-1), "stream is -1"),
        (lambda: atb.Context().copy(X, None), "target is None"),
        (lambda: atb.Context().copy(X, np.empty(3, np.float32)), "[3, 4]"),
        (lambda: atb.schedule(ADD, [X, X], context=auto()), "expected an atb.Graph"),
        (lambda: atb.schedule(branches(), [BRANCHES_X], context=None), "context is None"),
        (lambda: atb.schedule(branches(), [BRANCHES_X], context=auto(pins={"z": "cpu"})), "'z'"),
        (lambda: branches().run([BRANCHES_X], context=auto(pins={"*": "tpu"})), "tpu"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(atb.Error) as caught:
        make()
    assert message in str(caught.value)


def test_a_kernel_gives_its_source_in_each_language_and_runs_on_the_device(opencl):
    @atb.dsl.operation
    def squash(x):
        return x / (1 + x * x)

    kernel = squash.kernel(x="f32[m, n]")
    assert kernel.source() == kernel.source("c")
    assert "__kernel" in kernel.source("opencl")
    assert "__global__" in kernel.source(language="cuda")
    with pytest.raises(atb.Error, match="fortran"):
        kernel.source("fortran")
    (y,) = kernel.run([opencl.to_device(X)], context=opencl)
    assert_allclose(opencl.to_host(y), X / (1 + X * X), rtol=1e-6)


@pytest.mark.parametrize("executor", ["linear", "parallel"])
def test_a_placement_follows_its_pins_and_its_plan_runs(executor):
    graph, context = branches(), auto(executor=executor, pins={"*": "cpu", "left.*": "opencl"})
    placement = atb.schedule(graph, {"x": BRANCHES_X}, context=context)
    nodes = {each.node: each for each in placement.nodes}
    assert {name for name in nodes if nodes[name].back_end == "opencl:0"} == {"left.0", "left.1"}
    assert nodes["left.0"].rank > nodes["left.1"].rank
    assert nodes["left.0"].start < nodes["left.1"].start < placement.seconds
    assert list(placement.seconds_alone) == context.back_ends

    out, workspace = [np.empty_like(BRANCHES_X)], context.allocate(placement.plan.workspace_bytes)
    times = _atb.execute_timed(graph, placement.plan, [BRANCHES_X], out, workspace, context)
    assert_allclose(out[0], branches_reference(), atol=1e-4)
    assert len(times) == len(placement.plan.kernels)
    assert all(0 <= start <= end for start, end in times)
    assert back_ends_of(placement.plan) == {"cpu", "opencl:0"}

    unpinned = atb.schedule(graph, [BRANCHES_X], context=context, pins={})
    assert unpinned.seconds <= min(unpinned.seconds_alone.values())


def test_profiling_stores_times_and_a_damaged_profile_is_rebuilt(tmp_path):
    file = tmp_path / "times"

    def place(**options):
        return atb.schedule(branches(), [BRANCHES_X], context=auto(), profile=file, **options)

    assert place().estimated > 0
    assert not file.exists()
    assert place(profiling=True).estimated == 0
    assert place().estimated == 0
    file.write_bytes(b"\xff" * 100)
    assert str(file) in " ".join(place(profiling=True).notes)
    assert place().estimated == 0


def where(executor):
    """OpenCL alone, or with an executor, the second layer there and the rest on the cpu."""
    if executor is None:
        return atb.Context(device="opencl")
    return auto(executor=executor, pins={"*": "cpu", "*layer.1.*": "opencl"})


def check_placement(plan, executor):
    steps = [step for step in _atb.plan_contents(plan).steps if step.float_operations]
    assert {step.back_end for step in steps} == {"opencl:0", *(["cpu"] if executor else [])}


@pytest.mark.parametrize("executor", [None, "linear", "parallel"])
def test_minilm_matches_the_cpu(executor):
    encoder = atb.Encoder(MINILM, context=where(executor))
    assert_allclose(encoder.embed(TEXTS), atb.Encoder(MINILM).embed(TEXTS), atol=1e-5)
    check_placement(encoder.plan([9, 3]), executor)


@pytest.mark.parametrize("executor", [None, "linear", "parallel"])
def test_a_decoder_matches_the_cpu(tiny_llama, executor):
    decoder, reference = atb.Decoder(tiny_llama, context=where(executor)), atb.Decoder(tiny_llama)
    assert_allclose(decoder.logits(PROMPTS[0]), reference.logits(PROMPTS[0]), atol=1e-4)
    settings = {"max_new_tokens": 12, "ignore_eos": True}
    assert decoder.generate(PROMPTS, **settings) == reference.generate(PROMPTS, **settings)
    check_placement(decoder.plan([1]), executor)


@pytest.mark.full
@pytest.mark.parametrize(("weights", "bound"), [("f32", 1e-6), ("int8", 0.005), ("int4", 0.005)])
def test_a_real_decoder_keeps_the_predictions_of_the_cpu(opencl, weights, bound):
    expected, found = (
        torch.from_numpy(atb.Decoder(SMOL, weights=weights, context=each).logits(" ".join(TEXTS)))
        .double()
        .log_softmax(-1)
        for each in (None, opencl)
    )
    assert (expected.exp() * (expected - found)).sum(-1).mean() < bound
