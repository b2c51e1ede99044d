#include "zero/checkpoint/manifest.hpp"

#include <xxhash.h>

#include <charconv>
#include <cmath>
#include <utility>

#include "runtime/fail.hpp"
#include "runtime/io/json.hpp"
#include "runtime/io/safetensors.hpp"

namespace lockstep::zero {
namespace {

using Json = nlohmann::json;

// Far beyond any run, and small enough that counting on cannot overflow.
constexpr int64_t kMaxSteps = INT64_MAX / 2;

// Many readers of JSON round integers of 64 bits.
std::string hex(uint64_t value) { return fmt::format("{:016x}", value); }

uint64_t read_hex(const JsonField& field) {
  const std::string& text = field.text();
  uint64_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, 16);
  if (hex(value) != text) field.reject("must be 16 hexadecimal digits");
  return value;
}

Settings read_settings(const JsonField& field) {
  Settings settings;
  for (const auto& [key, value] : field.members()) settings[key] = value.text();
  return settings;
}

Json to_json(const SavedEngine& engine) {
  for (const double rate : engine.rates) {
    if (!std::isfinite(rate)) fail("cannot save the learning rate {}; set a finite one", rate);
  }
  const TrainingPosition& position = engine.position;
  return {{"steps", position.steps},
          {"random_key", hex(position.random_key)},
          {"loss_scale", engine.loss_scaler.scale},
          {"clean_steps", engine.loss_scaler.clean_steps},
          {"skipped_in_a_row", position.skipped_in_a_row},
          {"skipped_steps", position.skipped_steps},
          {"tolerated_overflows", engine.loss_scaler.tolerated_overflows},
          {"loops", engine.loops},
          {"recipe", engine.recipe},
          {"rates", engine.rates},
          {"updates", engine.updates},
          {"omitted", engine.omitted}};
}

SavedEngine read_engine(const JsonField& field) {
  SavedEngine engine{
      .position = {.steps = field["steps"].count(kMaxSteps),
                   .skipped_steps = field["skipped_steps"].count(field["steps"].count(kMaxSteps)),
                   .skipped_in_a_row = field["skipped_in_a_row"].count(kMaxSteps),
                   .random_key = read_hex(field["random_key"])},
      .loss_scaler = {.scale = field["loss_scale"].number(),
                      .clean_steps = field["clean_steps"].count(kMaxSteps),
                      .tolerated_overflows = field["tolerated_overflows"].count(kMaxSteps)},
      .loops = field["loops"].count(kMaxSteps),
      .recipe = read_settings(field["recipe"])};
  if (engine.loss_scaler.scale <= 0) field["loss_scale"].reject("must be positive");
  for (const JsonField& rate : field["rates"].items()) engine.rates.push_back(rate.number());
  for (const auto& [name, updates] : field["updates"].members()) {
    engine.updates[name] = updates.count(kMaxSteps);
  }
  for (const JsonField& name : field["omitted"].items()) engine.omitted.push_back(name.text());
  return engine;
}

Json to_json(const SavedTensor& tensor) {
  Json pieces = Json::array();
  for (const auto& [file, range] : tensor.pieces) pieces.push_back({file, range.count});
  return {{"dtype", safetensors::type_name(tensor.dtype)},
          {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
          {"pieces", std::move(pieces)}};
}

SavedTensor read_tensor(const JsonField& field, int64_t files) {
  const std::optional<DType> dtype = safetensors::type_named(field["dtype"].text());
  if (!dtype) field["dtype"].reject("is no known type");
  SavedTensor tensor{*dtype, field["shape"].shape()};
  const int64_t elements = tensor.shape.numel();
  int64_t end = 0;
  for (const JsonField& piece : field["pieces"].items()) {
    const std::vector<JsonField> pair = piece.items(2);
    const int64_t count = pair[1].count(elements - end);
    if (count == 0) piece.reject("is empty");
    tensor.pieces.push_back({pair[0].count(files - 1), {end, count}});
    end += count;
  }
  if (end != elements) field.reject(fmt::format("has pieces for {} of {} elements", end, elements));
  return tensor;
}

SavedFile read_file(const JsonField& field) {
  const std::string& name = field["name"].text();
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '.'; };
  if (!name.ends_with(".safetensors") || !std::ranges::all_of(name, is_plain)) {
    field["name"].reject("must name a .safetensors file in the checkpoint's own folder");
  }
  return {name, read_hex(field["checksum"])};
}

// One line for each member of the outer two levels.
std::string format_members(const Json& json) {
  std::string text;
  for (const auto& [key, value] : json.items()) {
    text += fmt::format("{} \"{}\": ", text.empty() ? "" : ",\n", key);
    if (!value.is_object() || value.empty()) {
      text += value.dump();
      continue;
    }
    const char* separator = "{\n";
    for (const auto& [name, member] : value.items()) {
      text += fmt::format("{}  {}: {}", std::exchange(separator, ",\n"), Json(name).dump(),
                          member.dump());
    }
    text += "\n }";
  }
  return text + "\n}\n";
}

}  // namespace

std::string seal_manifest(std::string_view rest) {
  return fmt::format("{{\"checksum\": \"{}\",\n{}", hex(XXH3_64bits(rest.data(), rest.size())),
                     rest);
}

std::string format_manifest(const Manifest& manifest) {
  Json json{{"format_version", Manifest::kFormatVersion},
            {"step", manifest.step},
            {"random", {{"key", hex(manifest.random.key)}, {"draws", manifest.random.ordinal}}},
            {"recipe", manifest.recipe},
            {"engines", Json::object()},
            {"files", Json::array()},
            {"tensors", Json::object()}};
  for (const auto& [name, engine] : manifest.engines) json["engines"][name] = to_json(engine);
  for (const auto& [name, checksum] : manifest.files) {
    json["files"].push_back({{"name", name}, {"checksum", hex(checksum)}});
  }
  for (const auto& [name, tensor] : manifest.tensors) json["tensors"][name] = to_json(tensor);
  std::string text;
  try {
    text = seal_manifest(format_members(json));
  } catch (const Json::type_error& error) {
    fail("a checkpoint's names and recipe must be UTF-8: {}", error.what());
  }
  if (std::ssize(text) > Manifest::kMaxBytes) {
    fail("a manifest of {} bytes could not be read again; the most is {}", text.size(),
         Manifest::kMaxBytes);
  }
  return text;
}

Manifest parse_manifest(const std::string& text, const std::string& path) {
  const Json json = parse_json(text, path);
  const JsonField root(json, path);
  const int64_t version = root["format_version"].count();
  if (version > Manifest::kFormatVersion) {
    fail<NewerFormat>(
        "{} has format version {}, but this Lockstep reads up to {}. Update Lockstep.", path,
        version, Manifest::kFormatVersion);
  }
  if (seal_manifest(std::string_view(text).substr(text.find('\n') + 1)) != text) {
    fail<InputError>("{} does not match its checksum.", path);
  }
  Manifest manifest{.step = root["step"].count(kMaxSteps),
                    .random = {read_hex(root["random"]["key"]),
                               static_cast<uint64_t>(root["random"]["draws"].count())},
                    .recipe = read_settings(root["recipe"])};
  for (const auto& [name, field] : root["engines"].members()) {
    manifest.engines[name] = read_engine(field);
  }
  for (const JsonField& field : root["files"].items()) manifest.files.push_back(read_file(field));
  for (const auto& [name, field] : root["tensors"].members()) {
    manifest.tensors[name] = read_tensor(field, std::ssize(manifest.files));
  }
  return manifest;
}

}  // namespace lockstep::zero
