"""The suites "gemm" and "streaming": single operators and small graphs, into existing outputs."""

import math
import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bench import peers
from bench.options import ATB, ONNX_RUNTIME, OPENVINO, PYTORCH
from bench.race import Contestant, Track
from bench.report import Case, Target, race_table
from bench.worker import Job

Shape = tuple[int, ...]
Arrays = dict[str, Any]
Node = tuple[str, list[str], str]  # An ONNX operator, its inputs and its output.


def aligned(shape: Shape) -> Any:
    """NaNs, starting on a cache line. NumPy by itself aligns to 16 bytes."""
    count = math.prod(shape)
    memory = np.full(count + 16, np.nan, np.float32)
    first = -memory.ctypes.data % 64 // 4
    return memory[first : first + count].reshape(shape)


def random_array(shape: Shape, seed: int) -> Any:
    return np.random.default_rng(seed).standard_normal(dtype=np.float32, out=aligned(shape))


class Problem(ABC):
    """One computation, as each library spells it. Its output is called "y"."""

    @abstractmethod
    def shapes(self) -> dict[str, Shape]:
        """Of the inputs, and last of the output."""

    @abstractmethod
    def atb_operation(self, atb: Any) -> Any: ...

    @abstractmethod
    def onnx_graph(self) -> tuple[list[Node], Arrays]:
        """The nodes and the constants."""

    @abstractmethod
    def torch_call(self, torch: Any, setting: str, *tensors: Any) -> Callable[[], Any]:
        """Given the inputs and the output, a function that returns the result."""

    def torch_settings(self) -> list[str]:
        return [""]

    def arrays(self) -> tuple[Arrays, Any]:
        *inputs, (_, output) = self.shapes().items()
        arrays = {name: random_array(shape, i) for i, (name, shape) in enumerate(inputs)}
        return arrays, aligned(output)

    def contestants(self) -> Iterator[Contestant]:
        yield Contestant(ATB, "", partial(_atb, self))
        yield Contestant(ONNX_RUNTIME, "bound", partial(_onnx_runtime, self, True))
        yield Contestant(ONNX_RUNTIME, "run", partial(_onnx_runtime, self, False))
        yield Contestant(OPENVINO, "", partial(_openvino, self))
        for setting in self.torch_settings():
            yield Contestant(PYTORCH, setting, partial(_torch, self, setting))


@dataclass(frozen=True)
class Gemm(Problem):
    """y = x·wᵀ, where w is a constant that each library may pack beforehand."""

    m: int
    n: int
    k: int

    def shapes(self) -> dict[str, Shape]:
        return {"x": (self.m, self.k), "y": (self.m, self.n)}

    def weight(self) -> Any:
        return random_array((self.n, self.k), 100)

    def atb_operation(self, atb: Any) -> Any:
        node = (atb.Operation("Linear"), ["x", "w"], ["y"])
        return atb.Graph(inputs=["x"], outputs=["y"], constants={"w": self.weight()}, nodes=[node])

    def onnx_graph(self) -> tuple[list[Node], Arrays]:
        return [("MatMul", ["x", "w"], "y")], {"w": np.ascontiguousarray(self.weight().T)}

    def torch_settings(self) -> list[str]:
        mkl = ["MKL packed"] if platform.machine() == "x86_64" else []
        return ["dense", "oneDNN packed", *mkl]

    def torch_call(self, torch: Any, setting: str, *tensors: Any) -> Callable[[], Any]:
        x, y = tensors
        weight = torch.from_numpy(self.weight())
        # The packed forms are what torch.compile uses for frozen weights. They take no output.
        if setting == "oneDNN packed":
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, self.m)
            linear = torch.ops.mkldnn._linear_pointwise.default
            return partial(linear, x, packed, None, "none", [], "")
        if setting == "MKL packed":
            packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, self.m)
            return partial(torch.ops.mkl._mkl_linear.default, x, packed, weight, None, self.m)
        return partial(torch.mm, x, weight.t(), out=y)


@dataclass(frozen=True)
class Chain(Problem):
    """y = relu(x / 2 + z)·x - 1"""

    count: int

    def shapes(self) -> dict[str, Shape]:
        return dict.fromkeys(["x", "z", "y"], (self.count,))

    def onnx_graph(self) -> tuple[list[Node], Arrays]:
        nodes = [
            ("Mul", ["x", "half"], "a"),
            ("Add", ["a", "z"], "b"),
            ("Relu", ["b"], "c"),
            ("Mul", ["c", "x"], "d"),
            ("Sub", ["d", "one"], "y"),
        ]
        return nodes, {"half": np.array(0.5, np.float32), "one": np.array(1, np.float32)}

    def atb_operation(self, atb: Any) -> Any:
        operators = {
            op: atb.Operation("Elementwise", op=op.lower()) for op in ("Add", "Mul", "Sub")
        }
        operators["Relu"] = atb.Operation("Activation", activation="relu")
        steps, constants = self.onnx_graph()
        nodes = [(operators[op], inputs, [output]) for op, inputs, output in steps]
        return atb.Graph(inputs=["x", "z"], outputs=["y"], constants=constants, nodes=nodes)

    def torch_call(self, torch: Any, setting: str, *tensors: Any) -> Callable[[], Any]:
        x, z, y = tensors
        return lambda: torch.add(z, x, alpha=0.5, out=y).relu_().mul_(x).sub_(1)


