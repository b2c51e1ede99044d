#include "models/formats/stored_weights.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "autograd/tape/arrays.hpp"
#include "lockstep/autograd/ops/reduction.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

using safetensors::Entry;
using safetensors::Reader;

/// Elements [first, first + count) of the transpose of a stored matrix. They lie in a run of its
/// columns, which is read in bands of rows that a cache holds.
void read_transposed(const Reader& reader, const Entry& entry, float* values, int64_t first,
                     int64_t count) {
  constexpr int64_t kBand = 32;
  const int64_t rows = entry.shape[0];
  const int64_t first_column = first / rows;
  const int64_t columns = (first + count - 1) / rows + 1 - first_column;
  std::vector<float> band(kBand * columns);
  for (int64_t top = 0; top < rows; top += kBand) {
    const int64_t height = std::min(kBand, rows - top);
    for (int64_t row = 0; row < height; ++row) {
      reader.read_floats(entry, (top + row) * entry.shape[1] + first_column, columns,
                         &band[row * columns]);
    }
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t start = (first_column + column) * rows + top - first;
      const int64_t end = std::min(height, count - start);
      for (int64_t row = std::max<int64_t>(0, -start); row < end; ++row) {
        values[start + row] = band[row * columns + column];
      }
    }
  }
}

Shape stored_shape(const Shape& shape, bool is_transposed) {
  return is_transposed ? Shape{shape[1], shape[0]} : shape;
}

Tensor as_stored(const WeightToStore& weight, DType dtype) {
  const Tensor exact = empty(weight.shape, DType::float32, Device::cpu);
  weight.values().fill()(acquire(exact).data<float>(), 0, exact.numel(), 0);
  constexpr double kLargestFloat16 = 65504;
  if (dtype == DType::float16 && norm(exact, INFINITY).item() > kLargestFloat16) {
    fail<InputError>("{} has values beyond the range of fp16. Use bf16 or fp32.", weight.name);
  }
  return (weight.is_transposed ? exact.t() : exact).contiguous().to(dtype);
}

}  // namespace

StoredWeights::StoredWeights(std::string folder, const std::vector<std::string>& files)
    : folder_(std::move(folder)) {
  for (const std::string& file : files) {
    const auto reader = std::make_shared<const Reader>(folder_ + "/" + file);
    for (const Entry& entry : reader->entries()) {
      if (tensors_.emplace(entry.name, Stored{reader, &entry}).second) continue;
      fail<InputError>("{}: two files hold the tensor {}. Fetch the model again.", folder_,
                       entry.name);
    }
  }
}

std::vector<std::string> StoredWeights::names() const {
  std::vector<std::string> all;
  for (const auto& [name, stored] : tensors_) all.push_back(name);
  return all;
}

StoredWeights::Stored StoredWeights::extract(const std::string& name) {
  if (!has(name)) {
    fail<InputError>(
        "{} lacks the tensor {}, which its config calls for. Check that its files belong together.",
        folder_, name);
  }
  return tensors_.extract(name).mapped();
}

std::function<std::vector<uint8_t>(int64_t, int64_t)> StoredWeights::take_bytes(
    const std::string& name, int64_t bytes) {
  const Stored stored = extract(name);
  constexpr int64_t kMostPadding = 3;  // to a whole element of the stored type
  if (stored.entry->bytes < bytes || stored.entry->bytes > bytes + kMostPadding) {
    fail<InputError>(
        "{}: {} has {} bytes, but the config calls for {}. Check that the files belong together.",
        stored.reader->file().path(), name, stored.entry->bytes, bytes);
  }
  return [stored, version = stored.reader->file().version()](int64_t first, int64_t count) {
    std::vector<uint8_t> result(count);
    stored.reader->file().read(stored.entry->offset + first, result.data(), count);
    stored.reader->file().require_unchanged(version);
    return result;
  };
}

Init StoredWeights::take(const std::string& name, const Shape& shape, bool is_transposed) {
  const Stored stored = extract(name);
  const std::shared_ptr<const Reader>& reader = stored.reader;
  const Entry& entry = *stored.entry;
  const std::string& path = reader->file().path();
  if (entry.shape != stored_shape(shape, is_transposed)) {
    fail<InputError>(
        "{}: {} has the shape {}, but the config calls for {}. Check that the files belong "
        "together.",
        path, name, entry.shape, stored_shape(shape, is_transposed));
  }
  if (!is_floating(safetensors::type_named(entry.type).value_or(DType::boolean))) {
    fail<InputError>("{}: {} is of the type {}. Convert it to F32, BF16 or F16.", path, name,
                     entry.type);
  }
  return Init(
      [reader, &entry, is_transposed](float* values, int64_t first, int64_t count, uint64_t) {
        if (count == 0) return;
        if (is_transposed) return read_transposed(*reader, entry, values, first, count);
        reader->read_floats(entry, first, count, values);
      });
}

void StoredWeights::rename(const std::string& from, const std::string& to) {
  for (const std::string& name : names()) {
    if (!name.starts_with(from)) continue;
    const std::string other = to + name.substr(from.size());
    if (!has(other)) tensors_.emplace(other, tensors_.extract(name).mapped());
  }
}

int64_t StoredWeights::drop(const std::string& start) {
  return static_cast<int64_t>(
      std::erase_if(tensors_, [&](const auto& each) { return each.first.starts_with(start); }));
}

void StoredWeights::require_all_taken(const std::vector<std::string>& ends) const {
  for (const std::string& name : names()) {
    if (std::ranges::any_of(ends, [&](const std::string& end) { return name.ends_with(end); }))
      continue;
    fail<InputError>(
        "{} holds the tensor {}, for which the model that its config describes has no place. Use a "
        "plain causal language model.",
        folder_, name);
  }
}

std::vector<float> values_of(const Init& init, int64_t count) {
  std::vector<float> values(count);
  init.fill()(values.data(), 0, count, 0);
  return values;
}

uint64_t hash_of(const Init& values, int64_t count, uint64_t hash) {
  constexpr int64_t kPiece = 1 << 20;
  std::vector<float> piece(std::min(kPiece, count));
  for (int64_t first = 0; first < count; first += kPiece) {
    const int64_t size = std::min(kPiece, count - first);
    values.fill()(piece.data(), first, size, 0);
    hash = XXH3_64bits_withSeed(piece.data(), size * sizeof(float), hash);
  }
  return hash;
}

void store_weights(const std::string& path, const std::vector<WeightToStore>& weights,
                   DType dtype) {
  if (!is_floating(dtype)) fail("weights cannot be stored as {}; use fp32, bf16 or fp16", dtype);
  std::vector<safetensors::Declaration> declarations;
  declarations.reserve(weights.size());
  for (const WeightToStore& weight : weights) {
    declarations.push_back({weight.name, dtype, stored_shape(weight.shape, weight.is_transposed)});
  }
  const std::string partial = path + ".partial";
  try {
    safetensors::Writer writer(partial, declarations, {{"format", "pt"}});
    for (const WeightToStore& weight : weights) {
      const View stored = acquire(as_stored(weight, dtype));
      writer.append(stored.address, stored.numel() * element_size(dtype));
    }
    writer.finish().sync();
  } catch (const Error&) {
    remove_path(partial);
    throw;
  }
  rename_path(partial, path);
}

}  // namespace lockstep
