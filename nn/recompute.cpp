#include "lockstep/nn/recompute.hpp"

#include <set>

#include "lockstep/nn/module.hpp"
#include "nn/blocks.hpp"
#include "nn/name_pattern.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

using Modules = std::vector<ModuleBase::NamedModule>;

std::string some_names(const Modules& modules) {
  constexpr size_t kShown = 8;
  std::string names;
  for (size_t i = 1; i < modules.size() && i <= kShown; ++i) {
    names += (i > 1 ? ", " : "") + modules[i].name;
  }
  return modules.size() > kShown + 1 ? names + ", ..." : names;
}

}  // namespace

Modules outermost_blocks(ModuleBase& model) {
  Modules blocks;
  for (const auto& named : model.named_modules()) {
    if (named.name.empty() || !named.module->is_block() || !named.module->is_callable()) continue;
    const bool is_nested = !blocks.empty() && named.name.starts_with(blocks.back().name + ".");
    if (!is_nested) blocks.push_back(named);
  }
  return blocks;
}

int64_t apply_recompute(ModuleBase& model, const Recompute& recompute) {
  const Modules modules = model.named_modules();
  std::set<ModuleBase*> chosen;
  if (recompute.blocks != 0) {
    const Modules blocks = outermost_blocks(model);
    const auto available = static_cast<int64_t>(blocks.size());
    const int64_t count = recompute.blocks == Recompute::kAllBlocks ? available : recompute.blocks;
    if (available == 0) {
      fail<InputError>(
          "recompute asks for blocks, but the model has none. Put its layers in a "
          "ModuleList or a Sequential, or name modules to recompute");
    }
    if (count < 0 || count > available) {
      fail<InputError>("recompute asks for {} blocks, but the model has {}; give at most that many",
                       count, available);
    }
    for (int64_t i = 0; i < count; ++i) chosen.insert(blocks[i].module);
  }
  for (const std::string& pattern : recompute.modules) {
    bool matched = false;
    for (const auto& [name, module] : modules) {
      if (name.empty() || !module->is_callable() || !matches_pattern(pattern, name)) continue;
      chosen.insert(module);
      matched = true;
    }
    if (!matched) {
      fail<InputError>("recompute: no module that is called is named '{}'. The model has: {}",
                       pattern, some_names(modules));
    }
  }
  for (ModuleBase* module : chosen) module->set_recompute(true);
  return static_cast<int64_t>(chosen.size());
}

}  // namespace lockstep
