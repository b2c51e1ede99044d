#include "runtime/io/safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/fail.hpp"
#include "runtime/half.hpp"
#include "runtime/io/json.hpp"

namespace lockstep::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr int64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr const char* kMetadata = "__metadata__";

struct Type {
  const char* name;
  int64_t size;
  std::optional<DType> dtype;
};

constexpr Type kTypes[] = {{"F32", 4, DType::float32},
                           {"BF16", 2, DType::bfloat16},
                           {"F16", 2, DType::float16},
                           {"I64", 8, DType::int64},
                           {"I32", 4, DType::int32},
                           {"U8", 1, DType::uint8},
                           {"BOOL", 1, DType::boolean},
                           {"F64", 8, {}},
                           {"U64", 8, {}},
                           {"U32", 4, {}},
                           {"I16", 2, {}},
                           {"U16", 2, {}},
                           {"I8", 1, {}},
                           {"F8_E4M3", 1, {}},
                           {"F8_E5M2", 1, {}}};

const Type* find_type(std::string_view name) {
  const Type* type = std::ranges::find(kTypes, name, &Type::name);
  return type == std::end(kTypes) ? nullptr : type;
}

std::string read_header(const File& file) {
  const int64_t size = file.size();
  if (size < kLengthBytes) {
    fail<InputError>("{} has {} bytes, too few for a safetensors file.", file.path(), size);
  }
  uint64_t length = 0;
  file.read(0, &length, kLengthBytes);
  if (std::cmp_greater(length, std::min(kMaxHeaderBytes, size - kLengthBytes))) {
    fail<InputError>(
        "{} is cut short or no safetensors file: it claims a header of {} bytes, but has {} bytes "
        "in all, and a header has at most {}.",
        file.path(), length, size, kMaxHeaderBytes);
  }
  std::string header(length, '\0');
  file.read(kLengthBytes, header.data(), std::ssize(header));
  return header;
}

Entry read_entry(const std::string& name, const JsonField& field, int64_t data_begin) {
  Entry entry{name, field["dtype"].text(), field["shape"].shape()};
  const Type* type = find_type(entry.type);
  if (type == nullptr)
    field["dtype"].reject(fmt::format("is the unknown type '{:.20}'", entry.type));
  const std::vector<JsonField> offsets = field["data_offsets"].items(2);
  const int64_t begin = offsets[0].count(INT64_MAX / 2);
  const int64_t end = offsets[1].count(INT64_MAX / 2);
  entry.offset = data_begin + begin;
  entry.bytes = entry.shape.numel() * type->size;
  if (end - begin != entry.bytes) {
    field.reject(fmt::format("has the offsets {} to {}, but {} of shape {} takes {} bytes", begin,
                             end, entry.type, entry.shape, entry.bytes));
  }
  return entry;
}

// From the back, so that no value is overwritten before it is read.
template <class Half>
void widen_from(float* values, int64_t count) {
  constexpr int64_t kRun = 1024;
  Half run[kRun];
  for (int64_t end = count; end > 0; end -= kRun) {
    const int64_t begin = std::max<int64_t>(end - kRun, 0);
    std::memcpy(run, reinterpret_cast<const char*>(values) + begin * sizeof(Half),
                (end - begin) * sizeof(Half));
    for (int64_t i = begin; i < end; ++i) values[i] = static_cast<float>(run[i - begin]);
  }
}

