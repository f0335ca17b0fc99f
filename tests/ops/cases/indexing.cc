// Gather, GatherElements, GatherNd, ScatterNd and UpdateRows.
#include "atb/pack_weight.h"
#include "tests/ops/table.h"

namespace atb::test {
namespace {

Outputs gather(const GatherParam& param, const Inputs& in) {
  const Dims& shape = in[0].shape();
  const std::size_t axis = from_end(param.axis, shape.size());
  const std::int64_t outer = count_of(part_of(shape, 0, axis));
  const std::int64_t inner = count_of(part_of(shape, axis + 1, shape.size()));
  Dims result_shape = part_of(shape, 0, axis);
  for (const std::int64_t size : in[1].shape()) result_shape.push_back(size);
  for (std::size_t i = axis + 1; i < shape.size(); ++i) result_shape.push_back(shape[i]);

  const Tensor table = clone(in[0]);
  const Tensor y = Tensor::empty(table.dtype(), result_shape);
  const Integers indices = to_integers(in[1]);
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    const std::int64_t index = from_end(indices[i], shape[axis]);
    copy_elements(view(table, {outer, inner}, {shape[axis] * inner, 1}, index * inner),
                  view(y, {outer, inner}, {std::ssize(indices) * inner, 1}, i * inner));
  }
  return {exactly(y)};
}

Outputs update_rows(const UpdateRowsParam& /*param*/, const Inputs& in) {
  const Tensor table = clone(in[0]);
  const Integers indices = to_integers(in[1]);
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    const std::int64_t row = from_end(indices[i], table.shape()[0]);
    copy_elements(rows_of(in[2], i, i + 1), rows_of(table, row, row + 1));
  }
  return {exactly(table)};
}

Outputs gather_elements(const GatherElementsParam& param, const Inputs& in) {
  const Tensor& x = in[0];
  const std::size_t axis = from_end(param.axis, x.rank());
  Dims across = x.strides();
  across[axis] = 0;
  const Integers starts = element_offsets(in[1].shape(), across);
  const Integers indices = to_integers(in[1]);
  const Tensor y = Tensor::empty(x.dtype(), in[1].shape());
  for (std::int64_t i = 0; i < y.size(); ++i) {
    const std::int64_t along = from_end(indices[i], x.shape()[axis]) * x.strides()[axis];
    copy_elements(view(x, {}, {}, starts[i] + along), view(y, {}, {}, i));
  }
  return {exactly(y)};
}

/// The views of the contiguous `x` that the tuples pick, in their order.
std::vector<Tensor> picked(const Tensor& x, const Tensor& indices, std::size_t batch_axes) {
  const Dims tuples = part_of(indices.shape(), 0, indices.rank() - 1);
  const std::size_t end = batch_axes + indices.shape().back();
  Dims across = tuples;
  for (std::size_t i = 0; i < tuples.size(); ++i) across[i] = i < batch_axes ? x.strides()[i] : 0;
  const Integers values = to_integers(indices);
  std::vector<Tensor> slices;
  std::size_t next = 0;
  for (std::int64_t offset : element_offsets(tuples, across)) {
    for (std::size_t axis = batch_axes; axis < end; ++axis) {
      offset += from_end(values[next++], x.shape()[axis]) * x.strides()[axis];
    }
    slices.push_back(
        view(x, part_of(x.shape(), end, x.rank()), part_of(x.strides(), end, x.rank()), offset));
  }
  return slices;
}

/// The part of the contiguous `all` that goes with slice i.
Tensor counterpart(const Tensor& all, const Tensor& slice, std::int64_t i) {
  return view(all, slice.shape(), slice.strides(), i * slice.size());
}

Outputs gather_nd(const GatherNdParam& param, const Inputs& in) {
  Dims shape = part_of(in[1].shape(), 0, in[1].rank() - 1);
  for (std::size_t i = param.batch_axes + in[1].shape().back(); i < in[0].rank(); ++i) {
    shape.push_back(in[0].shape()[i]);
  }
  const Tensor y = Tensor::empty(in[0].dtype(), shape);
  std::int64_t i = 0;
  for (const Tensor& slice : picked(clone(in[0]), in[1], param.batch_axes)) {
    copy_elements(slice, counterpart(y, slice, i++));
  }
  return {exactly(y)};
}

Outputs scatter_nd(const ScatterNdParam& /*param*/, const Inputs& in) {
  const Tensor y = clone(in[0]);
  const Tensor updates = clone(in[2]);
  std::int64_t i = 0;
  for (const Tensor& slice : picked(y, in[1], 0)) {
    copy_elements(counterpart(updates, slice, i++), slice);
  }
  return {exactly(y)};
}

/// Any valid indices into `size` items.
Tensor indices_into(Table& t, std::int64_t size, const Dims& shape, DataType type = kI32) {
  return t.random(type, shape, static_cast<double>(-size), static_cast<double>(size - 1));
}

