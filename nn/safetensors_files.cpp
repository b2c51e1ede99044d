#include "nn/safetensors_files.hpp"

#include <filesystem>
#include <set>

#include "autograd/tape/arrays.hpp"

namespace lockstep {
namespace {

std::set<std::string> safetensors_files(const std::filesystem::path& path) {
  std::error_code error;
  if (!is_directory(path, error)) return {path};
  if (exists(path / "model.safetensors", error)) return {path / "model.safetensors"};
  std::set<std::string> all;
  std::set<std::string> shards;
  for (const auto& file : std::filesystem::directory_iterator(path, error)) {
    if (file.path().extension() != ".safetensors") continue;
    all.insert(file.path());
    const std::string name = file.path().filename();
    if (name.starts_with("model-") && name.find("-of-") != std::string::npos) {
      shards.insert(file.path());
    }
  }
  if (all.empty()) {
    fail<InputError>("{} holds no .safetensors file. Give a folder that has one, or the file.",
                     path.string());
  }
  return shards.empty() ? all : shards;
}

}  // namespace

DType TensorInFile::dtype() const {
  if (const std::optional<DType> type = safetensors::type_named(entry->type)) return *type;
  fail<InputError>("{}: {} is of the type {}, which Lockstep lacks. Convert it, such as to F32.",
                   reader->file().path(), entry->name, entry->type);
}

Tensor TensorInFile::read() const {
  Tensor values = empty(entry->shape, dtype(), Device::cpu);
  if (values.numel() > 0) reader->read(*entry, 0, values.numel(), acquire(values).address);
  return values;
}

std::map<std::string, TensorInFile> open_safetensors(const std::string& path) {
  std::map<std::string, TensorInFile> tensors;
  for (const std::string& file : safetensors_files(path)) {
    const auto reader = std::make_shared<const safetensors::Reader>(file);
    for (const safetensors::Entry& entry : reader->entries()) {
      const auto [known, is_new] = tensors.emplace(entry.name, TensorInFile{reader, &entry});
      if (is_new) continue;
      fail<InputError>("{} and {} both hold the tensor {}. Give one of the files, not the folder.",
                       known->second.reader->file().path(), file, entry.name);
    }
  }
  return tensors;
}

}  // namespace lockstep
