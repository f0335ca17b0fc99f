import gc
import pickle
import subprocess
import sys
import weakref
from types import MappingProxyType

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import atb

ADD = atb.Operation("Elementwise", op="add")


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def sum3(**options):
    nodes = [(ADD, ["t", "c"], ["out"]), (ADD, ["a", "b"], ["t"], "first")]
    return atb.Graph(inputs=["a", "b", "c"], outputs=["out"], nodes=nodes, **options)


def test_matmul_matches_numpy():
    a, b = random(2, 5, 7), random(9, 7, seed=1)
    (y,) = atb.Operation("Matmul", transpose_b=True).run([a, b], context=atb.Context(threads=2))
    assert isinstance(y, np.ndarray)
    assert_allclose(y, a @ b.T, atol=1e-5)


def test_none_is_an_absent_input_and_so_is_a_missing_key():
    x, weight, residual = random(3, 8), random(4, 8, seed=1), random(3, 4, seed=2)
    linear = atb.Operation("Linear", activation="gelu")
    expected = torch.nn.functional.gelu(torch.from_numpy(x @ weight.T)).numpy() + residual
    assert_allclose(linear.run([x, weight, None, residual])[0], expected, atol=1e-5)
    by_name = linear.run({"residual": residual, "x": x, "weight": weight})
    assert_allclose(by_name["y"], expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
def test_each_numpy_type_goes_in_and_out(dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    assert_array_equal(atb.Operation("Transpose").run([x])[0], x.T, strict=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1, ::-2],
        lambda x: x.T,
        lambda x: np.broadcast_to(x[0], (4, 6)),
        lambda x: x[:0],
        lambda x: x[1, 2, ...],
        lambda x: np.frombuffer(x.tobytes(), np.float32),
        lambda x: torch.from_numpy(x)[1:, ::2],
    ],
    ids=["reversed", "transposed", "broadcast", "empty", "rank 0", "read-only", "torch"],
)
def test_views_go_in_without_a_copy(view):
    x = view(random(5, 6))
    expected = np.asarray(x)
    assert_array_equal(ADD.run([x, x])[0], expected + expected, strict=True)
    if expected.size:
        assert np.shares_memory(np.from_dlpack(atb.Tensor(x)), expected)


def test_a_numpy_scalar_is_a_tensor_of_rank_0():
    assert_array_equal(ADD.run([np.ones(2, np.float32), np.float32(2)])[0], [3, 3])


def test_bf16_comes_back_as_a_tensor_that_torch_takes():
    x = torch.from_numpy(random(3, 4)).bfloat16()
    (y,) = ADD.run([x, x])
    assert (type(y), y.dtype, y.shape, y.packed) == (atb.Tensor, "bf16", (3, 4), False)
    assert torch.equal(torch.from_dlpack(y), x + x)
    out = atb.Tensor.zeros("bf16", [3, 4])
    ADD.run([y, y], out=[out])
    assert_array_equal(atb.Operation("Cast", to="f32").run([out])[0], 4 * x.float())


def test_a_packed_weight_gives_the_same_bits_and_is_not_exported():
    x, weight = random(3, 20), random(17, 20, seed=1)
    packed, linear = atb.pack_weight(weight), atb.Operation("Linear")
    assert (packed.packed, packed.shape) == (True, (17, 20))
    assert_array_equal(linear.run([x, packed])[0], linear.run([x, weight])[0])
    graph = atb.Graph(["x"], ["y"], [(linear, ["x", "w", None], ["y"])], {"w": packed})
    assert_array_equal(graph.run([x])[0], linear.run([x, weight])[0])
    with pytest.raises(BufferError, match="packed"):
        np.from_dlpack(packed)


@pytest.mark.parametrize(
    ("layout", "tolerance"),
    [("int8", 0.02)]
    + [(f"int8_group{group}", 0.02) for group in (32, 64, 128)]
    + [(f"int4_group{group}", 0.15) for group in (32, 64, 128)],
)
def test_a_quantised_weight_is_close_to_the_dense_one(layout, tolerance):
    x, weight = random(5, 300), random(35, 300, seed=1)
    packed = atb.pack_weight(weight, layout, context=atb.Context(threads=2))
    assert (packed.layout, packed.packed, packed.dtype) == (layout, True, "f32")
    assert repr(packed) == f"<atb.Tensor f32 [35, 300] {layout}>"
    linear = atb.Operation("Linear")
    (y,) = linear.run([x, packed])
    (rows,) = atb.Operation("Gather").run([packed, np.arange(35)])
    for actual, expected in ((y, x @ weight.T), (rows, weight)):
        assert 0 < np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)
    graph = atb.Graph(["x"], ["y"], [(linear, ["x", "w"], ["y"])], {"w": packed})
    assert_array_equal(graph.run([x])[0], y)
    with pytest.raises(BufferError, match="packed"):
        np.from_dlpack(packed)


