"""Layers are found in their spelled-out forms, and look-alikes are left alone with a reason."""

import numpy as np
import pytest
from onnx_texts import RANDOM, check, families, load, model_of, noise

NORM = """g (float[n, 3, 8] x) => (float[n, 3, 8] y) {
    mean = ReduceMean<axes = [-1]>(x)
    d = Sub(x, mean)
    square = Pow(d, two)
    variance = ReduceMean<axes = [2]>(square)
    sum = Add(variance, epsilon)
    root = Sqrt(sum)
    normal = Div(d, root)
    scaled = Mul(normal, w)
    y = Add(scaled, b)
}"""
GELU = """g (float[n, 3, 8] x) => (float[n, 3, 8] y) {
    inner = Div(x, root2)
    gate = Erf(inner)
    open = Add(gate, one)
    product = Mul(x, open)
    y = Mul(product, half)
}"""
GELU_TANH = """g (float[n, 3, 8] x) => (float[n, 3, 8] y) {
    cube = Pow(x, three)
    small = Mul(cube, c)
    sum = Add(x, small)
    inner = Mul(k, sum)
    gate = Tanh(inner)
    open = Add(one, gate)
    halved = Mul(x, half)
    y = Mul(halved, open)
}"""
SWIGLU = """g (float[n, 3, 8] x) => (float[n, 3, 16] y) {
    gate = MatMul(x, w1)
    open = Sigmoid(gate)
    silu = Mul(open, gate)
    product = MatMul(x, w2)
    up = Add(product, b2)
    y = Mul(up, silu)
}"""
SOFTMAX = """g (float[n, 3, 8] x) => (float[n, 3, 8] y) {
    most = ReduceMax<axes = [1]>(x)
    d = Sub(x, most)
    e = Exp(d)
    total = ReduceSum(e, second)
    y = Div(e, total)
}"""
ROPE = """g (float[n, 2, L, 8] x, float[L, 4] f) => (float[n, 2, L, 8] y) {
    angles = Concat<axis = -1>(f, f)
    cos = Cos(angles)
    sin = Sin(angles)
    low = Slice(x, start, middle, last)
    high = Slice(x, middle, end, last)
    minus = Neg(high)
    turned = Concat<axis = 3>(minus, low)
    straight = Mul(x, cos)
    crossed = Mul(sin, turned)
    y = Add(crossed, straight)
}"""
ATTENTION = """g (float[n, 2, L, 8] q, float[m, 2, K, 8] k, float[m, 2, K, 8] v,
                  float[b, 1, 1, K] bias, bool[L, K] sees) => (float[b, 2, L, 8] y) {
    keys = Transpose<perm = [0, 1, 3, 2]>(k)
    scores = MatMul(q, keys)
    scaled = Div(scores, three)
    biased = Add(bias, scaled)
    masked = Where(sees, biased, lowest)
    p = Softmax<axis = 3>(masked)
    y = MatMul(p, v)
}"""
QDQ = """g (float[n, 3, 8] x) => (float[n, 3, 8] y) {
    bytes = QuantizeLinear(x, c, zero)
    a = DequantizeLinear(bytes, c, zero)
    weight = DequantizeLinear<axis = 1>(numbers, scales)
    y = MatMul(a, weight)
}"""
WEIGHTS = {
    **{"one": 1.0, "two": 2.0, "three": 3.0, "half": 0.5, "minus_half": -0.5, "epsilon": 1e-3},
    **{"root2": 2**0.5, "k": 0.7978845608, "c": 0.044715, "quick": 1.702, "lowest": -3e38},
    **{"start": [0], "middle": [4], "end": [99], "last": [-1], "second": [1], "stride": [2]},
    **{"w": noise(8), "b": noise(8), "rows": noise(3, 1), "wide": np.ones((1, 1, 1, 1), "f4")},
    **{"w1": noise(8, 16), "w2": noise(8, 16), "b2": noise(16), "zero": np.uint8(120)},
    **{"numbers": RANDOM.integers(-128, 128, (8, 8), np.int8), "scales": np.abs(noise(8)) / 99},
}
X = [noise(2, 3, 8)]
SEES = RANDOM.random((5, 7)) < [[0], [0.5], [0.5], [0.5], [1]]
INPUTS = {
    ROPE: [noise(3, 2, 5, 8), noise(5, 4)],
    ATTENTION: [noise(3, 2, 5, 8), noise(3, 2, 7, 8), noise(3, 2, 7, 8), noise(3, 1, 1, 7), SEES],
}


def variant(text, *changes):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    model = model_of(text)
    read = {name for node in model.graph.node for name in node.input}
    read -= {each.name for each in model.graph.input}
    return model_of(text, **{name: WEIGHTS[name] for name in read & WEIGHTS.keys()})


def also_output(name):
    return "] y) {", f"] y, float[] {name}) {{"


