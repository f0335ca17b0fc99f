#include "tests/compiler/random_program.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "tests/compiler/samples.h"

namespace atb::test {
namespace {

using dsl::Value;

/// Which of three sizes each axis has, or kOne.
using Labels = std::vector<int>;
constexpr int kOne = 3;
constexpr std::int64_t kLongest = 13;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}
  int below(std::size_t count) { return static_cast<int>(random_() % count); }
  template <class List>
  auto among(const List& list) {
    return list[below(list.size())];
  }

 private:
  std::mt19937_64 random_;
};

struct Known {
  Value value;
  Labels labels;
  Doubles data;
  double bound;  ///< On its magnitude, whatever the sizes are.
};

std::optional<Labels> broadcast(Labels a, Labels b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (std::size_t i = 0; i < b.size(); ++i) {
    int& label = a[a.size() - b.size() + i];
    if (label == kOne) label = b[i];
    if (b[i] != kOne && b[i] != label) return std::nullopt;
  }
  return a;
}

class Writer {
 public:
  Writer(std::uint64_t seed, std::uint64_t call) : dice_(seed), seed_(seed + call) {
    Dice of_call(seed * 31 + call);
    for (int label = 0; label < kOne; ++label) {
      const bool fixed = dice_.below(3) == 0;
      sizes_.at(label) = fixed ? 2 + dice_.below(kLongest - 1) : 1 + of_call.below(kLongest);
      names_.at(label) = fixed ? std::to_string(sizes_.at(label)) : std::string(1, "abc"[label]);
    }
    type_ = dice_.below(5) == 0 ? DataType::kI32 : DataType::kF32;
  }

  void write(RandomProgram& program) {
    program_ = &program;
    Labels labels(1 + dice_.below(3));
    for (int& label : labels) label = dice_.below(kOne + 1);
    known_.push_back(input(labels));
    for (int step = 2 + dice_.below(6); step > 0; --step) {
      Known next = grow();
      if (next.bound > 100) {
        next = {dsl::call("clip", {next.value, -7, 9}), next.labels, next.data, 9};
        for (double& x : next.data) x = std::clamp(x, -7.0, 9.0);
      }
      if (dice_.below(3) == 0) next.value = next.value.named("v" + std::to_string(step));
      known_.push_back(std::move(next));
    }
    std::vector<Value> outputs;
    for (int count = 1 + dice_.below(4) / 3; count > 0; --count) {
      Known output = count == 1 ? known_.back() : dice_.among(known_);
      // Adding 0 turns −0 into 0, whose sign may follow the order of a sum.
      outputs.push_back((output.value + 0).named("y" + std::to_string(count)));
      for (double& x : output.data) x += 0;
      program.expected.push_back(from_doubles(type_, dims(output.labels), output.data));
    }
    program.formula = dsl::define("random", arguments_, outputs);
  }

