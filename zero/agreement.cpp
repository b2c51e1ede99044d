#include "zero/agreement.hpp"

#include "dist/wire.hpp"
#include "runtime/fail.hpp"
#include "runtime/philox.hpp"

namespace lockstep::zero {

void require_same_on_all_ranks(dist::World& world, const ModuleBase& module, const Recipe& recipe,
                               const Layout& layout, uint64_t random_key) {
  uint64_t model = 0;
  for (const auto& [name, tensor] : module.named_parameters()) {
    model = mix(model, std::hash<std::string>()(name + to_string(tensor.shape())));
    model = mix(model, tensor.requires_grad());
  }
  const std::vector<std::pair<const char*, std::string>> facts = {
      {"model", fmt::format("{:x}", model)},
      {"seed, or in the random numbers drawn so far", fmt::format("{:x}", random_key)},
      {"batch sizes",
       fmt::format("{}, {}, {}", recipe.global_batch, recipe.micro_batch, recipe.presum)},
      {"precision", fmt::format("{}, {}", recipe.precision, recipe.reduce_dtype)},
      {"clipping", fmt::format("{}", recipe.clip)},
      {"stage and device", fmt::format("{}, {}", layout.stage, layout.device)}};
  dist::Writer mine;
  for (const auto& [what, value] : facts) mine.put(value);
  const std::vector<std::string> all = world.all_gather("making an engine", mine.bytes());
  for (int rank = 1; rank < world.size(); ++rank) {
    dist::Reader first(all[0]);
    dist::Reader other(all[rank]);
    for (const auto& [what, value] : facts) {
      const auto expected = first.get<std::string>();
      const auto found = other.get<std::string>();
      if (expected == found) continue;
      fail<InputError>(
          "ranks 0 and {} differ in their {} ({} against {}); make the engine alike on all ranks",
          rank, what, expected, found);
    }
  }
}

}  // namespace lockstep::zero