void add_gathers(Table& t) {
  for (const DataType type : kAllTypes) {
    t.add(gather, {0}, {t.bits(type, {7, 67}), indices_into(t, 7, {9})});
    t.add(gather, {-1}, {t.bits(type, {3, 7}), indices_into(t, 7, {67}, kI64)});
  }
  for (const std::int64_t axis : {0, 1, 2, -2}) {
    for (const Dims& shape : std::vector<Dims>{{}, {0}, {5}, {2, 3}}) {
      t.add(gather, {axis}, {t.random({4, 4, 4}), indices_into(t, 4, shape)});
    }
  }
  for (const DataType type : {kF32, kF16, kBf16, kU8, kI8}) {
    for (const DataType index : kIndices) {
      t.add(gather, {}, {t.bits(type, {35, 67}), indices_into(t, 35, {2, 40}, index)}).packable =
          true;
    }
  }
  t.add(gather, {-2}, {t.random({17, 3}), indices_into(t, 17, {})}).packable = true;
  t.add(gather, {}, {t.random({17, 0}), indices_into(t, 17, {3})}).packable = true;
  t.add(gather, {}, {t.random({0, 3}), list({})}).packable = true;
  t.add(gather, {}, {t.random({50, 131}), indices_into(t, 50, {401})}).packable = true;
  t.add(gather, {1}, {t.random({131, 50}), indices_into(t, 50, {401})});
  t.add(gather, {}, {t.bits(kI32, {67}), indices_into(t, 67, {67})});
  t.add(gather, {}, {broadcast_to(t.random({5}), {3, 5}), broadcast_to(list({2}), {4})});

  const GatherParam plain;
  const Tensor table = t.random({5, 3});
  t.refuse(GatherParam{2}, {table, list({0})}, {"axis", "2"});
  t.refuse(plain, {t.random({}), list({0})}, {"axis"});
  t.refuse(plain, {table, t.random({2})}, {"indices", "f32", "i32", "i64"});
  t.refuse(GatherParam{1}, {pack_weight(table), list({0})}, {"packed", "axis"});
  t.refuse(plain, {table, t.random(kI32, {1, 1, 1, 1, 1, 1, 1, 1}, 0, 0)}, {"8"});
  for (const std::int64_t index :
       {std::int64_t{5}, std::int64_t{-6}, INT64_MIN, INT64_MAX, std::int64_t{1} << 32}) {
    for (const Tensor& each : {table, pack_weight(table)}) {
      t.refuse(plain, {each, list({0, 1, index}, kI64)}, {"indices", std::to_string(index), "5"})
          .bad_index = true;
    }
  }
  t.refuse(plain, {t.random({0, 3}), list({0})}, {"indices", "0"}).bad_index = true;
  Integers many(20000, 1);
  many.back() = 77;
  t.refuse(plain, {table, list(many)}, {"indices", "77"}).bad_index = true;
}

void add_element_gathers(Table& t) {
  for (const DataType type : kAllTypes) {
    t.add(gather_elements, {1}, {t.bits(type, {3, 7}), indices_into(t, 7, {3, 67})});
  }
  for (const std::int64_t axis : {0, 1, -1}) {
    for (const Dims& shape : std::vector<Dims>{{4, 4, 4}, {2, 3, 1}, {4, 0, 2}}) {
      t.add(gather_elements, {axis}, {t.random({4, 4, 4}), indices_into(t, 4, shape, kI64)});
    }
  }
  t.add(gather_elements, {}, {t.random({5}), indices_into(t, 5, {20001})});
  t.add(gather_elements, {}, {t.random({9, 131}), indices_into(t, 9, {401, 131})});
  t.add(gather_elements, {1},
        {broadcast_to(t.random({5}), {3, 5}), broadcast_to(list({2, -1}), {3, 2})});

  const GatherElementsParam plain;
  const Tensor x = t.random({5, 1});
  t.refuse(GatherElementsParam{2}, {x, indices_into(t, 1, {1, 1})}, {"axis", "2"});
  t.refuse(plain, {x, list({0})}, {"indices", "[1]", "[5, 1]"});
  t.refuse(plain, {x, indices_into(t, 1, {1, 2})}, {"indices", "[1, 2]", "[5, 1]"});
  for (const std::int64_t index : Integers{5, -6, INT64_MIN}) {
    t.refuse(plain, {x, from_integers(kI64, {2, 1}, {0, index})}, {std::to_string(index), "[1, 0]"})
        .bad_index = true;
  }
  t.refuse(plain, {t.random({0}), list({0})}, {"indices", "empty"}).bad_index = true;
}

