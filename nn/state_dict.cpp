#include "lockstep/nn/state_dict.hpp"

#include <algorithm>
#include <unordered_map>

#include "autograd/recompute/same_values.hpp"
#include "autograd/tape/master_copy.hpp"
#include "autograd/tape/tensor_impl.hpp"
#include "lockstep/autograd/grad.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/module_access.hpp"
#include "nn/safetensors_files.hpp"
#include "runtime/context.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep {
namespace {

/// A tensor to be loaded: in memory, or else in a file.
struct GivenTensor {
  Tensor tensor;
  TensorInFile stored;

  const Shape& shape() const { return tensor.defined() ? tensor.shape() : stored.entry->shape; }
  DType dtype() const { return tensor.defined() ? tensor.dtype() : stored.dtype(); }
  Tensor values() const { return tensor.defined() ? tensor : stored.read(); }
};

using GivenTensors = std::map<std::string, GivenTensor>;

GivenTensors renamed(GivenTensors given, const StateDictOptions& options) {
  if (!options.rename) return given;
  GivenTensors result;
  for (const auto& [name, tensor] : given) {
    const std::string other = options.rename(name);
    if (other.empty() || result.emplace(other, tensor).second) continue;
    fail<InputError>("rename turns both {} and another name into {}. Leave one out.", name, other);
  }
  return result;
}

std::string some_of(const char* heading, const std::vector<std::string>& lines) {
  constexpr size_t kShown = 8;
  if (lines.empty()) return "";
  std::string text = fmt::format("\n  {}:", heading);
  for (size_t i = 0; i < std::min(kShown, lines.size()); ++i) text += "\n    " + lines[i];
  if (lines.size() > kShown) text += fmt::format("\n    and {} more", lines.size() - kShown);
  return text;
}

/// Which given tensor goes where.
class StateMatch {
 public:
  StateMatch(const ModuleBase& model, GivenTensors given) {
    const std::vector<NamedTensor> state = ModuleAccess::named_state(model);
    for (const auto& [name, tensor] : state) {
      if (const auto found = given.extract(name)) add(name, tensor, found.mapped());
      // PyTorch's BatchNorm counts its batches, for an option that this one lacks.
      if (name == kMean || name.ends_with(fmt::format(".{}", kMean))) {
        given.erase(name.substr(0, name.size() - kMean.size()) + "num_batches_tracked");
      }
    }
    for (const auto& [name, tensor] : state) {
      if (!positions_.contains(tensor.impl().get())) report.missing.push_back(name);
    }
    for (const auto& [name, tensor] : given) report.unexpected.push_back(name);
  }

  struct Pair {
    NamedTensor target;
    GivenTensor source;
  };
  std::vector<Pair> pairs;
  std::vector<std::string> misfits;
  StateDictReport report;

 private:
  static constexpr std::string_view kMean = "running_mean";

  void add(const std::string& name, const Tensor& target, const GivenTensor& source) {
    const auto [position, is_new] = positions_.emplace(target.impl().get(), pairs.size());
    if (source.shape() != target.shape()) {
      misfits.push_back(fmt::format("{} has the shape {}, but the model's has {}", name,
                                    source.shape(), target.shape()));
    } else if (is_floating(source.dtype()) != is_floating(target.dtype())) {
      misfits.push_back(
          fmt::format("{} is {}, but the model's is {}", name, source.dtype(), target.dtype()));
    } else if (!is_new && !agree(pairs[position->second].source, source)) {
      misfits.push_back(fmt::format("{} and {} differ, but are tied in the model",
                                    pairs[position->second].target.name, name));
    }
    if (is_new) pairs.push_back({{name, target}, source});
  }

  static bool agree(const GivenTensor& a, const GivenTensor& b) {
    const Tensor first = a.values();
    return have_same_values(array_of(first), array_of(b.values()));
  }

  std::unordered_map<const TensorImpl*, size_t> positions_;
};

void set_values(const Tensor& target, const GivenTensor& source) {
  if (source.tensor.defined() || !is_unused(target)) {
    const Tensor values = source.values();
    // In fp32, so that all of a master copy is replaced.
    target.copy_(is_floating(values.dtype()) ? values.to(DType::float32) : values);
    return;
  }
  RandomState& random = Context::current().random;
  const ScopedValue no_draw(random, random);
  initialize(target,
             Init([stored = source.stored](float* values, int64_t first, int64_t count, uint64_t) {
               if (count > 0) stored.reader->read_floats(*stored.entry, first, count, values);
             }));
}

StateDictReport load_given(ModuleBase& model, GivenTensors given, const StateDictOptions& options,
                           const std::string& origin) {
  const NoGrad no_grad;
  const StateMatch match(model, renamed(std::move(given), options));
  const std::string names = options.strict ? some_of("missing", match.report.missing) +
                                                 some_of("unexpected", match.report.unexpected)
                                           : "";
  if (!names.empty() || !match.misfits.empty()) {
    fail<InputError>(
        "{} does not fit the model, which is left as it was:{}{}\n{}", origin, names,
        some_of("mismatched", match.misfits),
        match.misfits.empty()
            ? "Match the names with `rename`, or set `strict` to false."
            : "Make the model as it was when saved, or leave those out with `rename`.");
  }
  if (match.pairs.empty() && !match.report.missing.empty()) {
    fail<InputError>("{} has none of the model's names:{}{}\nMatch them with `rename`.", origin,
                     some_of("missing", match.report.missing),
                     some_of("unexpected", match.report.unexpected));
  }
  for (const auto& [target, source] : match.pairs) set_values(target.tensor, source);
  return match.report;
}

}  // namespace

Tensor master_weights(const Tensor& parameter) {
  const NoGrad no_grad;
  if (master_copy_of(parameter) != nullptr) return read_master_of(parameter);
  const Tensor values = empty(parameter.shape(), DType::float32, parameter.device());
  // Only a whole parameter can be read without taking memory for good.
  if (!is_unused(parameter) || !parameter.impl()->is_registered) return values.copy_(parameter);
  read_first_values(parameter, 0, array_of(values));
  return values;
}

StateDict state_dict(const ModuleBase& model) {
  const NoGrad no_grad;
  std::unordered_map<const TensorImpl*, Tensor> copies;
  for (const Tensor& parameter : model.parameters()) {
    copies[parameter.impl().get()] = master_weights(parameter).to(Device::cpu);
  }
  StateDict state;
  for (const auto& [name, tensor] : ModuleAccess::named_state(model)) {
    Tensor& copy = copies[tensor.impl().get()];
    if (!copy.defined()) copy = tensor.clone().to(Device::cpu);
    state[name] = copy;
  }
  return state;
}

StateDictReport load_state_dict(ModuleBase& model, const StateDict& state,
                                const StateDictOptions& options) {
  GivenTensors given;
  for (const auto& [name, tensor] : state) {
    if (!tensor.defined()) fail<InputError>("load_state_dict: {} is undefined; erase it", name);
    given[name] = {tensor, {}};
  }
  return load_given(model, std::move(given), options, "the state");
}

StateDictReport load_safetensors(ModuleBase& model, const std::string& path,
                                 const StateDictOptions& options) {
  GivenTensors given;
  for (const auto& [name, stored] : open_safetensors(path)) given[name] = {{}, stored};
  return load_given(model, std::move(given), options, path);
}

StateDict read_safetensors(const std::string& path) {
  StateDict state;
  for (const auto& [name, stored] : open_safetensors(path)) state[name] = stored.read();
  return state;
}

}  // namespace lockstep