RMS = "d = Sub(x, mean)", "d = Identity(x)"
FOUND = [
    (NORM, (), ["layer"], ""),
    (NORM, ("Pow(d, two)", "Mul(d, d)", "Mul(normal, w)", "Mul(w, normal)"), ["layer"], ""),
    (NORM, ("normal = Div(d, root)", "r = Reciprocal(root) normal = Mul(r, d)"), ["layer"], ""),
    (NORM, ("Sqrt(sum)", "Pow(sum, minus_half)", "Div(d,", "Mul(d,"), ["layer"], ""),
    (NORM, ("normal = Div(d,", "again = Sub(x, mean) normal = Div(again,"), ["layer"], ""),
    (NORM, ("[-1]", "[1, 2]", "[2]", "[-1, -2]"), ["copy", "copy", "layer"], ""),
    (NORM, ("normal, w", "normal, rows"), ["layer", "elementwise"], ""),
    (NORM, also_output("normal"), ["layer", "elementwise"], ""),
    (NORM, (*RMS, "Add(scaled, b)", "Identity(scaled)"), ["rms"], ""),
    (NORM, RMS, ["rms", "elementwise"], ""),
    (GELU, (), ["elementwise"], "gelu(x0)"),
    (GELU, ("Mul(x, open)", "Mul(half, open)", "product, half", "product, x"), None, "gelu(x0)"),
    (GELU_TANH, (), ["elementwise"], "gelu_tanh(x0)"),
    (SWIGLU, (), ["gemm"], "silu + gate"),
    (SWIGLU, ("open = Sigmoid(gate)", "s = Mul(gate, quick) open = Sigmoid(s)"), ["gemm"], "quick"),
    (SOFTMAX, (), ["softmax"], ""),
    (ROPE, (), None, "rope_f32"),
    (ATTENTION, (), ["elementwise", "attention", "copy"], ""),
    (
        ATTENTION,
        (
            "Div(scores, three)",
            "Identity(scores)",
            "masked = Where(sees, biased, lowest)",
            "masked = Mul(biased, half)",
        ),
        ["elementwise", "attention", "copy"],
        "",
    ),
    (QDQ, (), None, "gemm_exact8"),
]
MISSED = [
    (NORM, ("[-1]", "[1]", "[2]", "[1]"), "LayerNorm: 'variance': its axes are not the last"),
    (NORM, ("[-1]", "[1]"), "its two means have different axes"),
    (NORM, ("Div(d,", "Div(x,"), "it scales 'x', not 'd'"),
    (NORM, ("Add(variance, epsilon)", "Add(variance, scales)"), "epsilon is not a constant"),
    (NORM, also_output("d"), "'d' is also an output, or read by another node"),
    (NORM, ("Add(scaled, b)", "Add(scaled, mean)"), "'mean' is also an output, or read by"),
    (NORM, (*RMS, "[2]", "[0]"), "RmsNorm: 'variance': its axes are not the last"),
    (GELU, ("x, root2", "x, two"), "GELU: 'gate': it has the factor 0.5 in place of 0.707"),
    (GELU, ("product, half", "product, k"), "in place of 0.5"),
    (GELU, ("gate, one", "gate, two"), "it has the factor 1 in place of 0.5"),
    (GELU, also_output("open"), "'open' is also an output"),
    (GELU_TANH, ("cube, c", "cube, half"), "in place of 0.0356"),
    (SWIGLU, also_output("up"), "GatedLinear: 'y': 'up' is also an output"),
    (SWIGLU, ("product = MatMul(x,", "z = Neg(x) product = MatMul(z,"), "different inputs"),
    (SOFTMAX, ("axes = [1]", "axes = [2]"), "Softmax: 'y': it does not subtract the maximum"),
    (
        ROPE,
        ("angles = Concat<axis = -1>(f, f)", "g = Neg(f) angles = Concat<axis = -1>(f, g)"),
        "halves of 'cos' may differ",
    ),
    (ROPE, ("Neg(high)", "Neg(low)", "minus, low", "minus, high"), "does not swap the halves"),
    (ATTENTION, ("axis = 3", "axis = 2"), "Attention: 'p': its softmax is not along the last axis"),
    (ATTENTION, ("biased, lowest", "biased, minus_half"), "'masked' replaces scores"),
    (ATTENTION, ("Div(scores, three)", "Tanh(scores)"), "'scaled' is neither a mask nor"),
    (ATTENTION, also_output("p"), "'p' is also an output"),
    (QDQ, ("axis = 1", "axis = 0"), "the scales of 'weight' vary along the axis that is summed"),
]


@pytest.mark.parametrize(("text", "changes", "kernels", "shown"), FOUND, ids=range(len(FOUND)))
def test_a_layer_is_found(tmp_path, text, changes, kernels, shown):
    plan = check(variant(text, *changes), tmp_path, *INPUTS.get(text, X))
    assert kernels in (None, families(plan))
    assert shown in plan.explain()
    assert "not rewritten" not in plan.explain()


@pytest.mark.parametrize(("text", "changes", "reason"), MISSED, ids=range(len(MISSED)))
def test_a_near_miss_is_left_alone_with_its_reason(tmp_path, text, changes, reason):
    plan = check(variant(text, *changes), tmp_path, *INPUTS.get(text, X))
    [note] = [line for line in plan.explain().splitlines() if line.startswith("not rewritten")]
    assert reason in note


