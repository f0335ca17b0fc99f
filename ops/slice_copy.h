// Copying many slices of one shape, each from and to an address that is known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "atb/data_type.h"
#include "atb/dims.h"
#include "core/isa.h"
#include "kernels/copy.h"

namespace atb::ops {

class SliceCopy {
 public:
  /// The shape must not be empty of elements.
  SliceCopy(core::Isa isa, DataType dtype, const Dims& shape, const Dims& from_strides,
            const Dims& to_strides);

  /// A large slice is cut into parts, so that threads can share it.
  std::int64_t parts() const { return parts_; }

  void copy(const std::byte* from, std::byte* to, std::int64_t part) const {
    if (run_bytes_ != 0) {
      std::memcpy(to, from, run_bytes_);
    } else {
      copy_blocks(from, to, part);
    }
  }

 private:
  void copy_blocks(const std::byte* from, std::byte* to, std::int64_t part) const;

  kernels::CopyKernel kernel_;
  std::int64_t element_bytes_;
  /// Not 0 if the slice is one part, and without gaps on both sides.
  std::size_t run_bytes_ = 0;
  /// At least two axes. The last two are the kernel's, and `cut_axis_` is the one cut into parts.
  Dims shape_;
  Dims from_strides_;
  Dims to_strides_;
  std::size_t cut_axis_ = 0;
  std::int64_t part_size_ = 1;
  std::int64_t parts_ = 1;
};

}  // namespace atb::ops