def test_a_product_of_bytes_is_exact_with_a_dense_or_packed_weight():
    generator = np.random.default_rng(0)
    x = generator.integers(0, 256, (5, 300), np.uint8)
    weight = generator.integers(-128, 128, (35, 300), np.int8)
    expected = (x.astype(np.int32) - 200) @ weight.T.astype(np.int32)
    for each, layout in ((atb.Tensor(weight), "strided"), (atb.pack_weight(weight), "packed")):
        assert each.layout == layout
        (y,) = atb.Operation("QuantizedLinear").run([x, each, None, np.uint8(200)])
        assert_array_equal(y, expected, strict=True)


def test_out_is_written_and_returned():
    a, wide = random(4), np.zeros(8, np.float32)
    out = wide[::2]
    assert ADD.run([a, a], out=[out])[0] is out
    assert_array_equal(wide[::2], a + a)
    assert_array_equal(wide[1::2], 0)
    assert ADD.run({"a": a, "b": a}, out={"y": out})["y"] is out


def test_an_updated_input_is_changed_in_place():
    table = np.zeros((3, 2), np.float32)
    inputs = [table, np.array([2]), np.ones((1, 2), np.float32)]
    (result,) = atb.Operation("UpdateRows").run(inputs)
    assert np.shares_memory(result, table)
    assert_array_equal(table, [[0, 0], [0, 0], [1, 1]])


def test_read_only_arrays_are_never_written():
    frozen = np.zeros((1, 2), np.float32)
    frozen.flags.writeable = False
    ones = np.ones((1, 2), np.float32)
    for target in (frozen, atb.Tensor(frozen)):
        with pytest.raises(atb.Error, match="read-only"):
            ADD.run([ones, ones], out=[target])
        with pytest.raises(atb.Error, match="read-only"):
            atb.Operation("UpdateRows").run([target, np.array([0]), ones])
    assert not np.from_dlpack(atb.Tensor(frozen)).flags.writeable
    assert_array_equal(frozen, 0)


def test_a_tensor_keeps_its_array_alive_and_then_lets_go():
    array = random(4)
    watcher, tensor = weakref.ref(array), atb.Tensor(array)
    ADD.run([array, array])
    del array
    gc.collect()
    assert watcher() is not None
    del tensor
    assert watcher() is None


def test_setup_then_execute_on_a_workspace():
    context = atb.Context(threads=1)
    graph, inputs = sum3(optimize=False), [random(5, seed=i) for i in range(3)]
    plan = graph.setup(inputs, context=context)
    assert plan.outputs == graph.infer_shapes(inputs) == [("f32", (5,))]
    assert (len(plan.kernels), len(sum3().setup(inputs).kernels)) == (2, 1)
    assert "first" in plan.explain()
    assert plan.workspace_bytes >= plan.workspace_lower_bound > 0
    for workspace in (context.allocate(plan.workspace_bytes), None):
        out = np.empty(5, np.float32)
        graph.execute(plan, inputs, [out], workspace, context=context)
        assert_array_equal(out, sum(inputs))
    with pytest.raises(atb.Error, match="workspace"):
        graph.execute(plan, inputs, [out], context.allocate(1), context=context)
    with pytest.raises(atb.Error, match=r"\[6\]"):
        graph.execute(plan, [random(6)] * 3, [out], context=context)


def test_validate_gives_the_error_as_a_status():
    assert ADD.validate([random(2), random(2)])
    status = ADD.validate([random(2), random(3)])
    with pytest.raises(atb.Error) as raised:
        ADD.setup([random(2), random(3)])
    assert not status
    assert (status.code, status.message) == ("invalid_argument", str(raised.value))


def test_a_graph_takes_lists_or_dicts_and_nests():
    a, b, c = (random(3, seed=i) for i in range(3))
    assert_array_equal(sum3().run([a, b, c])[0], a + b + c)
    assert_array_equal(sum3().run(MappingProxyType({"c": c, "a": a, "b": b}))["out"], a + b + c)
    outer = atb.Graph(["x"], ["y"], [(sum3(), ["x", "x", "x"], ["y"])])
    assert_array_equal(outer.run([a])[0], a + a + a)


@pytest.mark.parametrize("wrap", [np.asarray, atb.Tensor])
def test_constants_are_copied(wrap):
    constant = np.arange(6, dtype=np.float32)
    graph = atb.Graph(["x"], ["y"], [(ADD, ["x", "k"], ["y"])], {"k": wrap(constant[::-2])})
    constant[:] = 0
    assert_array_equal(graph.run([np.zeros(3, np.float32)])[0], [5, 3, 1])


def test_params_take_python_and_numpy_values():
    assert atb.Operation("Transpose", perm=np.array([1, 0])).params == {"perm": [1, 0]}
    attention = atb.Operation("Attention", heads=np.int32(2), causal=np.True_, scale=1)
    defaults = {"kv_heads": 0, "score_hook": "", "mask_hook": ""}
    assert attention.params == {"heads": 2, "causal": True, "scale": 1.0, **defaults}
    assert repr(ADD) == "atb.Operation('Elementwise', op='add')"


