// Changes to the loops of a pipeline's stages. Each keeps the result, but for the rounding of sums,
// or throws with the reason and changes nothing. What depends on the whole schedule is checked by
// `lower`.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "compiler/stages.h"

namespace atb::compiler {

inline constexpr std::size_t kMaxLoops = 32;
inline constexpr std::int64_t kMaxUnrolled = 64;

/// Refers to one stage of a pipeline. Loops go by their names.
class Scheduler {
 public:
  Scheduler(Pipeline& pipeline, std::string_view stage);

  Stage& stage() const;

  /// `inner` gets `factor` iterations, or fewer at the end.
  void split(std::string_view loop, std::int64_t factor, const std::string& outer,
             const std::string& inner) const;
  /// Puts these loops in this order, in the places that they had.
  void reorder(std::span<const std::string> order) const;
  /// `inner` is directly within `outer`.
  void fuse(std::string_view outer, std::string_view inner, const std::string& name) const;
  /// kGroups stands for any parallel loop.
  void mark(std::string_view loop, LoopKind kind) const;
  void compute_at(const Scheduler& reader, std::string_view loop) const;
  /// Has the stage read a local copy of an array, made at the top of the loop.
  void stage_through(std::string_view array, std::string_view loop, bool double_buffered) const;

 private:
  std::size_t find(std::string_view loop) const;
  void check_new(const std::string& name, std::span<const std::size_t> replaced) const;

  Pipeline& pipeline_;
  ArrayId array_ = kNoArray;
};

/// How a routine will run, which decides how much one instruction should do.
enum class Runs : std::uint8_t { kInterpreted, kCompiled };

/// For stages that were cut with Cuts::kSharing. The order of a sum along the last axis does not
/// depend on the other axes.
void schedule_automatically(Pipeline& pipeline, Runs runs);

/// The loops, before any pass. A stage whose loops were left alone gets vector ones innermost.
Routine lower(Pipeline pipeline);

}  // namespace atb::compiler
