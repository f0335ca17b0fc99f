"""ONNX's own node tests. Each must pass or be refused, and docs/onnx-operators.md says which.

Run this file as a program to write that page again.
"""

import re
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.backend.test.loader import load_model_tests

import atb

PAGE = Path(__file__).parents[2] / "docs" / "onnx-operators.md"
BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
# The messages that count as a clear refusal, each with the cause that the page gives.
REFUSALS = [
    (r"neither atb nor a loaded plugin has: \w", "missing operator"),
    (r"the data type (\w+) is not supported", r"\1"),
    (r"has type (\w+), but must be|arithmetic on (f64)", r"\1\2"),
    (r"\): ([^:]+) is not supported$|: (a sequence, map or optional) is not", r"\1\2"),
]

# The tests that are not run just as ONNX runs them.
OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
TWO_ULPS = "test_attention_4d_causal_fp16_expanded"
NEEDS_REWRITE = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded")

INTRODUCTION = """\
# ONNX operators

Generated from ONNX {version}'s {total:,} node tests by `tests/python/test_onnx_nodes.py`. Of those,
{passed:,} pass, and atb refuses the other {refused:,} with an error that names the cause. The
counts below are of the tests that use an operator, alone or in the expansion of another. "Refused"
covers only tests of that operator alone.

Two of the passes are qualified:

- `{overhang}`
  counts the part of a window that lies beyond the padding. atb, like ONNX Runtime and PyTorch, does
  not, and is compared with ONNX Runtime there.
- `{two_ulps}` rounds to f16 at each step, and is allowed two
  units in the last place and not one.

com.microsoft's `MatMulNBits` is supported too; ONNX has no tests for it.

| Operator | Tests passed | Refused |
| --- | --- | --- |
"""


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def to_atb(array):
    if array.dtype != BFLOAT16:
        return array
    return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)


def from_atb(result):
    if isinstance(result, np.ndarray):
        return result
    return torch.from_dlpack(result).view(torch.int16).numpy().view(BFLOAT16)


def compare(case, result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(result, expected)
        return
    # As in ONNX's own runner.
    rtol = max(case.rtol, 2**-6) if expected.dtype == BFLOAT16 else case.rtol
    if case.name == TWO_ULPS:
        rtol = 2**-9
    wide = [array.astype(np.float64) for array in (result, expected)]
    np.testing.assert_allclose(*wide, rtol=rtol, atol=case.atol)


def run_case(case, path):
    """Returns why it was refused, or "" if it passed. Raises for anything else."""
    path.write_bytes(case.model.SerializeToString())
    data_sets = case.data_sets
    if case.name == OVERHANG:
        [(inputs, _)] = data_sets
        data_sets = [(inputs, onnxruntime.InferenceSession(path).run(None, {"x": inputs[0]}))]
    try:
        for optimize in (True,) if NEEDS_REWRITE.match(case.name) else (True, False):
            graph = atb.load(path, optimize=optimize)
            for inputs, outputs in data_sets:
                results = graph.run([to_atb(as_array(value)) for value in inputs])
                for result, expected in zip(results, outputs, strict=True):
                    compare(case, from_atb(result), as_array(expected))
    except atb.Error as error:
        for pattern, cause in REFUSALS:
            if match := re.search(pattern, str(error)):
                return match.expand(cause)
        raise
    return ""


def run_all():
    """The page, and the faults."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passed, causes, faults, count = Counter(), defaultdict(Counter), [], 0
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            try:
                cause = run_case(case, Path(folder, "model.onnx"))
            except (AssertionError, atb.Error) as error:
                faults.append(f"{case.name}: {' '.join(str(error).split())[:400]}")
                continue
            types = {node.op_type for node in case.model.graph.node}
            if not cause:
                count += 1
                passed.update(types)
            elif len(case.model.graph.node) == 1:
                causes[types.pop()][cause] += 1

    page = INTRODUCTION.format(
        version=onnx.__version__,
        total=len(cases),
        passed=count,
        refused=len(cases) - count,
        overhang=OVERHANG,
        two_ulps=TWO_ULPS,
    )
    missing = sorted(name for name in causes if "missing operator" in causes[name] and name != "If")
    for name in sorted({*passed, *causes} - {*missing}):
        refused = "; ".join(f"{cause} ({n})" for cause, n in sorted(causes[name].items()))
        page += f"| {name} | {passed[name]} | {refused} |\n"
    return f"{page}\nNot supported, unless by a plugin: {', '.join(missing)}.\n", faults


@pytest.fixture(scope="module")
def outcome():
    return run_all()


def test_each_node_test_passes_or_is_refused_clearly(outcome):
    assert outcome[1] == []


def test_the_page_of_supported_operators_is_current(outcome):
    assert PAGE.read_text(encoding="utf-8") == outcome[0], f"run `python {__file__}`"


if __name__ == "__main__":
    text, found = run_all()
    PAGE.write_text(text, encoding="utf-8")
    print("\n".join(found))
