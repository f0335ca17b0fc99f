// Writing an operator in C++: the header-only wrapper over atb/plugin.h. A plugin that uses it
// links to nothing of atb's. docs/plugins.md is the guide.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "atb/detail/plugin_structs.h"
#include "atb/error.h"
#include "atb/operation_info.h"
#include "atb/plugin.h"

namespace atb::plugin {

/// An input or output of one call.
class TensorView {
 public:
  explicit TensorView(const AtbTensor& tensor) noexcept : tensor_(&tensor) {}

  /// False for an optional input that is not given.
  bool defined() const noexcept { return tensor_->dtype != ATB_TYPE_ABSENT; }
  DataType dtype() const noexcept { return static_cast<DataType>(tensor_->dtype); }
  std::size_t rank() const noexcept { return static_cast<std::size_t>(tensor_->rank); }
  Dims shape() const { return Dims(std::span(tensor_->shape, rank())); }
  /// In elements. Row-major without gaps, unless Traits::any_strides lists this input.
  Dims strides() const { return Dims(std::span(tensor_->strides, rank())); }
  /// The number of elements.
  std::int64_t size() const noexcept { return tensor_->size; }
  TensorDesc desc() const { return {dtype(), shape()}; }

  /// Null before `compute`, except in an input that decides shapes.
  void* data() const noexcept { return tensor_->data; }
  /// The same; throws unless T is the tensor's type.
  template <class T>
  T* data() const {
    if (kDataTypeOf<std::remove_const_t<T>> != dtype()) {
      throw Error(ErrorCode::kInvalidArgument, "a tensor was read as a type that it does not have");
    }
    return static_cast<T*>(tensor_->data);
  }

 private:
  const AtbTensor* tensor_;
};

/// What `infer` is given.
class Inputs {
 public:
  explicit Inputs(const AtbCall& call) noexcept : call_(&call) {}

  /// One for each that is declared, and more if the last is variadic.
  std::size_t input_count() const noexcept { return call_->input_count; }
  TensorView input(std::size_t i) const { return at(call_->inputs, call_->input_count, i); }

  /// The C struct behind this.
  const AtbCall& raw() const noexcept { return *call_; }

 protected:
  static TensorView at(const AtbTensor* const* tensors, std::size_t count, std::size_t i) {
    if (i >= count) throw Error(ErrorCode::kOutOfRange, "there is no tensor " + std::to_string(i));
    return TensorView(*tensors[i]);
  }

 private:
  const AtbCall* call_;
};

/// What `workspace_bytes` is given.
class Setup : public Inputs {
 public:
  using Inputs::Inputs;

  TensorView output(std::size_t i) const { return at(raw().outputs, raw().output_count, i); }
  /// The most tasks that run at once.
  int threads() const noexcept { return raw().threads; }

  /// Plans a call of another operator on contiguous tensors, and gives the types and shapes of its
  /// outputs. Calls are numbered from 0 in the order they are prepared, for Call::run. Only an
  /// input that decides shapes needs its `data`.
  std::vector<TensorDesc> prepare(const std::string& type, const Params& params,
                                  const std::vector<HostTensor>& inputs,
                                  std::size_t output_count = 1) const {
    detail::Structs structs;
    std::vector<const AtbTensor*> given;
    given.reserve(inputs.size());
    for (const HostTensor& input : inputs) given.push_back(structs.tensor(input));
    std::vector<AtbTensor*> results(output_count);
    for (AtbTensor*& result : results) result = structs.tensor({});
    const Node node{.type = type, .params = params};
    detail::check(raw().host->prepare(&raw(), structs.nodes({&node, 1}), given.data(), given.size(),
                                      results.data(), results.size()));
    std::vector<TensorDesc> descs;
    descs.reserve(output_count);
    for (const AtbTensor* result : results) descs.push_back(TensorView(*result).desc());
    return descs;
  }
};

/// What `compute` is given. Nothing here allocates.
class Call : public Inputs {
 public:
  using Inputs::Inputs;

  TensorView output(std::size_t i) const { return at(raw().outputs, raw().output_count, i); }
  /// The most tasks that run at once.
  int threads() const noexcept { return raw().threads; }

  /// As many bytes as `workspace_bytes` asked for: uninitialised, and aligned to 64.
  template <class T = std::byte>
  T* workspace() const noexcept {
    return static_cast<T*>(raw().workspace);
  }

  /// Cuts [0, count) at the multiples of `grain`, whatever the number of threads, and calls
  /// f(begin, end) or f(begin, end, thread) on each piece, on the host's threads. No two calls at
  /// once have the same `thread`, which is below threads().
  template <class F>
  void parallel_for(std::int64_t count, std::int64_t grain, const F& f) const {
    const F* address = &f;
    const AtbTask task = [](const AtbCall* call, void* data, std::int64_t begin, std::int64_t end,
                            [[maybe_unused]] std::int32_t thread) {
      return detail::guarded(call, [&] {
        const F& function = **static_cast<const F**>(data);
        if constexpr (std::is_invocable_v<F, std::int64_t, std::int64_t, int>) {
          function(begin, end, thread);
        } else {
          function(begin, end);
        }
      });
    };
    detail::check(
        raw().host->parallel_for(&raw(), count, grain, task, static_cast<void*>(&address)));
  }

