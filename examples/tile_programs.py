"""Operators that a formula cannot say, written with the kernel builder."""

import numpy as np

from atb import dsl


def tiled_matmul(rows: int = 192, depth: int = 128, cols: int = 128) -> dsl.Kernel:
    """c = a @ b. The next tiles of a and b are copied while these are multiplied."""
    k = dsl.KernelBuilder("tiled_matmul")
    a, b = k.input("a", "f32[m, k]"), k.input("b", "f32[k, n]")
    (m, inner), n = a.shape, b.shape[1]
    c = k.output("c", "f32", [m, n])
    across = (n + cols - 1) // cols
    for tile in k.groups(0, (m + rows - 1) // rows * across, name="tile"):
        row, col = k.let(tile // across * rows, "row"), k.let(tile % across * cols, "col")
        height, width = dsl.minimum(rows, m - row), dsl.minimum(cols, n - col)
        sums = k.local("sums", "f32", [rows, cols])
        for i in k.workers(0, height):
            for j in k.vector(0, width):
                sums[i, j] = 0
        for start in k.loop(0, inner, depth, name="start"):
            terms = dsl.minimum(depth, inner - start)
            a_tile = k.local("a_tile", "f32", [rows, depth], double_buffered=True)
            b_tile = k.local("b_tile", "f32", [depth, cols], double_buffered=True)
            k.copy(a_tile[0, 0], a[row, start], [height, terms])
            k.copy(b_tile[0, 0], b[start, col], [terms, width])
            k.matmul(sums[0, 0], a_tile[0, 0], b_tile[0, 0], height, terms, width)
        k.copy(c[row, col], sums[0, 0], [height, width])
    return k.build()


def prefix_sum(block: int = 4096) -> dsl.Kernel:
    """y[i] = x[0] + ... + x[i]. Groups scan their blocks, and then add what came before."""
    k = dsl.KernelBuilder("prefix_sum")
    x = k.input("x", "f32[n]")
    (n,) = x.shape
    y = k.output("y", "f32", [n])
    blocks = (n + block - 1) // block
    before = k.local("before", "f32", [blocks + 1])
    for g in k.groups(0, blocks):
        total = k.local("total", "f32", [])
        total[()] = 0
        for i in k.loop(g * block, dsl.minimum((g + 1) * block, n)):
            total[()] += x[i]
            y[i] = total[()]
        before[g + 1] = total[()]
    before[0] = 0
    for g in k.loop(0, blocks):
        before[g + 1] += before[g]
    for g in k.groups(1, blocks):
        for i in k.vector(g * block, dsl.minimum((g + 1) * block, n)):
            y[i] += before[g]
    return k.build()


def scatter_add(cols: int = 256) -> dsl.Kernel:
    """y = table, then y[indices[i]] += updates[i]. Indices may repeat, so groups take columns."""
    k = dsl.KernelBuilder("scatter_add")
    table = k.input("table", "f32[rows, width]")
    indices, updates = k.input("indices", "i64[n]"), k.input("updates", "f32[n, width]")
    rows, width = table.shape
    y = k.output("y", "f32", table.shape)
    for col in k.groups(0, width, cols, name="col"):
        k.copy(y[0, col], table[0, col], [rows, dsl.minimum(cols, width - col)])
        for i in k.loop(0, indices.shape[0]):
            row = k.let(indices[i], "row")
            for j in k.vector(col, dsl.minimum(col + cols, width)):
                y[row, j] += updates[i, j]
    return k.build()


if __name__ == "__main__":
    print(prefix_sum().compile().run([np.arange(8, dtype=np.float32)])[0])
    ones = np.ones((3, 2), np.float32)
    print(scatter_add().checked().run([0 * ones, np.array([2, 0, 2]), ones])[0])
    print(tiled_matmul().listings()["insert_barriers"])
