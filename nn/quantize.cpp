#include "lockstep/nn/quantize.hpp"

#include <algorithm>

#include "autograd/tape/tensor_impl.hpp"
#include "kernels/quantization/weight_blocks.hpp"
#include "nn/lazy_parameter.hpp"
#include "nn/lora.hpp"
#include "nn/quantized_parameter.hpp"
#include "runtime/context.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep {
namespace {

using kernels::kWeightBlock;

void fill_blocks(const BlockSource& source, int64_t first, const Array& destination) {
  if (destination.device() == Device::meta) return;
  if (destination.device() == Device::cpu)
    return source(acquire(destination).data<uint8_t>(), first, destination.numel());
  constexpr int64_t kStagedBytes = int64_t{1} << 22;
  std::vector<uint8_t> bytes(std::min(kStagedBytes, destination.numel()));
  for (int64_t done = 0; done < destination.numel(); done += kStagedBytes) {
    const int64_t count = std::min(kStagedBytes, destination.numel() - done);
    source(bytes.data(), first + done, count);
    destination.flat(done, count).upload(bytes.data());
  }
}

struct LazyBlocks final : Provider {
  std::shared_ptr<void> acquire() override {
    if (!made) {
      const ScopedValue category(Context::current().label.category, Category::parameters);
      const Array fresh = Array::empty({bytes}, DType::uint8, device);
      fill_blocks(source, 0, fresh);
      made = fresh;
      source = {};  // either may hold a copy of the weights
      unquantized.reset();
    }
    return {made.storage, made.storage->address()};
  }

  BlockSource source;
  std::optional<Init> unquantized;
  int64_t bytes = 0;
  Device device = Device::cpu;
  Array made;
};

LazyBlocks* unused_blocks(const Tensor& parameter) {
  auto* lazy = dynamic_cast<LazyBlocks*>(quantized_of(parameter)->blocks.storage->provider());
  return lazy != nullptr && !lazy->made ? lazy : nullptr;
}

Array lazy_matrix(Quantization format, const Shape& shape, Device device, BlockSource source) {
  auto lazy = std::make_shared<LazyBlocks>();
  lazy->source = std::move(source);
  lazy->bytes = quantized_bytes(format, shape.numel());
  lazy->device = device;
  return quantized_array(format, std::make_shared<Storage>(std::move(lazy), device), shape,
                         DType::float32);
}

/// A range may begin and end inside a block, which is then made whole and cut.
BlockSource quantizing(Init values, int64_t elements, Quantization format) {
  return
      [values = std::move(values), elements, format](uint8_t* bytes, int64_t first, int64_t count) {
        constexpr int64_t kMostBlocks = 8192;
        const int64_t size = kernels::block_bytes(format);
        const int64_t end = first + count;
        std::vector<float> exact;
        std::vector<uint8_t> made;
        for (int64_t block = first / size; block * size < end; block += kMostBlocks) {
          const int64_t blocks = std::min(kMostBlocks, (end + size - 1) / size - block);
          const int64_t known = std::min(blocks * kWeightBlock, elements - block * kWeightBlock);
          exact.resize(blocks * kWeightBlock);
          made.resize(blocks * size);
          values.fill()(exact.data(), block * kWeightBlock, known, 0);
          std::fill(exact.begin() + known, exact.end(), 0.0F);
          kernels::quantize_blocks(format, exact.data(), blocks, made.data());
          const int64_t from = std::max(first, block * size);
          const int64_t to = std::min(end, (block + blocks) * size);
          std::copy_n(made.begin() + (from - block * size), to - from, bytes + (from - first));
        }
      };
}

BlockSource present_blocks(const Tensor& parameter) {
  if (const LazyBlocks* lazy = unused_blocks(parameter)) return lazy->source;
  const Array& blocks = quantized_of(parameter)->blocks;
  const auto copy = std::make_shared<std::vector<uint8_t>>(blocks.numel());
  blocks.download(copy->data());
  return [copy](uint8_t* bytes, int64_t first, int64_t count) {
    std::copy_n(copy->begin() + first, count, bytes);
  };
}

}  // namespace

void quantize_parameter(const Tensor& parameter, Quantization format) {
  const QuantizedMatrix* matrix = quantized_of(parameter);
  if (matrix != nullptr && matrix->format == format) return;
  const Init values = present_values(parameter);
  replace_values(parameter, lazy_matrix(format, parameter.shape(), parameter.device(),
                                        quantizing(values, parameter.numel(), format)));
  unused_blocks(parameter)->unquantized = values;
}

void initialize_blocks(const Tensor& parameter, BlockSource source) {
  replace_values(parameter, lazy_matrix(quantized_of(parameter)->format, parameter.shape(),
                                        parameter.device(), std::move(source)));
}

void read_first_blocks(const Tensor& parameter, int64_t first, const Array& destination) {
  if (const LazyBlocks* lazy = unused_blocks(parameter))
    return fill_blocks(lazy->source, first, destination);
  const Array part = quantized_of(parameter)->blocks.flat(first, destination.numel());
  fill_blocks(
      [&](uint8_t* bytes, int64_t at, int64_t count) { part.flat(at, count).download(bytes); }, 0,
      destination);
}

Init rounded_values(const Tensor& parameter) {
  return Init([source = present_blocks(parameter), format = quantized_of(parameter)->format](
                  float* values, int64_t first, int64_t count, uint64_t) {
    const int64_t size = kernels::block_bytes(format);
    const int64_t skipped = first % kWeightBlock;
    std::vector<uint8_t> blocks(quantized_bytes(format, skipped + count));
    source(blocks.data(), first / kWeightBlock * size, std::ssize(blocks));
    kernels::expand_blocks(format, blocks.data(), skipped, count, values, DType::float32);
  });
}

Array quantized_like(const Tensor& parameter) {
  return lazy_matrix(quantized_of(parameter)->format, parameter.shape(), default_device(),
                     [](uint8_t* bytes, int64_t, int64_t count) { std::fill_n(bytes, count, 0); });
}

Quantization quantization_of(const ModuleBase& model) {
  for (const Tensor& parameter : model.parameters()) {
    if (const QuantizedMatrix* matrix = quantized_of(parameter)) return matrix->format;
  }
  return Quantization::none;
}

bool restore_unquantized(ModuleBase& model) {
  std::vector<Tensor> weights = model.parameters();
  std::erase_if(weights, [](const Tensor& each) { return quantized_of(each) == nullptr; });
  const auto is_known = [](const Tensor& each) {
    return unused_blocks(each) != nullptr && unused_blocks(each)->unquantized;
  };
  if (!std::ranges::all_of(weights, is_known)) return false;
  for (const Tensor& each : weights) make_unused(each, *unused_blocks(each)->unquantized);
  return true;
}

int64_t quantize(ModuleBase& model, Quantization format) {
  if (format == Quantization::none) {
    dequantize(model);
    return 0;
  }
  int64_t count = 0;
  for (const auto& [name, layer] : linears_of(model)) {
    if (layer->weight.requires_grad()) continue;
    quantize_parameter(layer->weight, format);
    ++count;
  }
  return count;
}

void dequantize(ModuleBase& model) {
  for (const Tensor& parameter : model.parameters()) {
    if (quantized_of(parameter) != nullptr) make_unused(parameter, rounded_values(parameter));
  }
}

}  // namespace lockstep
