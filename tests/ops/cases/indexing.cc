// Gather and UpdateRows.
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
  add_updates(t);
}

const Family kFamily("indexing", fill);

}  // namespace
}  // namespace atb::test
