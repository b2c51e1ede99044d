#include "models/gguf/save.hpp"

#include <algorithm>

#include "models/formats/token_tables.hpp"
#include "models/gguf/translation.hpp"
#include "models/gguf/vocabulary.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/lora.hpp"
#include "runtime/fail.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep {
namespace gguf {
namespace {

using ValuesOf = std::function<Init(const std::string& parameter)>;

void change_values(const MappedTensor& mapped, int64_t width, std::vector<float>& rows) {
  for (auto row = rows.begin(); !mapped.columns.empty() && row != rows.end(); row += width) {
    const std::vector<float> before(row, row + width);
    std::ranges::transform(mapped.columns, row, [&](int64_t column) { return before[column]; });
  }
  if (mapped.takes_exponential) {
    for (float& value : rows) value = portable::exp(value);
  }
  if (mapped.offset == 0 && mapped.factor == 1) return;
  for (float& value : rows) value = (value + mapped.offset) * mapped.factor;
}

/// A few rows at a time, so that no weight is whole in memory.
void produce_rows(const MappedTensor& mapped, const Init& source, int64_t count, int64_t width,
                  const RowSink& sink) {
  const int64_t at_once = (int64_t{1} << 20) / width + 1;
  std::vector<float> rows;
  for (int64_t first = 0; first < count; first += at_once) {
    const int64_t taken = std::min(at_once, count - first);
    rows.resize(taken * width);
    if (mapped.rows.empty()) source.fill()(rows.data(), first * width, taken * width, 0);
    for (int64_t row = 0; !mapped.rows.empty() && row < taken; ++row)
      source.fill()(&rows[row * width], mapped.rows[first + row] * width, width, 0);
    change_values(mapped, width, rows);
    sink(rows);
  }
}

/// `source_shape` is that of each of the sources.
TensorToWrite to_write(const MappedTensor& mapped, const Shape& source_shape,
                       const ValuesOf& values_of) {
  const int64_t rows = mapped.rows.empty() ? source_shape[0] : std::ssize(mapped.rows);
  const int64_t width = source_shape.numel() / source_shape[0];
  Shape shape = source_shape.size() == 1 ? Shape{rows} : Shape{rows, width};
  if (mapped.is_stacked) shape.insert(0, std::ssize(mapped.sources));
  return {mapped.name, shape, mapped.stays_fp32, [=](const RowSink& sink) {
            for (const std::string& source : mapped.sources)
              produce_rows(mapped, values_of(source), rows, width, sink);
          }};
}

std::map<std::string, Tensor> parameters_by_name(const LanguageModel& model) {
  std::map<std::string, Tensor> parameters;
  for (const auto& [name, tensor] : model.named_parameters()) parameters[name] = tensor;
  return parameters;
}

void require_all_mapped(const Translation& translation, std::map<std::string, Tensor> parameters) {
  for (const MappedTensor& mapped : translation.tensors) {
    for (const std::string& source : mapped.sources) parameters.erase(source);
  }
  for (const auto& [name, tensor] : parameters) {
    if (name.find(".lora_") == std::string::npos)
      fail<InputError>("GGUF has no place for the parameter {}. Export to a folder instead.", name);
  }
}

std::string layer_of(const std::string& weight) { return weight.substr(0, weight.rfind('.')); }

Init copying(const std::vector<float>& all, float factor) {
  return Init([&all, factor](float* values, int64_t first, int64_t count, uint64_t) {
    for (int64_t i = 0; i < count; ++i) values[i] = all[first + i] * factor;
  });
}

/// A file has one alpha, so each layer's own goes into its second factor.
void add_factors(const MappedTensor& mapped, const Shape& shape, const AdapterContents& contents,
                 double alpha, std::vector<TensorToWrite>& tensors) {
  const auto rank_of = [&](const std::string& weight) {
    return contents.layers.contains(layer_of(weight)) ? contents.layers.at(layer_of(weight)).rank
                                                      : 0;
  };
  const int64_t rank = rank_of(mapped.sources[0]);
  for (const std::string& source : mapped.sources) {
    if (rank_of(source) == rank) continue;
    fail<InputError>(
        "llama.cpp adapts all experts of a layer alike, and {} differs from the first. Export the "
        "whole model.",
        layer_of(source));
  }
  if (rank == 0) return;
  const MappedTensor down{.name = mapped.name + ".lora_a",
                          .sources = mapped.sources,
                          .is_stacked = mapped.is_stacked,
                          .columns = mapped.columns};
  tensors.push_back(to_write(down, {rank, shape[1]}, [&contents](const std::string& weight) {
    return copying(contents.layers.at(layer_of(weight)).down, 1);
  }));
  MappedTensor up = mapped;
  up.name += ".lora_b";
  up.columns.clear();
  tensors.push_back(to_write(up, {shape[0], rank}, [&contents, alpha](const std::string& weight) {
    const AdapterContents::Factors& factors = contents.layers.at(layer_of(weight));
    return copying(factors.up, static_cast<float>(factors.alpha / alpha));
  }));
}

}  // namespace
}  // namespace gguf