@dataclass(frozen=True)
class Transpose(Problem):
    rows: int
    columns: int

    def shapes(self) -> dict[str, Shape]:
        return {"x": (self.rows, self.columns), "y": (self.columns, self.rows)}

    def atb_operation(self, atb: Any) -> Any:
        return atb.Operation("Transpose")

    def onnx_graph(self) -> tuple[list[Node], Arrays]:
        return [("Transpose", ["x"], "y")], {}

    def torch_call(self, torch: Any, setting: str, *tensors: Any) -> Callable[[], Any]:
        x, y = tensors
        return partial(y.copy_, x.t())


@dataclass(frozen=True)
class Add(Problem):
    count: int

    def shapes(self) -> dict[str, Shape]:
        return dict.fromkeys(["a", "b", "y"], (self.count,))

    def atb_operation(self, atb: Any) -> Any:
        return atb.Operation("Elementwise", op="add")

    def onnx_graph(self) -> tuple[list[Node], Arrays]:
        return [("Add", ["a", "b"], "y")], {}

    def torch_call(self, torch: Any, setting: str, *tensors: Any) -> Callable[[], Any]:
        a, b, y = tensors
        return partial(torch.add, a, b, out=y)


def _onnx_model(problem: Problem) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants = problem.onnx_graph()
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in problem.shapes().items()
    )
    graph = helper.make_graph(
        [helper.make_node(op, sources, [result]) for op, sources, result in nodes],
        "problem",
        inputs,
        [output],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


# Each library is handed its own view of the arrays once, outside the timed call.


def execute_job(operation: Any, arrays: Iterable[Any], y: Any, threads: int) -> Job:
    import atb

    inputs, outputs = [atb.Tensor(array) for array in arrays], [atb.Tensor(y)]
    context = atb.Context(threads=threads)
    plan = operation.setup(inputs, outputs, context=context)
    workspace = context.allocate(plan.workspace_bytes)
    call = partial(operation.execute, plan, inputs, outputs, workspace, context=context)
    return Job(call, lambda _: y)


def _atb(problem: Problem, threads: int) -> Job:
    import atb

    arrays, y = problem.arrays()
    return execute_job(problem.atb_operation(atb), arrays.values(), y, threads)


def _onnx_runtime(problem: Problem, bound: bool, threads: int) -> Job:
    arrays, y = problem.arrays()
    session = peers.onnx_runtime_session(_onnx_model(problem), threads)
    if not bound:
        return Job(partial(session.run, ["y"], arrays), lambda outputs: outputs[0])
    binding = session.io_binding()
    for name, array in arrays.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    return Job(partial(session.run_with_iobinding, binding), lambda _: y, borrowed=arrays)


def _openvino(problem: Problem, threads: int) -> Job:
    import openvino

    arrays, y = problem.arrays()
    request = peers.openvino_request(_onnx_model(problem), threads)
    for name, array in {**arrays, "y": y}.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
    return Job(partial(request.infer, share_outputs=True), lambda _: y, borrowed=arrays)


def _torch(problem: Problem, setting: str, threads: int) -> Job:
    torch = peers.torch_for_inference(threads)
    arrays, y = problem.arrays()
    tensors = [torch.from_numpy(array) for array in [*arrays.values(), y]]
    return Job(problem.torch_call(torch, setting, *tensors), np.asarray)


GEMM_SHAPES = [(8, 2304, 768), (32, 1536, 384), (128, 3072, 768), (1024, 1024, 1024)]
GEMM_SHAPES += [(127, 1000, 333), (1, 2304, 768), (1, 1000, 333), (1, 4096, 4096)]


def gemm(track: Track) -> None:
    cases = []
    for m, n, k in GEMM_SHAPES:
        name, contestants, flops = f"{m}x{n}x{k}", Gemm(m, n, k).contestants, 2 * m * n * k
        if m == 1:  # Reading the weight is the limit. One that fits a cache can pass the ceiling.
            cases.append(Case(name, contestants, Target(1), bytes_moved=4 * n * k))
        else:
            large = flops >= 5e8
            cases.append(Case(name, contestants, Target(1, share=0.9 if large else None), flops))
    race_table("GEMM, M x N x K", cases, track)


def streaming(track: Track) -> None:
    problems: list[tuple[str, Problem, Target]] = [
        ("Chain of five on 16M floats", Chain(1 << 24), Target(3, ONNX_RUNTIME)),
        ("Transpose 4096x4096", Transpose(4096, 4096), Target(1.5, PYTORCH)),
        ("Transpose 3001x4999", Transpose(3001, 4999), Target(1.5, PYTORCH)),
    ]
    cases = [
        Case(
            name, it.contestants, target, bytes_moved=4 * sum(map(math.prod, it.shapes().values()))
        )
        for name, it, target in problems
    ]
    race_table("Streaming operators", cases, track)
