"""Operators written as formulas, and a matrix product scheduled by hand."""

import numpy as np

from atb import dsl
from atb.dsl import Kernel, Value


@dsl.operation
def atanh(x: Value) -> Value:
    return 0.5 * dsl.log((1 + x) / (1 - x))


@dsl.operation
def power(x: Value, exponent: Value) -> Value:
    return x**exponent


@dsl.operation
def root(x: Value) -> Value:
    return dsl.sqrt(x)


@dsl.operation
def row_sums(x: Value) -> Value:
    return dsl.sum(x, -1)


@dsl.operation
def softmax(x: Value) -> Value:
    e = dsl.exp(x - dsl.max(x, -1, keep_dims=True))
    return e / dsl.sum(e, -1, keep_dims=True)


@dsl.operation
def rms_norm(x: Value, weight: Value, epsilon: Value | float = 1e-6) -> Value:
    return x / dsl.sqrt(dsl.mean(x * x, -1, keep_dims=True) + epsilon) * weight


@dsl.operation
def product(a: Value, b: Value) -> Value:
    return a @ b


def scheduled_product() -> Kernel:
    """Each thread takes tiles of the result, and adds to them 128 terms at a time."""
    s = product.schedule(a="f32[m, k]", b="f32[k, n]")
    y = s["y"].tile("m", "n", 258, 512).split("k", 128, "k_tile", "k")
    y.reorder("k_tile", "m", "k", "n").fuse("m_tile", "n_tile", "tile")
    y.parallelize("tile").vectorize("n").stage("a", "k_tile")
    return s.build()


if __name__ == "__main__":
    x = np.linspace(-0.9, 0.9, 12, dtype=np.float32).reshape(3, 4)
    print("atanh:", atanh.run([x])[0], sep="\n")
    print("softmax, with no compiler:", softmax.run([x])[0], sep="\n")
    compiled = softmax.kernel(x="f32[..., n]").compile()
    print("softmax, compiled:", compiled.run([x])[0], sep="\n")
    print(scheduled_product().listings()["insert_barriers"])