def test_the_registry_describes_each_type():
    info = atb.operation_info("Linear")
    assert [(i.name, i.optional) for i in info.inputs][1:3] == [("weight", False), ("bias", True)]
    assert "gelu_tanh" in info.params[0].choices
    assert info == atb.Operation("Linear").info
    assert "Linear" in atb.operation_types()


X = np.ones(2, np.float32)
UNALIGNED = np.frombuffer(bytes(9), np.float32, offset=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: atb.Operation("Nope"), "Nope"),
        (lambda: atb.Operation(3), "type has type int"),
        (lambda: atb.Operation("Softmax", axes=1), "axes"),
        (lambda: atb.Operation("Softmax", axis=2**70), "beyond 64 bits"),
        (lambda: atb.Operation("Transpose", perm=[0.5]), "'perm' has type float"),
        (lambda: ADD.run(X), "a list or a dict of arrays"),
        (lambda: ADD.run([X, [1, 2]]), "input 1: it has type list"),
        (lambda: ADD.run([X, X.astype(np.complex64)]), "input 1: its data type"),
        (lambda: ADD.run([X, X.astype(">f4")]), "input 1: .*byte order"),
        (lambda: ADD.run([X, np.array(["a"])]), "input 1"),
        (lambda: ADD.run([X, np.zeros(2, "f4,u1")["f0"]]), "input 1"),
        (lambda: ADD.run([X, UNALIGNED]), "input 1: .*align"),
        (lambda: ADD.run([X, np.ones([1] * 9, np.float32)]), "input 1: .*8"),
        (lambda: ADD.run([X, torch.ones(2, device="meta")]), "input 1"),
        (lambda: ADD.run([X, X], out=X), "outputs argument"),
        (lambda: ADD.run([X, X], out=[]), "output"),
        (lambda: ADD.run([X, X], context="cpu"), "atb.Context"),
        (lambda: ADD.execute(None, [X, X], [X]), "plan is None"),
        (lambda: sum3().run({"a": X, "b": X}), "input 'c' is missing"),
        (lambda: sum3().run({"a": X, "b": X, "c": X, "d": X}), "no input 'd'"),
        (lambda: atb.Operation("Concat").run({"x": X}), "pass lists"),
        (lambda: atb.Graph("ab", ["y"], []), "inputs has type str"),
        (lambda: atb.Graph(["x"], ["y"], [(ADD, ["x", "x"])]), "node 0 has 2 items"),
        (lambda: atb.Graph(["x"], ["y"], [("add", ["x"], ["y"])]), "node 0's operation"),
        (lambda: atb.Graph(["x"], ["y"], [(ADD, ["x", "z"], ["y"])]), "'z'"),
        (lambda: atb.Graph(["x"], ["x"], [], {"k": 1.0}), "constant 'k'"),
        (lambda: atb.Context(threads=-1), "-1"),
        (lambda: atb.Context(threads=1.5), "threads has type float"),
        (lambda: atb.Context(device="tpu"), "tpu"),
        (lambda: atb.Context().allocate(-1), "size is -1"),
        (lambda: atb.Tensor.zeros("float", [1]), "'float'.* f32"),
        (lambda: atb.pack_weight(None), "weight is None"),
        (lambda: atb.pack_weight(random(2, 3), "int3"), "'int3'.* int4_group32"),
        (lambda: atb.pack_weight(random(2, 3), 8), "layout has type int"),
        (lambda: atb.pack_weight(np.full((2, 3), np.nan, np.float32), "int8"), "row 0 .* NaN"),
    ],
)
def test_a_wrong_argument_raises_an_error_that_names_it(call, message):
    with pytest.raises(atb.Error, match=message):
        call()


def test_an_error_keeps_its_code_between_processes():
    with pytest.raises(atb.Error) as raised:
        atb.Operation("Gather").run([X, np.array([2])])
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.code, str(copy)) == ("out_of_range", str(raised.value))


def test_importing_loads_no_heavy_package_and_starts_no_thread():
    script = (
        "import atb, os, sys\n"
        "print({'numpy', 'tokenizers', 'huggingface_hub', 'tqdm'} & set(sys.modules))\n"
        "print(len(os.listdir('/proc/self/task')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"set()", b"1"]


def test_other_threads_run_while_one_computes():
    # With a switch interval this long, only a release of the GIL lets the main thread back in.
    script = """
import atb, numpy as np, sys, threading
sys.setswitchinterval(1000)
x, matmul, stop = np.ones((256, 256), np.float32), atb.Operation("Matmul"), False
matmul.run([x, x])
def work():
    for _ in range(5000):
        if stop:
            return print("released")
        matmul.run([x, x])
threading.Thread(target=work).start()
stop = True
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"released"
