"""Each peer's runtime at its best settings, with floating-point arithmetic held to f32."""

from typing import Any


def onnx_runtime_session(model: str | bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def openvino_request(model: str | bytes, threads: int, shape: tuple[int, ...] | None = None) -> Any:
    """With `shape`, the model is compiled for inputs of that shape alone."""
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    if shape:
        network.reshape({port: list(shape) for port in range(len(network.inputs))})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    return core.compile_model(network, "CPU", settings).create_infer_request()


def torch_for_inference(threads: int) -> Any:
    """The torch module, in inference mode for the rest of this process."""
    import torch

    torch.set_num_threads(threads)
    if not torch.is_inference_mode_enabled():
        _modes.append(torch.inference_mode())
        _modes[0].__enter__()
    return torch


_modes: list[Any] = []  # The mode ends when its object goes.
