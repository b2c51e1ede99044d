#include "zero/agreement.hpp"

#include <sys/utsname.h>

#include <cstdlib>

#include "autograd/ops/quantized.hpp"
#include "dist/wire.hpp"
#include "lockstep/zero/environment.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"
#include "runtime/philox.hpp"
#include "zero/storage/optimizer_state.hpp"

namespace lockstep::zero {
namespace {

struct Fact {
  const char* what;
  std::string value;
  const char* remedy = "make the engine alike on all ranks";
  bool may_be_mixed = false;
  bool is_per_architecture = false;
};

/// Such as x86_64 or aarch64, which no one build can serve both.
std::string architecture() {
  utsname system{};
  return uname(&system) == 0 ? system.machine : "";
}

std::vector<Fact> facts_of(const ModuleBase& module, const Recipe& recipe, const Layout& layout,
                           uint64_t random_key) {
  uint64_t model = 0;
  for (const auto& [name, tensor] : module.named_parameters()) {
    model = mix(model, std::hash<std::string>()(name + to_string(tensor.shape())));
    model = mix(model, tensor.requires_grad());
    if (const QuantizedMatrix* matrix = quantized_of(tensor))
      model = mix(model, matrix->blocks.numel());
  }
  const ComputeEnvironment environment = environment_of(layout.device);
  const bool is_cpu = layout.device == Device::cpu;
  return {
      {"model", fmt::format("{:x}", model)},
      {"seed, or in the random numbers drawn so far", fmt::format("{:x}", random_key)},
      {"batch sizes",
       fmt::format("{}, {}, {}", recipe.global_batch, recipe.micro_batch, recipe.presum)},
      {"precision", fmt::format("{}, {}, {}", recipe.precision, recipe.reduce_dtype,
                                name_of(recipe.optimizer_state))},
      {"clipping", fmt::format("{}", recipe.clip)},
      {"stage and device", fmt::format("{}, {}", layout.stage, layout.device)},
      {"shard_group, presum_ranks or static_graph",
       fmt::format("{}, {}, {}", layout.shard_group, layout.presum_ranks, layout.static_graph)},
      {"arithmetic version", std::to_string(environment.arithmetic),
       "install one version of Lockstep on all hosts", true},
      {"build", environment.build, "install one build of Lockstep on all hosts", true, is_cpu},
      {"instruction set", is_cpu ? "" : environment.instruction_set, "use GPUs of one kind", true},
      {"libraries", is_cpu ? "" : environment.libraries, "install the same versions on all hosts",
       true}};
}

bool allows_mixed_ranks() {
  const char* value = std::getenv("LOCKSTEP_MIXED_RANKS");
  return value != nullptr && value == std::string_view("1");
}

}  // namespace

void require_same_on_all_ranks(dist::World& world, const ModuleBase& module, const Recipe& recipe,
                               const Layout& layout, uint64_t random_key) {
  const std::vector<Fact> facts = facts_of(module, recipe, layout, random_key);
  dist::Writer mine;
  mine.put(allows_mixed_ranks());
  mine.put(architecture());
  for (const Fact& fact : facts) mine.put(fact.value);
  const std::vector<std::string> all = world.all_gather("making an engine", mine.bytes());

  std::vector<dist::Reader> readers(all.begin(), all.end());
  bool is_mixing_allowed = false;
  for (dist::Reader& reader : readers) is_mixing_allowed |= reader.get<bool>();
  std::vector<std::string> architectures;
  for (dist::Reader& reader : readers) architectures.push_back(reader.get<std::string>());
  for (const Fact& fact : facts) {
    const auto expected = readers[0].get<std::string>();
    std::string difference;
    for (int rank = 1; rank < world.size(); ++rank) {
      const auto found = readers[rank].get<std::string>();
      if (found == expected || !difference.empty()) continue;
      if (fact.is_per_architecture && architectures[rank] != architectures[0]) continue;
      difference = fmt::format("ranks 0 and {} differ in their {} ({} against {})", rank, fact.what,
                               expected, found);
    }
    if (difference.empty()) continue;
    if (!fact.may_be_mixed) fail<InputError>("{}; {}", difference, fact.remedy);
    difference += ", so the bits may depend on the layout";
    if (!is_mixing_allowed) {
      fail<InputError>("{}; {}, or accept that with LOCKSTEP_MIXED_RANKS=1", difference,
                       fact.remedy);
    }
    if (world.rank() == 0) print_message("warning: {}\n", difference);
  }
}

}  // namespace lockstep::zero
