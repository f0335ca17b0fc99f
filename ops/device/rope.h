// RopeTable and Rope on a device.
#pragma once

#include <cstdint>

#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::ops::device {

/// `frequencies` is f32, contiguous, and half as long as a row of the table.
void add_rope_table(runtime::Builder& builder, const runtime::Value& positions,
                    const runtime::Value& frequencies, float amplitude,
                    const runtime::Value& table);

struct RopeProblem {
  runtime::Value x{};
  runtime::Value table{};
  runtime::Value positions{};
  runtime::Value y{};
  std::int64_t heads = 0;
  std::int64_t head_size = 0;
  bool interleaved = false;
};

void add_rope(runtime::Builder& builder, const RopeProblem& problem);

}  // namespace atb::ops::device
