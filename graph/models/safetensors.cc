#include "graph/models/safetensors.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <tuple>
#include <vector>

#include "core/fail.h"
#include "core/shapes.h"

namespace atb::models {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are used in place");

constexpr std::int64_t kMaxInteger = std::numeric_limits<std::int64_t>::max();

DataType read_type(const Json& name) {
  using enum DataType;
  return name.choose<DataType>({{"F32", kF32},
                                {"F16", kF16},
                                {"BF16", kBf16},
                                {"F64", kF64},
                                {"I64", kI64},
                                {"I32", kI32},
                                {"I16", kI16},
                                {"I8", kI8},
                                {"U32", kU32},
                                {"U16", kU16},
                                {"U8", kU8},
                                {"BOOL", kBool}});
}

}  // namespace

Safetensors::Safetensors(const std::filesystem::path& path) : file_(path) {
  std::uint64_t header_bytes = 0;
  if (file_.size() <= sizeof header_bytes) {
    core::fail(ErrorCode::kBadFile, file_.name(), " is cut off: it has only ", file_.size(),
               " bytes; download it again");
  }
  file_.read(0, sizeof header_bytes, &header_bytes);
  if (file_.read(sizeof header_bytes, 1) != "{") {
    core::fail(ErrorCode::kBadFile, file_.name(),
               " is not a safetensors file: it does not start with a length and a JSON header");
  }
  if (header_bytes > kMaxJsonBytes) {
    core::fail(ErrorCode::kLimitExceeded, file_.name(), " claims a header of ", header_bytes,
               " bytes; the limit is ", kMaxJsonBytes);
  }
  data_start_ = sizeof header_bytes + header_bytes;
  if (data_start_ > file_.size()) {
    core::fail(ErrorCode::kBadFile, file_.name(), " is cut off: it has ", file_.size(),
               " bytes, but its header alone needs ", data_start_, "; download it again");
  }
  header_ =
      Json::parse(file_.read(sizeof header_bytes, header_bytes), "the header of " + file_.name());

  for (const std::string& name : header_.keys()) {
    if (name == "__metadata__") continue;
    const Json offsets = header_[name]["data_offsets"];
    const std::vector<Json> ends = offsets.items(2);
    if (ends.size() != 2) offsets.fail(ErrorCode::kBadFile, "expected a start and an end");
    const std::int64_t begin = ends[0].integer(0, kMaxInteger);
    ranges_[name] = {static_cast<std::uint64_t>(begin),
                     static_cast<std::uint64_t>(ends[1].integer(begin, kMaxInteger))};
  }
  check_ranges();
}

void Safetensors::check_ranges() const {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> sorted;
  for (const auto& [name, range] : ranges_) {
    if (range.begin != range.end) sorted.emplace_back(range.begin, range.end, name);
  }
  std::ranges::sort(sorted);
  std::uint64_t reached = 0;
  std::string_view previous;
  for (const auto& [begin, end, name] : sorted) {
    if (begin < reached) {
      core::fail(ErrorCode::kBadFile, file_.name(), " is damaged: tensors ", core::quote(previous),
                 " and ", core::quote(name), " overlap");
    }
    reached = end;
    previous = name;
  }
  if (data_start_ + reached > file_.size()) {
    core::fail(ErrorCode::kBadFile, file_.name(), " is cut off: it has ", file_.size(),
               " bytes, but its tensors need ", data_start_ + reached, "; download it again");
  }
}

Tensor Safetensors::tensor(std::string_view name) const {
  const auto found = ranges_.find(name);
  if (found == ranges_.end()) {
    core::fail(ErrorCode::kNotFound, file_.name(), " has no tensor ", core::quote(name));
  }
  const Json entry = header_[name];
  const DataType type = read_type(entry["dtype"]);
  Dims shape;
  for (const Json& size : entry["shape"].items(kMaxRank)) {
    shape.push_back(size.integer(0, kMaxInteger));
  }

  const std::uint64_t offset = data_start_ + found->second.begin;
  const std::uint64_t bytes = found->second.end - found->second.begin;
  try {
    const auto needed = static_cast<std::uint64_t>(core::checked_bytes(type, shape));
    if (needed != bytes) {
      core::fail(ErrorCode::kBadFile, type, " ", shape, " takes ", needed,
                 " bytes, but its offsets span ", bytes);
    }
  } catch (const Error& error) {
    core::rethrow_at(core::cat(file_.name(), ": tensor ", core::quote(name)), error);
  }

  // Early writers did not pad the header, and well-known checkpoints come from them.
  if (bytes == 0 || offset % size_of(type) != 0) {
    Tensor copy = Tensor::empty(type, shape);
    file_.read(offset, bytes, copy.data());
    return copy;
  }
  const Buffer mapping = file_.map(offset, bytes);
  return {type, shape, mapping.data(), {.owner = mapping.owner(), .read_only = true}};
}

}  // namespace atb::models