std::string make_header(const std::vector<Declaration>& tensors,
                        const std::map<std::string, std::string>& metadata, int64_t& data_bytes) {
  auto json = nlohmann::json::object();
  if (!metadata.empty()) json[kMetadata] = metadata;
  for (const auto& [name, dtype, shape] : tensors) {
    if (name == kMetadata || json.contains(name)) {
      fail("a safetensors file cannot hold another tensor named '{}'; rename it", name);
    }
    const int64_t begin = data_bytes;
    data_bytes += shape.numel() * element_size(dtype);
    json[name] = {{"dtype", type_name(dtype)},
                  {"shape", std::vector(shape.begin(), shape.end())},
                  {"data_offsets", {begin, data_bytes}}};
  }
  std::string text;
  try {
    text = json.dump();
  } catch (const nlohmann::json::type_error& error) {
    fail("the names in a safetensors file must be UTF-8: {}", error.what());
  }
  text.append(-text.size() % kLengthBytes, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace

const char* type_name(DType dtype) { return std::ranges::find(kTypes, dtype, &Type::dtype)->name; }

std::optional<DType> type_named(std::string_view name) {
  const Type* type = find_type(name);
  return type == nullptr ? std::nullopt : type->dtype;
}

void widen(DType dtype, float* values, int64_t count) {
  if (dtype == DType::bfloat16) widen_from<BFloat16>(values, count);
  if (dtype == DType::float16) widen_from<Float16>(values, count);
}

Reader::Reader(const std::string& path) : file_(File::open(path)) {
  const std::string header = read_header(file_);
  header_bytes_ = kLengthBytes + std::ssize(header);
  const std::string source = "the header of " + path;
  const nlohmann::json json = parse_json(header, source, 3);
  for (const auto& [name, field] : JsonField(json, source).members()) {
    if (name != kMetadata) {
      entries_.push_back(read_entry(name, field, header_bytes_));
    } else if (!json[kMetadata].is_null()) {
      for (const auto& [key, value] : field.members()) metadata_[key] = value.text();
    }
  }
  std::ranges::stable_sort(entries_, {},
                           [](const Entry& e) { return std::pair(e.offset, e.bytes); });
  int64_t end = header_bytes_;
  for (const Entry& entry : entries_) {
    if (entry.offset != end) {
      fail<InputError>("{}: '{:.200}' starts at offset {}, but what precedes it ends at {}.",
                       source, entry.name, entry.offset - header_bytes_, end - header_bytes_);
    }
    end += entry.bytes;
    index_.emplace(entry.name, index_.size());
  }
  if (const int64_t size = file_.size(); size != end) {
    fail<InputError>("{} is {}: it has {} bytes, but its header describes {}.", path,
                     size < end ? "cut short" : "too long", size, end);
  }
}

const Entry* Reader::find(const std::string& name) const {
  const auto found = index_.find(name);
  return found == index_.end() ? nullptr : &entries_[found->second];
}

const Entry& Reader::at(const std::string& name) const {
  const Entry* entry = find(name);
  if (entry == nullptr) fail<InputError>("{} has no tensor '{}'.", file_.path(), name);
  return *entry;
}

void Reader::read(const Entry& entry, int64_t first, int64_t count, void* into) const {
  if (first < 0 || count < 0 || count > entry.shape.numel() - first) {
    fail("cannot read {} elements from {} on of '{}' in {}, whose shape is {}", count, first,
         entry.name, file_.path(), entry.shape);
  }
  const int64_t size = find_type(entry.type)->size;
  file_.read(entry.offset + first * size, into, count * size);
  file_.require_unchanged(version_);
}

void Reader::read_floats(const Entry& entry, int64_t first, int64_t count, float* into) const {
  const std::optional<DType> dtype = type_named(entry.type);
  if (!dtype || !is_floating(*dtype)) {
    fail<InputError>("'{}' in {} has the type {}. Convert it to F32, BF16 or F16.", entry.name,
                     file_.path(), entry.type);
  }
  read(entry, first, count, into);
  widen(*dtype, into, count);
}

Writer::Writer(const std::string& path, const std::vector<Declaration>& tensors,
               const std::map<std::string, std::string>& metadata)
    : header_(make_header(tensors, metadata, missing_)), file_(File::create(path)) {
  file_.append(header_);
}

void Writer::append(const void* from, int64_t bytes) {
  if (bytes > missing_) fail("{} got {} bytes more than declared", file_.path(), bytes - missing_);
  file_.append(from, bytes);
  missing_ -= bytes;
}

File Writer::finish() {
  if (missing_ > 0) fail("{} got {} bytes fewer than declared", file_.path(), missing_);
  return std::move(file_);
}

}  // namespace lockstep::safetensors
