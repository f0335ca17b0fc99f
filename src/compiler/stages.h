// A formula cut into stages, each a nest of loops around one store. A schedule rearranges the
// loops.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/formula.h"
#include "compiler/ir.h"

namespace atb::compiler {

struct Stage {
  /// The stage covers `count` positions from `first`, which is all of them unless it is attached.
  struct Axis {
    Var first;
    Var count;
    Index size;
    bool reduced;
  };
  /// It counts from 0. A position on an axis is `first` plus the counters of the axis's loops.
  struct Loop {
    std::string name;
    Var var;
    bool reduced;
    std::int64_t step = 1;
    LoopKind kind = LoopKind::kSerial;
    bool fused = false;  ///< Or split from a loop that is.
  };
  /// Two former loops, whose counters now come from `position`.
  struct Fusion {
    Loop outer;
    Loop inner;
    Index position;
    Var inner_count;
  };
  struct Site {
    ArrayId stage;
    Var loop;
  };

  /// Those of its array, and then those that it reduces.
  std::vector<Axis> axes{};
  Stmt store{};
  /// What follows the last term of a reduction, for each element.
  std::optional<Stmt> finish{};
  /// Of a reduction: its node, and the shape of its operand.
  std::optional<expr::Node> reduction{};
  Shape domain{};

  /// From the outermost. An axis whose size is the constant 1 has none.
  std::vector<Loop> loops{};
  /// The counters take just the values that keep all of these positive.
  std::vector<Index> limits{};
  std::vector<Fusion> fusions{};
  Block preamble{};  ///< Integers that the limits need.
  /// It is computed at the top of that loop, or without one, whole and before its readers.
  std::optional<Site> site{};
  bool is_copy = false;
  bool is_matmul = false;
  bool arranged = false;  ///< A schedule has changed its loops.

  ArrayId array() const { return store.target.array; }
  bool reads(ArrayId id) const;
};

/// Each stage comes after those that it reads.
struct Pipeline {
  Routine routine;
  std::vector<Stage> stages;

  const std::string& name_of(const Stage& stage) const {
    return routine.arrays[stage.array()].name;
  }
  bool is_output(const Stage& stage) const {
    return routine.arrays[stage.array()].role == Array::Role::kOutput;
  }
};

enum class Cuts : std::uint8_t {
  kFew,      ///< At outputs, named values, reductions, products and their operands.
  kSharing,  ///< Also wherever work would otherwise be repeated.
};

/// `routine` has an array for each of the formula's inputs, and nothing else yet.
Pipeline make_stages(const Formula& formula, Routine routine, Cuts cuts);

/// A stage that copies an array into a new local one.
Stage copy_stage(Routine& routine, ArrayId from);

}  // namespace atb::compiler