  /// Makes a call that Setup::prepare planned, on tensors at these addresses. Not within a task.
  void run(std::size_t number, std::span<const void* const> inputs,
           std::span<void* const> outputs) const {
    detail::check(raw().host->run(&raw(), number, inputs.data(), inputs.size(), outputs.data(),
                                  outputs.size()));
  }
  void run(std::size_t number, std::initializer_list<const void*> inputs,
           std::initializer_list<void*> outputs) const {
    run(number, std::span(inputs.begin(), inputs.size()),
        std::span(outputs.begin(), outputs.size()));
  }
};

/// The base of an operator in a plugin library. A class for ATB_PLUGIN also has
///
///   static atb::OperationInfo declare();
///
/// and a constructor that takes `const atb::Params&`, or nothing. To fail, throw an atb::Error or
/// any std::exception. Several threads may call one instance at once.
class Operator {
 public:
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;
  virtual ~Operator() = default;

  /// Checks the inputs' shapes, and gives the outputs'. By default they are as the definition in
  /// the traits gives them, or else like input 0.
  virtual std::vector<TensorDesc> infer(const Inputs& inputs) const {
    std::vector<TensorDesc> descs(inputs.raw().output_count);
    for (std::size_t i = 0; i < descs.size(); ++i) {
      descs[i] = TensorView(*inputs.raw().outputs[i]).desc();
    }
    return descs;
  }

  /// Called once for each plan.
  virtual std::size_t workspace_bytes(const Setup& /*setup*/) const { return 0; }

  /// Computes every element of every output. If they are all empty it is called only for an effect.
  /// An operator with a definition in its traits need not override this.
  virtual void compute(const Call& /*call*/) const {}

  const Traits& traits() const noexcept { return traits_; }

 protected:
  explicit Operator(Traits traits = {}) : traits_(std::move(traits)) {}

 private:
  Traits traits_;
};

namespace detail {

inline const Operator& instance(const AtbCall* call) {
  return *static_cast<const Operator*>(call->state);
}

/// An operator whose state is an Operator*, all but for `create` and `destroy`.
inline AtbOperator describe(Structs& structs, const OperationInfo& info) {
  AtbOperator op = structs.declaration(info);
  op.execute = [](const AtbCall* call) {
    return guarded(call, [&] { instance(call).compute(Call(*call)); });
  };
  op.infer = [](const AtbCall* call) {
    return guarded(call, [&] {
      const std::vector<TensorDesc> descs = instance(call).infer(Inputs(*call));
      if (descs.size() != call->output_count) {
        throw Error(ErrorCode::kInvalidArgument, "infer gave " + std::to_string(descs.size()) +
                                                     " outputs, but the operator declares " +
                                                     std::to_string(call->output_count));
      }
      for (std::size_t i = 0; i < descs.size(); ++i) set_desc(*call->outputs[i], descs[i]);
    });
  };
  op.setup = [](const AtbCall* call, std::size_t* bytes) {
    return guarded(call, [&] { *bytes = instance(call).workspace_bytes(Setup(*call)); });
  };
  return op;
}

inline void announce(const AtbCall* call, const Operator& op) {
  Structs structs;
  const AtbTraits traits = structs.traits(op.traits());
  check(call->host->set_traits(call, &traits));
}

template <class T>
AtbOperator describe_class(Structs& structs) {
  AtbOperator op = describe(structs, T::declare());
  if (std::is_same_v<decltype(&T::compute), decltype(&Operator::compute)>) op.execute = nullptr;
  op.create = [](const AtbCall* call, void** state) {
    return guarded(call, [&] {
      std::unique_ptr<Operator> made;
      if constexpr (std::is_constructible_v<T, const Params&>) {
        Params params;
        for (const AtbParam* param : std::span(call->params, call->param_count)) {
          params.emplace(param->name, value_of(*param));
        }
        made = std::make_unique<T>(params);
      } else {
        made = std::make_unique<T>();
      }
      announce(call, *made);
      *state = made.release();
    });
  };
  op.destroy = [](void* state) { delete static_cast<Operator*>(state); };
  return op;
}

/// What atb_plugin() returns, and the memory behind it.
template <class... Operators>
struct Library {
  Library() {
    try {
      operators = {describe_class<Operators>(structs)...};
    } catch (const std::exception& error) {
      plugin.error = structs.text(error.what());
    } catch (...) {
      plugin.error = "declare() threw something other than a std::exception";
    }
    plugin.operators = operators.data();
    plugin.operator_count = operators.size();
  }

  Structs structs;
  std::vector<AtbOperator> operators;
  AtbPlugin plugin{sizeof(AtbPlugin), ATB_PLUGIN_ABI_VERSION, nullptr, 0, nullptr};
};

}  // namespace detail
}  // namespace atb::plugin

/// Exports these classes, each derived from atb::plugin::Operator. Use it once in a library.
#define ATB_PLUGIN(...)                                                \
  extern "C" const AtbPlugin* atb_plugin() {                           \
    static const ::atb::plugin::detail::Library<__VA_ARGS__> kLibrary; \
    return &kLibrary.plugin;                                           \
  }
