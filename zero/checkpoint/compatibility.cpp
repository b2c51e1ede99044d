// Whether a checkpoint fits. Only the manifest is read, so all ranks come to the same answer.
#include <set>

#include "autograd/ops/quantized.hpp"
#include "runtime/fail.hpp"
#include "zero/checkpoint/contents.hpp"

namespace lockstep::zero {
namespace {

// Compares the tensors that are expected with those saved under a prefix.
class Comparison {
 public:
  Comparison(const TensorReader& reader, std::initializer_list<std::string> prefixes)
      : reader_(reader) {
    for (const auto& [key, tensor] : reader.manifest().tensors) {
      for (const std::string& prefix : prefixes) {
        if (key.starts_with(prefix)) unclaimed_.insert(key);
      }
    }
  }

  /// Without a `dtype`, any floating type serves.
  void expect(const std::string& key, const Shape& shape, std::optional<DType> dtype = {}) {
    if (unclaimed_.erase(key) == 0) return note(key + " is missing from the checkpoint");
    const SavedTensor& saved = reader_.manifest().tensors.at(key);
    if (saved.shape != shape) {
      note(fmt::format("{} was saved with the shape {}, but has {}", key, saved.shape, shape));
    } else if (dtype ? saved.dtype != *dtype : !is_floating(saved.dtype)) {
      note(fmt::format("{} was saved as {}, but is {}", key, saved.dtype,
                       dtype.value_or(DType::float32)));
    }
  }

  void note(std::string difference) { differences_.push_back(std::move(difference)); }

  void conclude(const char* what) {
    for (const std::string& key : unclaimed_) note(key + " is only in the checkpoint");
    if (differences_.empty()) return;
    constexpr size_t kShown = 8;
    std::string list;
    for (size_t i = 0; i < std::min(kShown, differences_.size()); ++i) {
      list += "\n  " + differences_[i];
    }
    if (differences_.size() > kShown) {
      list += fmt::format("\n  and {} more", differences_.size() - kShown);
    }
    fail<InputError>("{0} is of another {1}:{2}\nMake the {1} as it was when saved.",
                     reader_.folder(), what, list);
  }

 private:
  const TensorReader& reader_;
  std::set<std::string> unclaimed_;
  std::vector<std::string> differences_;
};

const SavedEngine& saved_engine(const TensorReader& reader, const std::string& name) {
  const auto& engines = reader.manifest().engines;
  if (engines.contains(name)) return engines.at(name);
  std::string names;
  for (const auto& [other, engine] : engines) names += fmt::format(" '{}'", other);
  fail<InputError>("{} holds no engine '{}'. Name one that it has:{}.", reader.folder(), name,
                   names);
}

}  // namespace

Settings settings_of(const Recipe& recipe) {
  Settings settings{{"global_batch", std::to_string(recipe.global_batch)},
                    {"micro_batch", std::to_string(recipe.micro_batch)},
                    {"presum", std::to_string(recipe.presum)},
                    {"clip", fmt::format("{}", recipe.clip)},
                    {"precision", to_string(recipe.precision)},
                    {"reduce_dtype", to_string(recipe.reduce_dtype)}};
  if (const auto& scale = recipe.loss_scale) {
    settings["loss_scale"] = fmt::format("from {}, growing every {}, at least {}", scale->initial,
                                         scale->growth_interval, scale->minimum);
    if (scale->hysteresis > 1) {
      settings["hysteresis"] =
          fmt::format("{}{}", scale->hysteresis, scale->consecutive_hysteresis ? " in a row" : "");
    }
  }
  if (!recipe.schedule_counts_skipped) settings["schedule_counts_skipped"] = "false";
  if (recipe.optimizer_state != StateType::fp32)
    settings["optimizer_state"] = name_of(recipe.optimizer_state);
  return settings;
}

void require_same_model(const TensorReader& reader, const std::string& name,
                        const std::vector<NamedTensor>& parameters,
                        const std::vector<NamedTensor>& buffers) {
  const SavedEngine& saved = saved_engine(reader, name);
  std::set omitted(saved.omitted.begin(), saved.omitted.end());
  Comparison comparison(reader, {weights_key(name, ""), buffer_key(name, "")});
  for (const auto& [parameter, tensor] : parameters) {
    if (omitted.erase(parameter) > 0) continue;
    if (const QuantizedMatrix* matrix = quantized_of(tensor)) {
      comparison.expect(weights_key(name, parameter), matrix->blocks.shape, DType::uint8);
    } else {
      comparison.expect(weights_key(name, parameter), tensor.shape());
    }
  }
  for (const std::string& parameter : omitted) {
    comparison.note(weights_key(name, parameter) + " was in the model that was saved");
  }
  for (const auto& [buffer, tensor] : buffers) {
    comparison.expect(buffer_key(name, buffer), tensor.shape(), tensor.dtype());
  }
  comparison.conclude("model");
}

void require_same_optimizer(const TensorReader& reader, const std::string& name,
                            const ShardedModel& model, const ShardedOptimizer& optimizer) {
  const SavedEngine& saved = saved_engine(reader, name);
  const std::vector<ParamGroup>& groups = optimizer.groups();
  Comparison comparison(reader, {name + "/optimizer/"});
  if (saved.rates.size() != groups.size()) {
    comparison.note(
        fmt::format("it had {} parameter groups, and has {}", saved.rates.size(), groups.size()));
  }
  for (const Parameter* parameter : model.parameters()) {
    const auto updates = saved.updates.find(parameter->name());
    if (updates == saved.updates.end()) {
      comparison.note(parameter->name() + " has no count of updates");
    } else if (optimizer.updates_of(*parameter) > 0 &&
               !reader.manifest().tensors.contains(weights_key(name, parameter->name()))) {
      comparison.note(parameter->name() + " was left out as frozen, but has been trained since");
    } else if (updates->second > 0 && parameter->group() == Parameter::kNoGroup) {
      comparison.note(parameter->name() + " was trained, but is in no parameter group");
    } else if (updates->second > 0) {
      for (const auto& state : optimizer.state_layout(*parameter)) {
        comparison.expect(optimizer_key(name, parameter->name(), state.name), state.shape);
      }
    }
  }
  comparison.conclude("optimizer");
}

}  // namespace lockstep::zero
