#include <optional>

#include "runtime/builder_state.h"

namespace atb::runtime {

void for_each_dependence(
    const Builder::State& state,
    const std::function<void(std::size_t step, std::size_t earlier, const Storage* storage)>& f) {
  struct Users {
    std::optional<std::size_t> writer;
    std::vector<std::size_t> readers;  // Since then.
  };
  std::vector<Users> all(state.storages.size());
  std::optional<std::size_t> last_effect;
  for (std::size_t index = 0; index < state.steps.size(); ++index) {
    const PlannedStep& planned = state.steps[index];
    for (const auto* values : {&planned.step.reads, &planned.step.writes}) {
      for (const Value& value : *values) {
        if (!value.present() || value.size() == 0) continue;
        const auto id = static_cast<std::size_t>(value.storage);
        if (state.storages[id].is_constant()) continue;
        Users& users = all[id];
        if (users.writer && users.writer != index) f(index, *users.writer, &state.storages[id]);
        if (values == &planned.step.reads) {
          users.readers.push_back(index);
          continue;
        }
        for (const std::size_t reader : users.readers) {
          if (reader != index) f(index, reader, nullptr);
        }
        users = {index, {}};
      }
    }
    if (!planned.sequencing.has_effect) continue;
    if (last_effect) f(index, *last_effect, nullptr);
    last_effect = index;
  }
}

}  // namespace atb::runtime