void save_gguf(LanguageModel& model, const Tokenizer& tokenizer, const std::string& file,
               GgufType type) {
  gguf::Translation translation = gguf::translate(model);
  const std::map<std::string, Tensor> parameters = gguf::parameters_by_name(model);
  gguf::require_all_mapped(translation, parameters);
  translation.keys.text("general.architecture", translation.architecture);
  translation.keys.text("general.type", "model");
  gguf::describe_tokenizer(tokenizer, model.vocab(), stop_tokens_of(model), translation.keys);

  std::map<std::string, const Linear*> linears;
  for (const auto& [name, layer] : linears_of(model)) linears[name + ".weight"] = layer;
  const auto values_of = [&](const std::string& name) {
    return linears.contains(name) ? merged_weight(*linears.at(name))
                                  : present_values(parameters.at(name));
  };
  std::vector<gguf::TensorToWrite> tensors;
  for (const gguf::MappedTensor& mapped : translation.tensors) {
    if (mapped.sources.empty()) {
      tensors.push_back(
          {mapped.name, {std::ssize(mapped.values)}, true, [&mapped](const gguf::RowSink& sink) {
             sink(mapped.values);
           }});
    } else {
      tensors.push_back(
          gguf::to_write(mapped, parameters.at(mapped.sources[0]).shape(), values_of));
    }
  }
  gguf::write_file(file, std::move(translation.keys), tensors, type);
}

void save_gguf_adapter(const LanguageModel& model, const AdapterContents& contents,
                       const std::string& file, GgufType type) {
  if (!contents.whole.empty()) {
    fail<InputError>(
        "a GGUF adapter holds only LoRA's factors, and {} was trained in full. Export the whole "
        "model.",
        *contents.whole.begin());
  }
  if (contents.layers.empty())
    fail<InputError>("the model has no adapter. Export the whole model.");
  const gguf::Translation translation = gguf::translate(model);
  const std::map<std::string, Tensor> parameters = gguf::parameters_by_name(model);
  const double first_alpha = contents.layers.begin()->second.alpha;
  const double alpha = first_alpha != 0 ? first_alpha : 1;  // llama.cpp takes 0 for the rank
  std::vector<gguf::TensorToWrite> tensors;
  for (const gguf::MappedTensor& mapped : translation.tensors) {
    if (mapped.name.ends_with(".weight") && !mapped.sources.empty())
      gguf::add_factors(mapped, parameters.at(mapped.sources[0]).shape(), contents, alpha, tensors);
  }
  gguf::Metadata keys;
  keys.text("general.architecture", translation.architecture);
  keys.text("general.type", "adapter");
  keys.text("adapter.type", "lora");
  keys.number("adapter.lora.alpha", alpha);
  gguf::write_file(file, std::move(keys), tensors, type);
}

}  // namespace lockstep
