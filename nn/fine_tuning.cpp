#include "lockstep/nn/fine_tuning.hpp"

#include <algorithm>
#include <cmath>

#include "autograd/tape/tensor_impl.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/lora.hpp"
#include "nn/module_access.hpp"
#include "nn/name_pattern.hpp"
#include "nn/option_checks.hpp"

namespace lockstep {
namespace {

constexpr const char* kDownName = "lora_A";
constexpr const char* kUpName = "lora_B";

bool matches_end(const std::string& pattern, const std::string& name) {
  return matches_pattern(pattern, name) || matches_pattern("*." + pattern, name);
}

bool matches_part(const std::string& pattern, const std::string& name) {
  return matches_end(pattern, name) || matches_end(pattern + ".*", name);
}

template <class Named>
std::vector<Named> matching(std::vector<Named> all, const std::vector<std::string>& patterns,
                            bool (*matches)(const std::string&, const std::string&),
                            const char* kind) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(all, [&](const Named& each) { return matches(pattern, each.name); }))
      continue;
    if (all.empty())
      fail<InputError>("'{}' matches nothing, since the model has no {}.", pattern, kind);
    fail<InputError>("'{}' matches no {}. Their names run from '{}' to '{}'.", pattern, kind,
                     all.front().name, all.back().name);
  }
  std::erase_if(all, [&](const Named& each) {
    return std::ranges::none_of(
        patterns, [&](const std::string& pattern) { return matches(pattern, each.name); });
  });
  return all;
}

void require_no_engine(const ModuleBase& model, const char* function) {
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (parameter.impl()->sink == nullptr) continue;
    fail("{}: an engine holds '{}'; call it before making the engine, or after its end", function,
         name);
  }
}

Linear& add_factor(Linear& layer, const char* name, int64_t inputs, int64_t outputs) {
  const auto factor = std::make_shared<Linear>(inputs, outputs, LinearOptions{.bias = false});
  factor->train(layer.is_training());
  ModuleAccess::add_child(layer, name, factor);
  return *factor;
}

}  // namespace

void freeze(ModuleBase& model, const std::vector<std::string>& patterns) {
  for (const NamedTensor& named :
       matching(model.named_parameters(), patterns, matches_part, "parameter")) {
    named.tensor.requires_grad_(false);
  }
}

Tensor LoraAdapter::add_to(const Tensor& result, const Tensor& x) const {
  return up(down(dropout(x, options.dropout, down.is_training())) * scale(), result);
}

std::vector<NamedLinear> linears_of(ModuleBase& model) {
  std::vector<NamedLinear> all;
  for (const auto& [name, module] : model.named_modules()) {
    auto* layer = dynamic_cast<Linear*>(module);
    if (layer == nullptr) continue;
    const LoraAdapter* last = all.empty() ? nullptr : all.back().layer->adapter.get();
    if (last == nullptr || (layer != &last->down && layer != &last->up))
      all.push_back({name, layer});
  }
  return all;
}

void apply_lora(ModuleBase& model, const LoraOptions& options) {
  check_sizes("LoRA", {{"rank", options.rank}, {"count of targets", std::ssize(options.targets)}});
  check_dropout("LoRA", options.dropout);
  if (!std::isfinite(options.alpha)) fail("LoRA's alpha is {}; make it finite", options.alpha);
  require_no_engine(model, "apply_lora");
  const std::vector<NamedLinear> all = linears_of(model);
  for (const auto& [name, layer] : all) {
    if (layer->adapter)
      fail("apply_lora: '{}' has an adapter already; merge_lora() it first", name);
  }
  const auto targets = matching(all, options.targets, matches_end, "Linear");
  const auto whole = matching(model.named_parameters(), options.train, matches_part, "parameter");
  model.requires_grad_(false);
  for (const NamedTensor& named : whole) named.tensor.requires_grad_();
  for (const auto& [name, layer] : targets) {
    if (!layer->weight.requires_grad()) add_adapter(*layer, options);
  }
}

void add_adapter(Linear& layer, const LoraOptions& options) {
  Linear& down = add_factor(layer, kDownName, layer.weight.size(1), options.rank);
  Linear& up = add_factor(layer, kUpName, options.rank, layer.weight.size(0));
  initialize(up.weight, Init::constant(0));
  layer.adapter = std::make_shared<LoraAdapter>(LoraAdapter{down, up, options});
}

Init merged_weight(const Linear& layer) {
  Init base = present_values(layer.weight);
  if (!layer.adapter) return base;
  const LoraAdapter& adapter = *layer.adapter;
  return with_low_rank_change(std::move(base), adapter.down.weight.to_vector<float>(),
                              adapter.up.weight.to_vector<float>(), adapter.options.rank,
                              layer.weight.size(1), static_cast<float>(adapter.scale()));
}

// On the host and by ranges, so that a merged model still loads shard by shard.
Init with_low_rank_change(Init base, std::vector<float> down, std::vector<float> up, int64_t rank,
                          int64_t columns, float scale) {
  return Init([base = std::move(base), down = std::move(down), up = std::move(up), inputs = columns,
               rank, scale](float* values, int64_t first, int64_t count, uint64_t key) {
    base.fill()(values, first, count, key);
    std::vector<float> change(inputs);
    for (int64_t row = first / std::max<int64_t>(inputs, 1);
         count > 0 && row * inputs < first + count; ++row) {
      std::ranges::fill(change, 0.0F);
      for (int64_t r = 0; r < rank; ++r) {
        const float factor = up[row * rank + r];
        for (int64_t i = 0; i < inputs; ++i) change[i] += factor * down[r * inputs + i];
      }
      const int64_t end = std::min(first + count, (row + 1) * inputs);
      for (int64_t i = std::max(first, row * inputs); i < end; ++i) {
        values[i - first] += scale * change[i - row * inputs];
      }
    }
  });
}

void merge_lora(ModuleBase& model) {
  require_no_engine(model, "merge_lora");
  for (const auto& [name, layer] : linears_of(model)) {
    if (!layer->adapter) continue;
    initialize(layer->weight, merged_weight(*layer));
    layer->adapter.reset();
    for (const char* factor : {kDownName, kUpName}) ModuleAccess::remove_child(*layer, factor);
  }
}

}  // namespace lockstep
