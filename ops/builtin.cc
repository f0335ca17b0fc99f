#include "ops/builtin.h"

namespace atb::ops {

std::vector<DataType> float_types() { return {DataType::kF32, DataType::kF16, DataType::kBf16}; }

std::vector<DataType> index_types() { return {DataType::kI32, DataType::kI64}; }

std::vector<DataType> number_types() {
  std::vector<DataType> types = float_types();
  for (const DataType type : {DataType::kU8, DataType::kI8, DataType::kU16, DataType::kI16,
                              DataType::kU32, DataType::kI32, DataType::kI64}) {
    types.push_back(type);
  }
  return types;
}

std::vector<DataType> all_types() {
  std::vector<DataType> types = number_types();
  types.push_back(DataType::kBool);
  types.push_back(DataType::kF64);
  return types;
}

}  // namespace atb::ops
