// A storage moves whole, so every view of it works on the copy as it is. Between two devices it
// goes by way of the cpu.
#include <bit>
#include <map>
#include <utility>

#include "core/fail.h"
#include "runtime/builder_state.h"
#include "runtime/device_constants.h"

namespace atb::runtime {
namespace {

using core::Direction;
using core::kHost;

std::uint32_t only(std::size_t back_end) { return 1U << back_end; }

class Inserter {
 public:
  explicit Inserter(Builder::State& state) : state_(state), current_(state.storages.size()) {
    for (std::size_t i = 0; i < current_.size(); ++i) {
      if (state.storages[i].is_filled) current_[i] = only(state.storages[i].back_end);
    }
  }

  void run() {
    std::map<std::int32_t, Value> written_in_pack;
    for (PlannedStep& planned : std::exchange(state_.steps, {})) {
      user_ = &planned;
      for (Value& value : planned.step.reads) value = on(value, planned.back_end);
      for (Value& value : planned.step.writes) {
        if (value.size() == 0 || !value.present()) {
          value = on(value, planned.back_end);
          continue;
        }
        Storage& storage = state_.storage_of(value);
        std::uint32_t& current = current_[static_cast<std::size_t>(value.storage)];
        if (!storage.is_temporary()) {
          written_in_pack.try_emplace(value.storage, value);
        } else if (current == 0) {
          storage.back_end = planned.back_end;
        }
        // It may write only a part, so the rest must be there first.
        value = on(value, planned.back_end);
        current = only(planned.back_end);
      }
      state_.steps.push_back(std::move(planned));
    }
    const PlannedStep end{.step = {}, .origin = state_.origin};
    user_ = &end;
    for (const auto& [storage, value] : written_in_pack) on(value, state_.home());
  }

 private:
  /// The value as that back end sees it, after any transfer that brings it up to date there.
  Value on(const Value& value, std::size_t back_end) {
    if (!value.present()) return value;
    // An empty tensor's address may be anything, and a driver wants its own or null.
    if (value.size() == 0) return back_end == kHost ? value : state_.place(value, {}, back_end);
    std::uint32_t& current = current_[static_cast<std::size_t>(value.storage)];
    const bool is_stale = current != 0 && (current & only(back_end)) == 0;
    if (is_stale && !state_.storage_of(value).is_constant()) {
      if ((current & only(kHost)) == 0) {
        add_transfer(value, static_cast<std::size_t>(std::countr_zero(current)), kHost);
      }
      if (back_end != kHost) add_transfer(value, kHost, back_end);
      current |= only(kHost) | only(back_end);
    }
    return view_on(value, back_end);
  }

  Value view_on(Value value, std::size_t back_end) {
    const Storage storage = state_.storage_of(value);
    if (storage.back_end == back_end) return value;
    const auto [found, fresh] = copies_.try_emplace({value.storage, back_end});
    if (fresh) {
      Address address{.base = Address::Base::kWorkspace};
      if (storage.is_constant()) address = {.fixed = device_constant(state_, value, back_end)};
      found->second = static_cast<std::int32_t>(state_.storages.size());
      state_.storages.push_back({address, {0, storage.bytes()}, back_end});
    }
    value.storage = found->second;
    value.offset_bytes -= storage.range.first;
    return value;
  }

  void add_transfer(const Value& part, std::size_t from, std::size_t to) {
    const Storage storage = state_.storage_of(part);
    Value whole = part;
    if (!fills(part, storage)) {
      whole = value_of(TensorDesc{DataType::kU8, {storage.bytes()}}, part.name);
      whole.storage = part.storage;
      whole.offset_bytes = storage.range.first;
    }
    const bool uploads = from == kHost;
    const Direction direction = uploads ? Direction::kToDevice : Direction::kToHost;
    const std::size_t device = uploads ? to : from;
    Step step{.kernel = transfer_kernel(state_.lane(device).device(), direction),
              .detail = core::cat(": moves ", core::quote(part.name)),
              .reads = {view_on(whole, from)},
              .writes = {view_on(whole, to)},
              .run =
                  [bytes = static_cast<std::size_t>(storage.bytes()), direction](const Call& call) {
                    call.lane().stream->copy(call.write(), call.read(0), bytes, direction);
                  },
              .on_device = true,
              .bytes = static_cast<double>(storage.bytes())};
    state_.steps.push_back({.step = std::move(step),
                            .origin = {user_->origin.covers, user_->origin.where},
                            .back_end = device,
                            .sequencing = {.start = user_->sequencing.start},
                            .transfer = direction});
  }

  Builder::State& state_;
  /// For each of the first storages, a bit for each back end that has its latest contents.
  std::vector<std::uint32_t> current_;
  std::map<std::pair<std::int32_t, std::size_t>, std::int32_t> copies_;
  const PlannedStep* user_ = nullptr;
};

}  // namespace

std::string transfer_kernel(Device device, Direction direction) {
  return core::cat(direction == Direction::kToDevice ? "upload_" : "download_",
                   device.type == DeviceType::kCuda ? "cuda" : "opencl");
}

void insert_transfers(Builder::State& state) { Inserter(state).run(); }

}  // namespace atb::runtime
