#include "tests/ops/table.h"

namespace atb::test {
namespace {

Outputs shape(const ShapeParam& param, const Inputs& in) {
  const std::size_t rank = in[0].rank();
  Integers sizes;
  for (std::int64_t axis = 0; axis < std::ssize(in[0].shape()); ++axis) {
    if (axis >= from_end(param.start, rank) && (!param.end || axis < from_end(*param.end, rank))) {
      sizes.push_back(in[0].shape()[axis]);
    }
  }
  return {exactly(list(sizes, kI64))};
}

Outputs accepted(const ExpectParam& /*param*/, const Inputs& /*in*/) { return {}; }

void fill(Table& t) {
  for (const DataType type : kAllTypes) {
    t.add(shape, {}, {t.bits(type, {2, 0, 3})});
    t.add(accepted, {type}, {t.bits(type, {2, 3})});
  }
  const Tensor x = t.random({2, 3, 4, 5});
  for (const std::int64_t start : {-9, -1, 1, 4}) {
    for (const std::int64_t end : {-9, -1, 0, 3, 9}) t.add(shape, {start, end}, {x});
  }
  t.add(shape, {}, {t.random({})});
  t.refuse(ShapeParam{}, {Tensor()}, {"'x'", "required"});

  t.add(accepted, {kF32, "[batch, 3, ?, past + 1]"}, {x});
  t.add(accepted, {kF32, " [2,3,4,5] "}, {x});
  t.add(accepted, {kF32, "[]"}, {t.random({})});
  t.refuse(ExpectParam{kI64}, {x}, {"f32", "i64"});
  t.refuse(ExpectParam{kF32, "[n, 3, 4]"}, {x}, {"[2, 3, 4, 5]", "[n, 3, 4]"});
  t.refuse(ExpectParam{kF32, "[n, 3, 4, 6]"}, {x}, {"[2, 3, 4, 5]", "[n, 3, 4, 6]"});
  for (const char* text : {"2, 3", "[", "[2,]", "[-1]", "[2.5]", "[[2]]", "[99999999999999999999]",
                           "[1,1,1,1,1,1,1,1,1]"}) {
    t.refuse(ExpectParam{kF32, text}, {x}, {text, "[batch, 3, ?]"});
  }
}

const Family kFamily("shape", fill);

}  // namespace
}  // namespace atb::test
