// Unpadded sequences in a kernel; ops/sequences.h has them for the cpu.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "ops/device/scalars.h"

namespace atb::ops::device {

/// Some rows of a tensor.
struct Span {
  Scalar begin;
  Scalar length;
};

/// Whatever the offsets hold, each span lies within the rows. Only `check` reports bad ones.
class Offsets {
 public:
  /// `offsets` is contiguous, or absent for sequences of one length. `count` is at least 1.
  static void pass(DeviceStep& step, const std::string& name, const Value& offsets,
                   std::int64_t count, std::int64_t rows);

  Offsets(Form& k, std::string name) : k_(k), name_(std::move(name)) {}

  /// Has the workers of group 0 check that all of them rise from 0 to the number of rows.
  void check(const Scalar& group, std::int64_t workers) const;

  Span span(const Scalar& sequence) const;

  /// For a worker: the last sequence for which `holds` is true, or else the first. It must be true
  /// of all before that one too.
  Scalar last_where(
      const std::function<Scalar(const Scalar& sequence, const Scalar& begin)>& holds) const;

 private:
  Scalar begin(const Scalar& sequence) const;
  Scalar size(const char* which) const { return k_.integer(name_ + which); }

  Form& k_;
  std::string name_;
};

}  // namespace atb::ops::device
