#include "models/formats/bitsandbytes.hpp"

#include <algorithm>

#include "models/formats/model_folder.hpp"
#include "nn/lora.hpp"
#include "nn/quantized_parameter.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

constexpr const char* kQuantizationKey = "quantization_config";
constexpr int64_t kMostStateBytes = 1 << 16;

std::string four_bit_state(const StoredWeights& stored, const std::string& name) {
  for (const char* type : {"nf4", "fp4"}) {
    if (std::string key = name + ".quant_state.bitsandbytes__" + type; stored.has(key)) return key;
  }
  return "";
}

std::string module_name_of(const std::string& weight) {
  return weight.substr(0, weight.rfind('.'));
}

int64_t read_block_size(const ConfigFile& state, const std::string& key) {
  if (state.integer(key) < 1) state.reject(key, "must be positive.");
  return state.integer(key);
}

int64_t groups_in(int64_t count, int64_t size) { return count == 0 ? 0 : (count - 1) / size + 1; }

/// Double quantization keeps the scales as 8-bit codes around their mean.
Init take_scales(StoredWeights& stored, const std::string& name, const ConfigFile& state,
                 int64_t blocks) {
  if (!state.has("nested_blocksize")) return stored.take(name + ".absmax", {blocks});
  const int64_t size = read_block_size(state, "nested_blocksize");
  const int64_t groups = groups_in(blocks, size);
  return Init([codes = stored.take_bytes(name + ".absmax", blocks),
               levels = values_of(stored.take(name + ".nested_quant_map", {256}), 256),
               scales = values_of(stored.take(name + ".nested_absmax", {groups}), groups), size,
               mean = static_cast<float>(state.number("nested_offset"))](
                  float* values, int64_t first, int64_t count, uint64_t) {
    const std::vector<uint8_t> bytes = codes(first, count);
    for (int64_t i = 0; i < count; ++i)
      values[i] = levels[bytes[i]] * scales[(first + i) / size] + mean;
  });
}

Init take_four_bit(StoredWeights& stored, const std::string& name, const Shape& shape) {
  const std::string key = four_bit_state(stored, name);
  const int64_t length = std::min(stored.size(key, 0), kMostStateBytes);
  const std::vector<uint8_t> text = stored.take_bytes(key, length)(0, length);
  const ConfigFile state = ConfigFile::parse({text.begin(), text.end()}, key);
  if (state.integers("shape") != std::vector<int64_t>(shape.begin(), shape.end()))
    state.reject(
        "shape",
        fmt::format("the config calls for {}. Check that the files belong together.", shape));
  const int64_t size = read_block_size(state, "blocksize");
  return Init([codes = stored.take_bytes(name, groups_in(shape.numel(), 2)),
               levels = values_of(stored.take(name + ".quant_map", {16}), 16),
               scales = take_scales(stored, name, state, groups_in(shape.numel(), size)),
               size](float* values, int64_t first, int64_t count, uint64_t) {
    if (count == 0) return;
    const int64_t end = first + count;
    const std::vector<uint8_t> bytes = codes(first / 2, groups_in(end, 2) - first / 2);
    std::vector<float> of_block(groups_in(end, size) - first / size);
    scales.fill()(of_block.data(), first / size, std::ssize(of_block), 0);
    int64_t i = first;
    for (const float scale : of_block) {
      for (const int64_t stop = i + std::min(end - i, size - i % size); i < stop; ++i) {
        const uint8_t pair = bytes[i / 2 - first / 2];
        values[i - first] = levels[i % 2 == 0 ? pair >> 4 : pair & 15] * scale;
      }
    }
  });
}

/// LLM.int8() has one scale for each row.
Init take_eight_bit(StoredWeights& stored, const std::string& name, const Shape& shape) {
  const std::string module = module_name_of(name);
  if (const std::string key = module + ".weight_format";
      stored.has(key) && stored.take_bytes(key, 1)(0, 1)[0] != 0) {
    fail<InputError>(
        "{} is not 0: its weight lies in an order for one kind of GPU. Use the original model.",
        key);
  }
  return Init([codes = stored.take_bytes(name, shape.numel()),
               scales = values_of(stored.take(module + ".SCB", {shape[0]}), shape[0]),
               columns = shape[1]](float* values, int64_t first, int64_t count, uint64_t) {
    const std::vector<uint8_t> bytes = codes(first, count);
    for (int64_t i = 0; i < count; ++i)
      values[i] =
          static_cast<float>(static_cast<int8_t>(bytes[i])) * scales[(first + i) / columns] / 127;
  });
}

}  // namespace

bool take_quantization_config(ConfigFile& config) {
  const ConfigFile settings = config.section(kQuantizationKey);
  if (settings.text("quant_method", "") != "bitsandbytes") return false;
  config.erase(kQuantizationKey);
  return settings.flag("load_in_4bit", false) && settings.text("bnb_4bit_quant_type", "") == "nf4";
}

bool is_stored_quantized(const StoredWeights& stored, const std::string& name) {
  return name.ends_with(".weight") &&
         (!four_bit_state(stored, name).empty() || stored.has(module_name_of(name) + ".SCB"));
}

Init take_quantized(StoredWeights& stored, const std::string& name, const Shape& shape) {
  if (shape.size() != 2)
    fail<InputError>("{} is stored quantized, but is no matrix. Use the original model.", name);
  return four_bit_state(stored, name).empty() ? take_eight_bit(stored, name, shape)
                                              : take_four_bit(stored, name, shape);
}

bool came_in_nf4(const LanguageModel& model) { return source_of(model).has(kBesideNf4); }

int64_t quantize_like_source(LanguageModel& model, Quantization format) {
  if (format != Quantization::nf4) return quantize(model, format);
  const std::vector<std::string> spared = source_of(model).texts(kBesideNf4);
  int64_t count = 0;
  for (const auto& [name, layer] : linears_of(model)) {
    if (layer->weight.requires_grad() || std::ranges::count(spared, name + ".weight") > 0) continue;
    quantize_parameter(layer->weight, format);
    ++count;
  }
  return count;
}

}  // namespace lockstep
