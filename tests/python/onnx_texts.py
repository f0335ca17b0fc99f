"""Small ONNX models from text, and their results by an independent runtime."""

import numpy as np
import onnx
import onnxruntime

import atb

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def model_of(text, opset=17, **weights):
    """Each weight is an initialiser. A Python float is an f32, and an int an i64."""
    domains = f'["" : {opset}, "com.microsoft" : 1, "local" : 1, "example" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {domains}>\n{text}")
    for name, value in weights.items():
        array = np.float32(value) if isinstance(value, float) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def load(model, folder, **options):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return atb.load(folder / "model.onnx", **options)


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def check(model, folder, *inputs, tolerance=2e-5):
    """Compares the model, optimised and not, with ONNX Runtime. Returns the optimised plan."""
    expected = reference(model, inputs)
    for optimize in False, True:
        graph = load(model, folder, optimize=optimize)
        for found, wanted in zip(graph.run(list(inputs)), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, strict=True)
    return graph.setup(list(inputs))


def families(plan):
    """The first word of each kernel's name."""
    return [kernel.split("_")[0] for kernel in plan.kernels]
