"""Run by ctest, or as: python test_my_ops.py build/libmy_ops.so"""

import sys

import numpy as np

import atb

atb.load_plugin(sys.argv[1])
soft_cap = atb.Operation("my_ops.SoftCap", cap=2.0)

x = np.linspace(-10, 10, 64, dtype=np.float32).reshape(8, 8)
(y,) = soft_cap.run([x])
np.testing.assert_allclose(y, 2 * np.tanh(x / 2), rtol=1e-5)

graph = atb.Graph(
    inputs=["x"],
    outputs=["capped"],
    constants={"weight": np.eye(8, dtype=np.float32)},
    nodes=[
        (atb.Operation("Linear"), ["x", "weight"], ["logits"]),
        (soft_cap, ["logits"], ["capped"]),
    ],
)
np.testing.assert_allclose(graph.run([x])[0], y, rtol=1e-5)
print(graph.setup([x]).explain())
