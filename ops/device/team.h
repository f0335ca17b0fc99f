// A group's workers as a grid, which takes turns over a matrix of any size.
#pragma once

#include <cstdint>

#include "ops/device/scalars.h"

namespace atb::ops::device {

/// Neighbouring workers take neighbouring columns. A team of one leaves plain loops, which the
/// compiler of a CPU's driver vectorises far better than it does workers.
struct Team {
  std::int64_t rows = 1;
  std::int64_t cols = 1;

  /// Records f(its row, its column) for each worker.
  template <class F>
  void for_workers(Form& k, const F& f) const {
    for (const Scalar& worker : k.workers(0, rows * cols)) {
      f(rows > 1 ? k.let(worker / cols, "team_row") : Scalar(0),
        cols > 1 ? k.let(worker % cols, "team_col") : Scalar(0));
    }
  }

  /// Records f(row, column) for each element of a matrix.
  template <class F>
  void for_elements(Form& k, const Scalar& height, const Scalar& width, const F& f) const {
    for_workers(k, [&](const Scalar& first_row, const Scalar& first_col) {
      for (const Scalar& row : k.loop(first_row, height, rows, "row")) {
        for (const Scalar& col : k.loop(first_col, width, cols, "col")) f(row, col);
      }
    });
  }
};

}  // namespace atb::ops::device