 private:
  Dims dims(const Labels& labels) const {
    Dims shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  /// Where each element of the shape `to` lies in a value that broadcasts to it.
  Integers offsets(const Labels& from, const Labels& to) const {
    Dims strides = dims(to);
    std::int64_t stride = 1;
    for (std::size_t back = 1; back <= to.size(); ++back) {
      const int label = back <= from.size() ? from[from.size() - back] : kOne;
      strides[to.size() - back] = label == kOne ? 0 : stride;
      stride *= sizes_.at(label);
    }
    return element_offsets(dims(to), strides);
  }

  Known input(const Labels& labels) {
    std::string signature = std::string(to_string(type_)) + "[";
    for (const int label : labels)
      signature += (signature.back() == '[' ? "" : ", ") + names_.at(label);
    program_->signatures.push_back(signature + "]");
    program_->inputs.push_back(small_integers(dims(labels), ++seed_, type_));
    arguments_.push_back(dsl::input("x" + std::to_string(arguments_.size())));
    return {arguments_.back(), labels, to_doubles(program_->inputs.back()), 3};
  }

  Known grow() {
    const Known a = dice_.below(4) == 0 ? dice_.among(known_) : known_.back();
    const int choice = dice_.below(10);
    if (choice < 3 && !a.labels.empty()) return reduce(a);
    if (choice < 5 && !a.labels.empty()) return multiply(a);
    Known b = dice_.among(known_);
    if (dice_.below(3) == 0 || !broadcast(a.labels, b.labels)) {
      Labels labels(a.labels.begin() + dice_.below(a.labels.size() + 1), a.labels.end());
      for (int& label : labels)
        label = dice_.below(4) == 0 ? kOne : label == kOne ? dice_.below(kOne) : label;
      b = input(labels);
    }
    return combine(a, b);
  }

  Known combine(const Known& a, const Known& b) {
    const int op = dice_.below(6);
    const Value& x = a.value;
    const Value& y = b.value;
    const std::array values{
        x + y, x - 2 * y, x * y, maximum(x, y), select(x < y, abs(x), y), broadcast(x, y)};
    Known result{
        values.at(op), broadcast(a.labels, b.labels).value(), {}, (a.bound + 2) * (b.bound + 2)};
    const Integers in_a = offsets(a.labels, result.labels);
    const Integers in_b = offsets(b.labels, result.labels);
    for (std::size_t i = 0; i < in_a.size(); ++i) {
      const double p = a.data[in_a[i]];
      const double q = b.data[in_b[i]];
      result.data.push_back(
          std::array{p + q, p - 2 * q, p * q, std::max(p, q), p < q ? std::abs(p) : q, p}.at(op));
    }
    return result;
  }

  Known reduce(const Known& a) {
    const int op = dice_.below(type_ == DataType::kF32 ? 4 : 3);
    const bool keep = dice_.below(3) != 0;
    const auto rank = std::ssize(a.labels);
    const int mask = dice_.below(2) == 0 ? 1 << (rank - 1) : 1 + dice_.below((1 << rank) - 1);
    std::vector<std::int64_t> axes;
    Labels kept = a.labels;
    Labels dropped;
    for (int axis = 0; axis < rank; ++axis) {
      if ((mask >> axis & 1) == 0) {
        dropped.push_back(a.labels[axis]);
      } else {
        axes.push_back(dice_.below(2) == 0 ? axis : axis - rank);
        kept[axis] = kOne;
      }
    }
    const std::array functions{dsl::sum, dsl::max, dsl::min, dsl::mean};
    Known result{functions.at(op)(a.value, axes, keep), keep ? kept : dropped,
                 Doubles(count_of(dims(kept)), std::array{0.0, -1e9, 1e9, 0.0}.at(op)),
                 op == 0 ? a.bound * std::pow(kLongest, axes.size()) : a.bound};
    const Integers to = offsets(kept, a.labels);
    for (std::size_t i = 0; i < to.size(); ++i) {
      double& into = result.data[to[i]];
      into = op == 1   ? std::max(into, a.data[i])
             : op == 2 ? std::min(into, a.data[i])
                       : into + a.data[i];
    }
    if (op != 3) return result;
    const std::size_t count = a.data.size() / result.data.size();
    result.value = dsl::call("floor", {result.value});
    for (double& x : result.data) x = std::floor(static_cast<float>(x) / static_cast<float>(count));
    return result;
  }

  Known multiply(const Known& a) {
    const int depth = a.labels.back();
    const int cols = dice_.below(kOne + 1);
    const bool transposed = dice_.below(3) == 0;
    Labels labels = transposed ? Labels{cols, depth} : Labels{depth, cols};
    const bool batched = a.labels.size() == 3 && dice_.below(2) == 0;
    if (batched) labels.insert(labels.begin(), a.labels[0]);
    Known b = input(labels);
    if (dice_.below(3) == 0) b = combine(b, b);
    Known result{matmul(a.value, b.value, transposed), a.labels, {}, a.bound * b.bound * kLongest};
    result.labels.back() = cols;
    const std::int64_t k = sizes_.at(depth);
    const std::int64_t n = sizes_.at(cols);
    for (std::int64_t row = 0; row < std::ssize(a.data) / k; ++row) {
      const std::int64_t matrix = batched ? row / sizes_.at(a.labels[1]) * k * n : 0;
      for (std::int64_t j = 0; j < n; ++j) {
        double& total = result.data.emplace_back(0);
        for (std::int64_t i = 0; i < k; ++i) {
          total += a.data[row * k + i] * b.data[matrix + (transposed ? j * k + i : i * n + j)];
        }
      }
    }
    return result;
  }

  Dice dice_;
  std::uint64_t seed_;
  std::array<std::int64_t, kOne + 1> sizes_{1, 1, 1, 1};
  std::array<std::string, kOne + 1> names_{"", "", "", "1"};
  DataType type_;
  RandomProgram* program_ = nullptr;
  std::vector<Value> arguments_;
  std::vector<Known> known_;
};

/// Makes one change that the seed picks, and says which kind it is.
std::string change(const dsl::Schedule& schedule, std::size_t inputs, std::uint64_t seed) {
  Dice dice(seed);
  const std::vector<std::string> stages = schedule.stages();
  const int position = dice.below(stages.size());
  const dsl::Stage stage = schedule[stages[position]];
  const std::vector<std::string> loops = stage.loops();
  if (loops.empty()) return "";
  const int at = dice.below(loops.size());
  const std::string& loop = loops[at];
  const std::string other = dice.among(loops);
  const std::string fresh = "l" + std::to_string(seed % 100000);
  const std::string earlier = stages[std::max(position - 1 - dice.below(4) / 3, 0)];
  const int factor = 1 + dice.below(6);
  const std::string source =
      dice.below(3) == 0 ? earlier : "x" + std::to_string(dice.below(inputs));
  const std::map<std::string, std::function<void()>> kinds{
      {"split", [&] { stage.split(loop, factor, fresh, loop); }},
      {"tile", [&] { stage.tile(loop, other, factor, 1 + dice.below(5)); }},
      {"reorder", [&] { stage.reorder({loops.back(), other, loops.size() > 2 ? loop : other}); }},
      {"swap", [&] { stage.reorder({loop, other}); }},
      {"fuse", [&] { stage.fuse(loop, loops[(at + 1) % loops.size()], fresh); }},
      {"vectorize",
       [&] { stage.vectorize(loops[loops.size() - 1 - dice.below(loops.size()) % 2]); }},
      {"unroll", [&] { stage.unroll(loops.back()); }},
      {"parallelize", [&] { stage.parallelize(loop); }},
      {"compute_at", [&] { schedule[earlier].compute_at(stages[position], loop); }},
      {"stage", [&] { stage.stage(source, loop); }},
      {"double_buffer", [&] { stage.stage(source, loop, true); }},
  };
  const auto kind = std::next(kinds.begin(), dice.below(kinds.size()));
  kind->second();
  return kind->first;
}

}  // namespace

RandomProgram::RandomProgram(std::uint64_t seed, std::uint64_t call) {
  Writer(seed, call).write(*this);
}

std::shared_ptr<dsl::Kernel> schedule_randomly(const RandomProgram& program, std::uint64_t seed,
                                               std::map<std::string, int>& counts) {
  std::mt19937_64 random(seed);
  std::vector<std::uint64_t> kept;
  std::shared_ptr<dsl::Kernel> kernel = program.formula->schedule(program.signatures).build();
  for (int tries = 0; tries < 24; ++tries) {
    // Some faults show only in the whole, and a schedule has no undo.
    const dsl::Schedule schedule = program.formula->schedule(program.signatures);
    for (const std::uint64_t each : kept) change(schedule, program.inputs.size(), each);
    const std::uint64_t next = random();
    try {
      const std::string kind = change(schedule, program.inputs.size(), next);
      kernel = schedule.build();
      kept.push_back(next);
      ++counts[kind];
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kInternal) throw;
    }
  }
  return kernel;
}

}  // namespace atb::test
