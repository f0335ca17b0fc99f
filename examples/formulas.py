"""Operators written as formulas, and a matrix product scheduled by hand."""

import numpy as np

from atb import dsl


@dsl.operation
def atanh(x):
    return 0.5 * dsl.log((1 + x) / (1 - x))


@dsl.operation
def power(x, exponent):
    return x**exponent


@dsl.operation
def root(x):
    return dsl.sqrt(x)


@dsl.operation
def row_sums(x):
    return dsl.sum(x, -1)


@dsl.operation
def softmax(x):
    e = dsl.exp(x - dsl.max(x, -1, keep_dims=True))
    return e / dsl.sum(e, -1, keep_dims=True)


@dsl.operation
def rms_norm(x, weight, epsilon=1e-6):
    return x / dsl.sqrt(dsl.mean(x * x, -1, keep_dims=True) + epsilon) * weight


@dsl.operation
def product(a, b):
    return a @ b


def scheduled_product():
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
