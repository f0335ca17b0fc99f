"""Random chains of views and shape arithmetic, against NumPy. They test what the importer concludes
about sizes, by running each model at shapes that it did not know of."""

import random

import numpy as np
import pytest
from onnx_texts import load, model_of

SIZES = [{"a": 2, "b": 3, "c": 4}, {"a": 1, "b": 5, "c": 1}, {"a": 3, "b": 1, "c": 7}]


class Chain:
    """Holds a tensor's value for each of SIZES, and the nodes that made it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.axes = self.random.choices(["a", "b", "c", 1, 2, 6], k=self.random.randint(1, 4))
        shapes = [[sizes.get(axis, axis) for axis in self.axes] for sizes in SIZES]
        self.inputs = [np.arange(np.prod(s), dtype="f4").reshape(s) for s in shapes]
        self.name, self.values, self.lines, self.weights = "x", self.inputs, [], {}

    def node(self, operator, *inputs):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.lines.append(f"t{len(self.lines)} = {operator}({', '.join(names)})")
        return f"t{len(self.lines) - 1}"

    def constant(self, value):
        self.weights[f"w{len(self.weights)}"] = np.array(value, np.int64)
        return f"w{len(self.weights) - 1}"

    def sizes(self, start, end):
        return self.node("Slice", self.node("Shape", self.name), [start], [end])

    def join(self, *lists):
        return self.node("Concat<axis = 0>", *lists)

    def moves(self, rank, i):
        """Each gives a node and what it does in NumPy."""
        x, size = self.name, lambda at=i: self.sizes(at, at + 1)
        before, after = (lambda: self.sizes(0, i)), (lambda skip=1: self.sizes(i + skip, 9))
        perm = self.random.sample(range(rank), rank)
        start, end = self.random.choice([(0, 99), (0, 2), (-1, 99), (-2, 2**63 - 1), (-99, 1)])
        yield lambda: (self.node(f"Transpose<perm = {perm}>", x), lambda v: v.transpose(perm))
        yield lambda: (
            self.node("Slice", x, [start], [end], [i]),
            lambda v: v[(slice(None),) * i + (slice(start, end),)],
        )
        yield lambda: (
            self.node("Slice", x, [0], size(0), [i]),
            lambda v: v[(slice(None),) * i + (slice(len(v)),)],
        )
        yield lambda: (self.node(f"Concat<axis = {i}>", x, x), lambda v: np.concatenate([v, v], i))
        yield lambda: (
            self.node(f"Flatten<axis = {i}>", x),
            lambda v: v.reshape(np.prod(v.shape[:i], dtype=int), -1),
        )
        yield lambda: (
            self.node("Reshape", x, [0] * i + [-1]),
            lambda v: v.reshape(*v.shape[:i], -1),
        )
        yield lambda: (
            self.node("Reshape", x, self.join(size(), [-1])),
            lambda v: v.reshape(v.shape[i], -1),
        )
        yield lambda: (
            self.node("Add", x, self.node("ReduceSum", x, [i])),
            lambda v: v + v.sum(i, keepdims=True),
        )
        yield lambda: (
            self.node("Mul", x, self.node("Cast<to = 1>", self.node("Min", size(), [2]))),
            lambda v: v * min(v.shape[i], 2),
        )
        if rank < 5:
            yield lambda: (self.node("Unsqueeze", x, [i]), lambda v: np.expand_dims(v, i))
            yield lambda: (
                self.node("Expand", x, self.join(size(), [1] * rank)),
                lambda v: np.broadcast_to(v, (v.shape[i], *v.shape)),
            )
        if i + 1 < rank:
            yield lambda: (self.node(f"Gather<axis = {i}>", x, -1), lambda v: v.take(-1, i))
            yield lambda: (
                self.node(
                    "Reshape",
                    x,
                    self.join(before(), self.node("Mul", size(), size(i + 1)), after(2)),
                ),
                lambda v: v.reshape(*v.shape[:i], -1, *v.shape[i + 2 :]),
            )
            yield lambda: (
                self.node("Reshape", x, self.join(before(), size(i + 1), size(), after(2))),
                lambda v: v.reshape(v.swapaxes(i, i + 1).shape),
            )

    def step(self):
        rank = self.values[0].ndim
        move = self.random.choice(list(self.moves(rank, self.random.randrange(rank))))
        self.name, function = move()
        self.values = [function(value) for value in self.values]


@pytest.mark.parametrize("seed", range(0, 600, 100))
def test_random_chains(tmp_path, seed):
    for chain in map(Chain, range(seed, seed + 100)):
        for _ in range(7):
            chain.step()
        body = "\n".join([*chain.lines, f"y = Identity({chain.name})", "shape = Shape(y)"])
        axes = ", ".join(map(str, chain.axes))
        text = f"g (float[{axes}] x) => (float[] y, int64[] shape) {{\n{body}}}"
        graph = load(model_of(text, **chain.weights), tmp_path)
        for x, expected in zip(chain.inputs, chain.values, strict=True):
            y, shape = graph.run([x])
            np.testing.assert_allclose(y, expected, rtol=1e-5, strict=True, err_msg=text)
            assert tuple(shape) == expected.shape, text