void add_tuples(Table& t) {
  for (const DataType type : kAllTypes) {
    const Tensor x = t.bits(type, {4, 5, 7});
    t.add(gather_nd, {}, {x, indices_into(t, 4, {9, 2})});
    t.add(scatter_nd, {}, {x, indices_into(t, 4, {9, 2}), t.bits(type, {9, 7})});
  }
  const Tensor cube = t.random({3, 4, 5});
  for (const Dims& shape : std::vector<Dims>{{3}, {1}, {2, 0}, {0, 2}, {67, 3}, {2, 3, 1}}) {
    const Inputs inputs{cube, indices_into(t, 3, shape, kI64)};
    t.add(gather_nd, {}, inputs);
    t.add(scatter_nd, {}, {cube, inputs[1], t.random(gather_nd({}, inputs)[0].desc.shape)});
  }
  t.add(gather_nd, {1}, {cube, indices_into(t, 4, {3, 1})});
  t.add(gather_nd, {1}, {cube, indices_into(t, 4, {3, 6, 2})});
  t.add(gather_nd, {2}, {cube, indices_into(t, 5, {3, 4, 2, 1})});
  t.add(gather_nd, {}, {broadcast_to(t.random({5}), {3, 5}), broadcast_to(list({2, -1}), {4, 2})});
  t.add(gather_nd, {}, {t.random({9, 131}), indices_into(t, 9, {401, 1})});
  // Slices of several parts, and a repeat whose last must win on any number of threads.
  const Tensor wide = t.bits(kU8, {2, 140001});
  const Tensor repeats = from_integers(kI32, {2, 1}, {1, -1});
  t.add(gather_nd, {}, {wide, repeats});
  t.add(scatter_nd, {}, {wide, repeats, t.bits(kU8, wide.shape())});

  t.refuse(GatherNdParam{}, {cube, indices_into(t, 3, {})}, {"indices", "[]"});
  t.refuse(GatherNdParam{}, {cube, indices_into(t, 3, {4})}, {"[4]", "[3, 4, 5]"});
  t.refuse(GatherNdParam{1}, {cube, indices_into(t, 3, {3, 3})}, {"[3, 3]", "2 axes"});
  t.refuse(GatherNdParam{}, {cube, indices_into(t, 3, {1, 1, 1, 1, 1, 1, 1, 1})}, {"9", "8"});
  for (const std::int64_t axes : {-1, 1, 2, 9}) {
    t.refuse(GatherNdParam{axes}, {cube, indices_into(t, 3, {2, 1})}, {"batch_axes"});
  }
  const ScatterNdParam plain;
  t.refuse(plain, {cube, list({0, 0}), t.random({4})}, {"updates", "[4]", "[5]"});
  t.refuse(plain, {cube, list({0, 0}), t.random(kF16, {5})}, {"updates", "f16", "f32"});
  t.refuse(plain, {t.random({0}), list({0}), t.random({})}, {"[0]", "no elements"});
  for (const std::int64_t index : Integers{4, -5, INT64_MIN, INT64_MAX}) {
    const Tensor indices = from_integers(kI64, {2, 2}, {0, 0, 2, index});
    const std::vector<std::string> parts{std::to_string(index), "[1, 1]", "axis 1 of 'x'"};
    t.refuse(GatherNdParam{}, {cube, indices}, parts).bad_index = true;
    t.refuse(plain, {cube, indices, t.random({2, 5})}, parts).bad_index = true;
  }
}

void add_updates(Table& t) {
  for (const DataType type : kAllTypes) {
    t.add(update_rows, {}, {t.bits(type, {7, 67}), list({5, -7, 2}), t.bits(type, {3, 67})});
  }
  t.add(update_rows, {}, {t.random({4, 2, 3}), list({1, 3, 1, -1}, kI64), t.random({4, 2, 3})});
  t.add(update_rows, {}, {t.random({67}), indices_into(t, 67, {30}), t.random({30})});
  t.add(update_rows, {}, {t.random({4, 3}), list({}), t.random({0, 3})});
  t.add(update_rows, {}, {t.random({4, 0}), list({1}), t.random({1, 0})});
  // Each row is written many times, and the last must win on any number of threads.
  t.add(update_rows, {}, {t.random({9, 131}), indices_into(t, 9, {401}), t.random({401, 131})});

  const UpdateRowsParam plain;
  const Tensor table = t.random({5, 3});
  const Tensor rows = t.random({2, 3});
  t.refuse(plain, {table, list({0, 1}), t.random({2, 4})}, {"rows", "[2, 4]"});
  t.refuse(plain, {table, list({0, 1, 2}), rows}, {"rows", "[2, 3]"});
  t.refuse(plain, {table, list({0, 1}), t.random(kF16, {2, 3})}, {"rows", "f16", "f32"});
  t.refuse(plain, {table, t.random(kI32, {2, 1}), rows}, {"indices", "[2, 1]"});
  t.refuse(plain, {t.random({}), list({0}), t.random({1})}, {"table", "[]"});
  t.refuse(plain, {t.random({0, 3}), list({0, 1}), rows}, {"[0, 3]", "no rows"});
  t.refuse(plain, {table, list({0, 5}), rows}, {"indices", "5"}).bad_index = true;
  t.refuse(plain, {table, list({0, -6}), rows}, {"indices", "-6"}).bad_index = true;
}

void fill(Table& t) {
  add_gathers(t);
  add_element_gathers(t);
  add_tuples(t);
  add_updates(t);
}

const Family kFamily("indexing", fill);

}  // namespace
}  // namespace atb::test
