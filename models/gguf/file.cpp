#include "models/gguf/file.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/simd/rows.hpp"
#include "runtime/fail.hpp"
#include "runtime/half.hpp"
#include "runtime/io/file.hpp"

namespace lockstep::gguf {
namespace {

static_assert(std::endian::native == std::endian::little);

enum ValueCode : uint32_t { kU32 = 4, kI32 = 5, kF32 = 6, kBool = 7, kString = 8, kArray = 9 };

// In the order of GgufType.
constexpr uint32_t kTensorCodes[] = {0, 1, 30, 8};
constexpr uint32_t kFileCodes[] = {0, 1, 32, 7};

constexpr int64_t kAlignment = 32;
constexpr int64_t kQ8Block = 32;
constexpr float kLargestFloat16 = 65504;

template <class T>
void put(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put_text(std::string& bytes, const std::string& text) {
  put<uint64_t>(bytes, text.size());
  bytes += text;
}

int64_t padding_after(int64_t bytes) { return (kAlignment - bytes % kAlignment) % kAlignment; }

GgufType type_of(const TensorToWrite& tensor, GgufType wanted) {
  if (tensor.stays_fp32 || tensor.shape.size() < 2) return GgufType::fp32;
  return wanted == GgufType::q8_0 && tensor.shape[-1] % kQ8Block != 0 ? GgufType::fp16 : wanted;
}

int64_t bytes_for(int64_t values, GgufType type) {
  if (type == GgufType::q8_0) return values / kQ8Block * (kQ8Block + 2);
  return values * (type == GgufType::fp32 ? 4 : 2);
}

void require_in_range(std::span<const float> values, GgufType type, const std::string& name) {
  if (type != GgufType::fp16 && type != GgufType::q8_0) return;
  const float most = kLargestFloat16 * (type == GgufType::q8_0 ? 127.0F : 1.0F);
  if (std::ranges::all_of(values, [&](float value) { return std::abs(value) <= most; })) return;
  fail<InputError>("{} has values beyond the range of {}. Use bf16 or fp32.", name,
                   type == GgufType::fp16 ? "fp16" : "q8_0");
}

std::string in_q8(std::span<const float> values) {
  std::string bytes;
  bytes.reserve(bytes_for(std::ssize(values), GgufType::q8_0));
  for (size_t first = 0; first < values.size(); first += kQ8Block) {
    const std::span<const float> block = values.subspan(first, kQ8Block);
    float largest = 0;
    for (const float value : block) largest = std::max(largest, std::abs(value));
    const float scale = largest / 127;
    const float inverse = std::isnormal(scale) ? 1 / scale : 0;
    put(bytes, Float16(scale).bits);
    for (const float value : block)
      bytes += static_cast<char>(static_cast<int>(std::round(value * inverse)));
  }
  return bytes;
}

std::string encoded(std::span<const float> values, GgufType type) {
  if (type == GgufType::q8_0) return in_q8(values);
  constexpr DType kTypes[] = {DType::float32, DType::float16, DType::bfloat16};
  std::string bytes(bytes_for(std::ssize(values), type), '\0');
  kernels::from_floats(values.data(), bytes.data(), kTypes[static_cast<int>(type)],
                       std::ssize(values));
  return bytes;
}

std::string header_of(const Metadata& metadata, const std::vector<TensorToWrite>& tensors,
                      GgufType wanted) {
  std::string header = "GGUF";
  put<uint32_t>(header, 3);
  put<uint64_t>(header, tensors.size());
  put<uint64_t>(header, metadata.size());
  header += metadata.bytes();
  int64_t offset = 0;
  for (const TensorToWrite& tensor : tensors) {
    const GgufType type = type_of(tensor, wanted);
    put_text(header, tensor.name);
    put<uint32_t>(header, tensor.shape.size());
    for (int axis = tensor.shape.size() - 1; axis >= 0; --axis)
      put<uint64_t>(header, tensor.shape[axis]);
    put(header, kTensorCodes[static_cast<int>(type)]);
    put<uint64_t>(header, offset);
    offset += bytes_for(tensor.shape.numel(), type);
    offset += padding_after(offset);
  }
  return header.append(padding_after(std::ssize(header)), '\0');
}

void append_tensor(const File& file, const TensorToWrite& tensor, GgufType type) {
  int64_t written = 0;
  tensor.produce([&](std::span<const float> rows) {
    require_in_range(rows, type, tensor.name);
    file.append(encoded(rows, type));
    written += std::ssize(rows);
  });
  if (written != tensor.shape.numel())
    fail("{} got {} values for the shape {}", tensor.name, written, tensor.shape);
  file.append(std::string(padding_after(bytes_for(written, type)), '\0'));
}

}  // namespace

void Metadata::begin(const std::string& key, uint32_t type) {
  ++size_;
  put_text(bytes_, key);
  put(bytes_, type);
}

void Metadata::count(const std::string& key, int64_t value) {
  begin(key, kU32);
  put(bytes_, static_cast<uint32_t>(std::min<int64_t>(value, UINT32_MAX)));
}

void Metadata::number(const std::string& key, double value) {
  begin(key, kF32);
  put(bytes_, static_cast<float>(value));
}

void Metadata::flag(const std::string& key, bool value) {
  begin(key, kBool);
  put(bytes_, value);
}

void Metadata::text(const std::string& key, const std::string& value) {
  begin(key, kString);
  put_text(bytes_, value);
}

void Metadata::texts(const std::string& key, const std::vector<std::string>& values) {
  begin(key, kArray);
  put(bytes_, kString);
  put<uint64_t>(bytes_, values.size());
  for (const std::string& value : values) put_text(bytes_, value);
}

void Metadata::integers(const std::string& key, const std::vector<int32_t>& values) {
  begin(key, kArray);
  put(bytes_, kI32);
  put<uint64_t>(bytes_, values.size());
  for (const int32_t value : values) put(bytes_, value);
}

void Metadata::numbers(const std::string& key, const std::vector<float>& values) {
  begin(key, kArray);
  put(bytes_, kF32);
  put<uint64_t>(bytes_, values.size());
  for (const float value : values) put(bytes_, value);
}

void write_file(const std::string& path, Metadata metadata,
                const std::vector<TensorToWrite>& tensors, GgufType type) {
  metadata.count("general.file_type", kFileCodes[static_cast<int>(type)]);
  metadata.count("general.quantization_version", 2);
  const std::string partial = path + ".partial";
  const FileVersion replaced = FileVersion::of(path);
  const File file = File::create(partial);
  try {
    file.append(header_of(metadata, tensors, type));
    for (const TensorToWrite& tensor : tensors) append_tensor(file, tensor, type_of(tensor, type));
    file.sync();
    if (FileVersion::of(path) != replaced)
      fail<InputError>("another program wrote {} meanwhile, and it is left alone. Give a new name.",
                       path);
    rename_path(partial, path);
  } catch (...) {
    remove_path(partial);
    throw;
  }
}

}  // namespace lockstep::gguf
