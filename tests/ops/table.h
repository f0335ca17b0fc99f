// The table of cases that every operator is checked against. Each file in cases/ holds one family:
// its reference in plain double-precision loops, its cases and its bad calls. The tests that run
// them know nothing of any operator.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "atb/infer_op_params.h"
#include "atb/registry.h"
#include "tests/support/reference.h"

namespace atb::test {

using enum DataType;

inline constexpr std::array kFloats = {kF32, kF16, kBf16};
inline constexpr std::array kIntegers = {kU8, kI8, kU16, kI16, kU32, kI32, kI64};
inline constexpr std::array kIndices = {kI32, kI64};
inline constexpr std::array kAllTypes = {kBool, kU8,  kI8,  kU16,  kI16, kU32,
                                         kI32,  kI64, kF16, kBf16, kF32, kF64};

struct Case {
  std::shared_ptr<const Operation> operation{};
  Inputs inputs{};
  /// The reference. It is given absent tensors for the optional inputs that were left out.
  std::function<Outputs(const Inputs&)> expect{};
  /// The input that accepts a packed weight may be packed.
  bool packable = false;
};

struct BadCall {
  std::function<std::shared_ptr<const Operation>()> make{};
  std::string type{};
  Inputs inputs{};
  /// What the message must say, beside the operator's type.
  std::vector<std::string> parts{};
  /// The fault is in a tensor's values, so `execute` finds it.
  bool bad_index = false;
};

class Table {
 public:
  template <class P>
  Case& add(Outputs (*reference)(const P&, const Inputs&), const std::type_identity_t<P>& param,
            Inputs inputs) {
    return cases.emplace_back(make_case(make_operation(param), std::move(inputs),
                                        [=](const Inputs& in) { return reference(param, in); }));
  }

  /// Making the operator, or else `setup`, must throw.
  template <class P>
  BadCall& refuse(const P& param, Inputs inputs, std::vector<std::string> parts) {
    bad_calls.push_back({[param] { return make_operation(param); }, std::string(P::kType),
                         std::move(inputs), std::move(parts)});
    return bad_calls.back();
  }

  /// As random_tensor and random_bits, with a new seed each time.
  Tensor random(DataType type, const Dims& shape, double low = -2, double high = 2);
  Tensor random(const Dims& shape) { return random(kF32, shape); }
  Tensor bits(DataType type, const Dims& shape);
  /// Random, but with `value` at this row-major position.
  Tensor random_with(const Dims& shape, std::size_t position, double value);

  std::vector<Case> cases;
  std::vector<BadCall> bad_calls;

 private:
  static Case make_case(std::shared_ptr<const Operation> operation, Inputs inputs,
                        std::function<Outputs(const Inputs&)> expect);

  std::uint64_t seed_ = 0;
};

/// A 1-D tensor of these integers.
Tensor list(const Integers& values, DataType type = kI32);
/// The offsets of sequences of these lengths.
Tensor offsets_of(const Integers& lengths);

/// A constant of this type at namespace scope adds a family.
struct Family {
  Family(const std::string& name, void (*fill)(Table&));
};

std::vector<std::string> family_names();
Table table_of(const std::string& family);

/// "Linear(activation=gelu) of f32 [3, 4], f32 [5, 4]"
std::string describe(const Case& each);

}  // namespace atb::test