def test_layer_norm_spelled_out_over_the_first_axis(tmp_path):
    text = NORM.replace("[n, 3, 8]", "[2, 2]").replace("[-1]", "[0]").replace("[2]", "[0]")
    graph = load(model_of(text, two=2.0, epsilon=1e-12, w=1.0, b=0.0), tmp_path)
    np.testing.assert_allclose(graph.run([np.float32([[1, 2], [5, 10]])])[0], [[-1, -1], [1, 1]])


def test_a_constant_that_adds_axes_is_not_a_mere_factor(tmp_path):
    model = variant(GELU, "gate, one", "gate, wide", "(float[n, 3, 8] y)", "(float[1, n, 3, 8] y)")
    assert "gelu(" not in check(model, tmp_path, *X).explain()


def test_attention_broadcasts_as_its_nodes_do(tmp_path):
    text = """g (float[?, ?, ?, 8] q, float[?, ?, 8, ?] k, float[?, ?, 7, 8] v,
                 float[?, ?, ?, ?] mask) => (float[] y) {
        scores = MatMul(q, k)  masked = Add(scores, mask)  p = Softmax(masked)  y = MatMul(p, v)
    }"""
    for _ in range(40):
        b, h, rows, keys = (RANDOM.choice([1, size], 4) for size in (3, 2, 5, 7))
        q, k = noise(b[0], h[0], rows[0], 8), noise(b[1], h[1], 8, keys[0])
        mask = noise(b[3], h[3], rows[1], 7 if keys[0] == 1 else keys[1])
        plan = check(model_of(text), tmp_path, q, k, noise(b[2], h[2], 7, 8), mask)
        assert "attention" in families(plan)


def test_repeated_heads_are_read_in_place(tmp_path):
    text = """g (float[1, 4, 3, 8] q, float[1, 2, 1, 5, 8] k) => (float[] y) {
        copies = Expand(k, wide)  keys = Reshape(copies, merged)
        turned = Transpose<perm = [0, 1, 3, 2]>(keys)
        scores = MatMul(q, turned)  p = Softmax(scores)  values = MatMul(p, keys)
        y = Transpose<perm = [0, 2, 1, 3]>(values)
    }"""
    model = model_of(text, wide=[3, 2, 2, 5, 8], merged=[3, 4, 5, 8])
    assert families(check(model, tmp_path, noise(1, 4, 3, 8), noise(1, 2, 1, 5, 8))) == [
        "attention"
    ]


def test_attention_keeps_its_results_type_and_what_its_mask_hides(tmp_path):
    text = """g (float16[3, 8] q, float16[8, 2] k, float[2, 4] v, bool[2] sees) => (float[] y) {
        scores = MatMul(q, k)  wide = Cast<to = 1>(scores)  masked = Where(sees, wide, hidden)
        p = Softmax(masked)  y = MatMul(p, v)
    }"""
    k = np.float16([[1, np.nan]] * 8)
    inputs = np.float16(noise(3, 8)), k, noise(2, 4) * 1e6, np.array([True, False])
    assert "attention" in families(check(model_of(text, hidden=-np.inf), tmp_path, *inputs))


def test_rope_and_norms_broadcast_as_their_nodes_do(tmp_path):
    model = variant(ROPE, "float[L, 4] f", "float[?, 4] f", "(float[n, 2, L, 8] y)", "(float[] y)")
    assert "rope" in families(check(model, tmp_path, noise(3, 2, 1, 8), noise(5, 4)))
    check(variant(NORM, "[n, 3, 8] x", "[n, 3, d] x"), tmp_path, noise(2, 3, 1))


def test_every_other_element_is_not_a_half(tmp_path):
    model = variant(ROPE, "start, middle, last", "start, end, last, stride")
    assert "does not swap the halves" in check(model, tmp_path, *INPUTS[ROPE]).explain()


def test_attention_over_merged_batch_and_heads(tmp_path):
    changes = " 2, ", " ", "1, 1, K", "1, K", "[0, 1, 3, 2]", "[0, 2, 1]", "axis = 3", "axis = 2"
    model = variant(ATTENTION, *changes)
    inputs = noise(3, 5, 8), noise(3, 7, 8), noise(3, 7, 8), noise(3, 1, 7), SEES
    assert "attention" in families(check(model, tmp_path, *inputs))


def test_a_gemm_of_flattened_rows_keeps_its_epilogue(tmp_path):
    text = """g (float[n, m, 8] x) => (float[n, m, 8] y) {
        rows = Reshape(x, flat)
        product = Gemm(rows, w, b)
        shape = Shape(x)
        back = Reshape(product, shape)
        y = Add(back, x)
    }"""
    assert families(
        check(model_of(text, flat=[-1, 8], w=noise(8, 8), b=noise(8)), tmp_path, *X)
    ) == ["gemm"]
