#include "zero/checkpoint/load.hpp"

#include <filesystem>

#include "dist/wire.hpp"
#include "lockstep/dist/job.hpp"
#include "nn/quantized_parameter.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"
#include "zero/checkpoint/folder.hpp"
#include "zero/checkpoint/together.hpp"

namespace lockstep {
namespace zero {
namespace {

// Rank 0 looks, since the others may see a shared folder late.
std::vector<std::string> candidates(const std::string& path) {
  const std::string bytes = on_first_rank("listing checkpoints", [&] {
    std::vector<std::string> paths;
    for (const SavedStep& saved : saved_steps(path)) paths.push_back(saved.path);
    std::error_code error;
    if (std::filesystem::exists(path + "/" + Manifest::kFileName, error)) paths = {path};
    return dist::Writer().put(paths).bytes();
  });
  return dist::Reader(bytes).get<std::vector<std::string>>();
}

// The damage that `work` reports, or nothing.
std::optional<std::string> damage_in(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const NewerFormat&) {
    throw;
  } catch (const InputError& error) {
    return error.what();
  }
}

std::optional<std::string> try_to_load(const std::string& path, const Loading& loading,
                                       Loaded& loaded) {
  const auto open = [&] {
    const std::string file = path + "/" + Manifest::kFileName;
    const std::string text = on_first_rank(
        "reading a manifest", [&] { return File::open(file).read_all(Manifest::kMaxBytes); });
    loaded.reader = std::make_shared<TensorReader>(path, parse_manifest(text, file));
  };
  if (auto damage = damage_in(open)) return damage;
  loading.check(*loaded.reader);
  return damage_in([&] {
    together("loading a checkpoint", [&] {
      loaded.checkpoint.user = read_user_state(*loaded.reader);
      loading.read(*loaded.reader);
      return "";
    });
  });
}

// The ranks share the work of finding damage now, while an earlier checkpoint can still be chosen.
void verify_weights(TensorReader& reader, const std::string& name) {
  Partitioner partitioner(world_size());
  std::vector<float> values(kTransferElements);
  for (const auto& entry : reader.manifest().tensors) {
    const std::string& key = entry.first;
    if (!key.starts_with(weights_key(name, ""))) continue;
    reader.require_pieces(key);  // which opens them, before a run that still goes on removes them
    const Range mine = partitioner.keep_whole(entry.second.shape.numel()).of(rank());
    for_each_piece(mine.count, kTransferElements,
                   [&](Range piece) { reader.read(key, piece, values.data()); });
  }
}

// The model's parameters by the engine that held them. The first engine stands in for none.
std::map<std::string, std::vector<NamedTensor>> by_engine(const Manifest& manifest,
                                                          const ModuleBase& model,
                                                          const std::vector<std::string>& engines) {
  std::map<std::string, std::vector<NamedTensor>> parameters;
  for (const std::string& name : engines) parameters[name];
  for (const NamedTensor& parameter : model.named_parameters()) {
    const auto holder = std::ranges::find_if(engines, [&](const std::string& name) {
      const auto saved = manifest.engines.find(name);
      return saved != manifest.engines.end() && saved->second.updates.contains(parameter.name);
    });
    parameters[holder == engines.end() ? engines[0] : *holder].push_back(parameter);
  }
  return parameters;
}

void load_lazily(const Tensor& parameter, const std::shared_ptr<TensorReader>& reader,
                 const std::string& key) {
  if (!reader->manifest().tensors.contains(key)) return;  // omitted
  if (quantized_of(parameter) != nullptr) {
    return initialize_blocks(parameter,
                             [reader, key](uint8_t* bytes, int64_t first, int64_t count) {
                               reader->read(key, {first, count}, bytes);
                             });
  }
  initialize(parameter, Init([reader, key](float* values, int64_t first, int64_t count, uint64_t) {
               reader->read_floats(key, {first, count}, values);
             }));
}

}  // namespace

std::optional<Loaded> load_newest(const std::string& path, const Loading& loading) {
  Loaded loaded;
  std::string all_damage;
  std::vector<std::string> listed = candidates(path);
  for (size_t next = 0; next < listed.size();) {
    const std::string candidate = listed[next++];
    if (const std::optional<std::string> damage = try_to_load(candidate, loading, loaded)) {
      // A run that still goes on may have replaced it with a newer one.
      if (auto now = candidates(path); !now.empty() && std::ranges::count(now, candidate) == 0) {
        listed = std::move(now);
        next = 0;
        loaded = {};
        all_damage.clear();
        continue;
      }
      loaded.checkpoint.damage.push_back(*damage);
      loaded.damaged_paths.push_back(candidate);
      all_damage += "\n  " + *damage;
      continue;
    }
    if (!all_damage.empty() && rank() == 0) {
      print_message("warning: going back to {}, since what is newer is damaged:{}\n", candidate,
                    all_damage);
    }
    loaded.checkpoint.step = loaded.reader->manifest().step;
    loaded.checkpoint.path = candidate;
    return loaded;
  }
  if (all_damage.empty()) return {};
  fail<InputError>(
      "{} holds no whole checkpoint:{}\nRestore the files from a copy, or start again in another "
      "folder.",
      path, all_damage);
}

}  // namespace zero

LoadedCheckpoint load_weights(const std::string& path, ModuleBase& model,
                              const std::vector<std::string>& engines) {
  if (engines.empty()) fail<InputError>("load_weights needs the name of at least one engine");
  std::map<std::string, std::vector<NamedTensor>> parameters;
  const auto check = [&](const zero::TensorReader& reader) {
    parameters = zero::by_engine(reader.manifest(), model, engines);
    for (const auto& [name, held] : parameters) {
      require_same_model(reader, name, held, model.named_buffers());
    }
  };
  const auto read = [&](zero::TensorReader& reader) {
    for (const std::string& name : engines) zero::verify_weights(reader, name);
    restore_buffers(reader, engines[0], model);
  };
  const std::optional<zero::Loaded> loaded = zero::load_newest(path, {check, read});
  if (!loaded) fail<InputError>("{} holds no checkpoint. Give a folder that has one.", path);
  for (const auto& [name, held] : parameters) {
    for (const auto& [parameter, tensor] : held) {
      zero::load_lazily(tensor, loaded->reader, zero::weights_key(name, parameter));
    }
  }
  return loaded->checkpoint;
}

}  // namespace lockstep
