#include "models/hub/cache.hpp"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>

#include "models/file_names.hpp"
#include "models/hub/client.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"
#include "runtime/messages.hpp"

namespace lockstep {
namespace hub {
namespace {

namespace fs = std::filesystem;

struct Name {
  std::string repository;
  std::string revision;
};

Name split_name(const std::string& text) {
  const size_t at = text.find('@');
  return {text.substr(0, at), at == std::string::npos ? "main" : text.substr(at + 1)};
}

/// Held until the file is closed.
File wait_for_lock(const fs::path& path) {
  make_folders(path.parent_path());
  File file = File::open_log(path);
  while (!file.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return file;
}

/// What this process has learned and no file may record, by the hub's address and a path in the
/// cache.
class Memory {
 public:
  bool has(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    return keys_.contains(key);
  }
  void add(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    keys_.insert(key);
  }

 private:
  std::mutex mutex_;
  std::set<std::string> keys_;
};

Memory& asked_in_vain() {
  static Memory memory;
  return memory;
}

/// Such as "main" or "refs/pr/1".
bool is_revision(const std::string& text) {
  const size_t slash = text.find('/');
  return is_plain_name(text.substr(0, slash)) && std::ranges::count(text, '/') < 16 &&
         (slash == std::string::npos || is_revision(text.substr(slash + 1)));
}

std::string in_url(const std::string& revision) {
  std::string encoded;
  for (const char c : revision) encoded += c == '/' ? "%2F" : std::string(1, c);
  return encoded;
}

/// One revision of one model. The first commit found serves all its files, and stays in use.
class Snapshot {
 public:
  Snapshot(Settings settings, const std::string& name)
      : settings_(std::move(settings)), name_(split_name(name)) {
    std::string folder = "models--" + name_.repository;
    if (const size_t slash = folder.find('/'); slash != std::string::npos) {
      folder.replace(slash, 1, "--");
    }
    root_ = fs::absolute(settings_.cache) / folder;
    locks_ = root_.parent_path() / ".locks" / folder;
    read_commit();
    was_cached_ = !commit_.empty();
  }

  fs::path folder() const { return root_ / "snapshots" / commit_; }
  bool holds(const std::string& file) const { return !commit_.empty() && is_file(folder() / file); }

  /// Whether the model has the file, which is then in the folder.
  bool fetch(const std::string& file) { return fetch(file, settings_.attempts); }

  /// A model that another client has cached must work without the hub, and without waiting for it.
  void fetch_if_reachable(const std::string& file) {
    const std::string key = settings_.endpoint + folder().string();
    if (asked_in_vain().has(key)) return;
    try {
      fetch(file, was_cached_ ? 1 : settings_.attempts);
    } catch (const Unreachable& error) {
      if (!was_cached_) throw;
      print_message("warning: using only what is cached in {}: {}\n", folder().string(),
                    error.what());
      asked_in_vain().add(key);
    }
  }

  [[noreturn]] void fail_missing(const std::string& file, const char* remedy) const {
    if (settings_.offline) {
      fail<InputError>(
          "{} is no folder, and the cache {} lacks its {}. Check the path, or let it download: "
          "that needs a network, and HF_HUB_OFFLINE unset.",
          name_.repository, settings_.cache, file);
    }
    fail<InputError>("{} is no folder, and {} has no {} for that name at the revision {}. {}",
                     name_.repository, settings_.endpoint, file, name_.revision, remedy);
  }

 private:
  bool fetch(const std::string& file, int attempts) {
    if (is_settled(file) || settings_.offline) return holds(file);
    const File lock = wait_for_lock(locks_ / "lockstep.lock");
    read_commit();  // another rank may have done the work meanwhile
    if (!is_settled(file)) ask_hub(file, attempts);
    return holds(file);
  }

  fs::path absence_mark(const std::string& file) const {
    return root_ / ".no_exist" / commit_ / file;
  }
  bool is_settled(const std::string& file) const {
    return holds(file) || (!commit_.empty() &&
                           (is_file(absence_mark(file)) ||
                            asked_in_vain().has(settings_.endpoint + absence_mark(file).string())));
  }

  void read_commit() {
    if (!commit_.empty()) return;
    std::string commit = name_.revision;
    std::ifstream(root_ / "refs" / name_.revision) >> commit;
    std::error_code error;
    if (is_plain_name(commit) && fs::exists(root_ / "snapshots" / commit, error)) commit_ = commit;
  }

  void ask_hub(const std::string& file, int attempts) {
    Settings asking = settings_;
    asking.attempts = attempts;
    const std::string revision = commit_.empty() ? in_url(name_.revision) : commit_;
    const auto [remote, lacking_commit] = look_up(
        asking,
        fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, name_.repository, revision, file));
    if (!remote) {
      if (commit_.empty()) return;
      // Other clients believe a mark for ever.
      if (lacking_commit == commit_) return write(absence_mark(file), "");
      return asked_in_vain().add(settings_.endpoint + absence_mark(file).string());
    }
    store_blob(*remote, file);
    const bool is_first = commit_.empty();
    if (is_first) commit_ = remote->commit;
    link(file, remote->etag);
    if (is_first && commit_ != name_.revision) write(root_ / "refs" / name_.revision, commit_);
  }

  void store_blob(const RemoteFile& remote, const std::string& file) const {
    const File lock = wait_for_lock(locks_ / (remote.etag + ".lock"));  // other clients take it
    const std::string blob = root_ / "blobs" / remote.etag;
    if (is_file(blob)) return;
    make_folders(root_ / "blobs");
    download(settings_, remote, blob + ".incomplete", name_.repository + "/" + file);
    rename_path(blob + ".incomplete", blob);
  }

  void link(const std::string& file, const std::string& etag) const {
    make_folders((folder() / file).parent_path());
    const fs::path blob = root_ / "blobs" / etag;
    std::error_code error;
    fs::remove(folder() / file, error);  // a link whose blob is gone
    fs::create_symlink(blob.lexically_relative((folder() / file).parent_path()), folder() / file,
                       error);
    if (error) rename_path(blob, folder() / file);  // a disk without links
  }

  static void write(const fs::path& path, const std::string& content) {
    make_folders(path.parent_path());
    replace_file(path, content);
  }

  Settings settings_;
  Name name_;
  fs::path root_;
  fs::path locks_;
  std::string commit_;  // empty until known
  bool was_cached_ = false;
};

void fetch_weights(Snapshot& snapshot) {
  if (snapshot.holds(kWeightsFile)) return;
  if (!snapshot.holds(kWeightsIndexFile) && snapshot.fetch(kWeightsFile)) return;
  if (!snapshot.fetch(kWeightsIndexFile)) {
    snapshot.fail_missing(kWeightsFile, "Convert its weights to safetensors.");
  }
  for (const std::string& shard : weight_files(snapshot.folder())) {
    if (!snapshot.fetch(shard)) snapshot.fail_missing(shard, "Its index names that file.");
  }
}

[[noreturn]] void fail_as_no_model(const std::string& model) {
  constexpr std::string_view kSite = "huggingface.co/";
  if (const size_t at = model.find(kSite); at != std::string::npos) {
    const std::string name = model.substr(at + kSite.size());
    fail<InputError>("that is the address of a model's page. Give its name alone: {}",
                     name.substr(0, name.find('/', name.find('/') + 1)));
  }
  if (model.ends_with(".gguf")) {
    fail<InputError>(
        "{} is a GGUF file, which Lockstep writes but does not read. Give the run or the Hugging "
        "Face model that it was made from.",
        model);
  }
  fail<InputError>(
      "'{}' is no folder. Give a run folder, a Hugging Face folder, or a name such as "
      "openai-community/gpt2.",
      model);
}

}  // namespace

std::string fetch_model(const Settings& settings, const std::string& name, ModelFiles files) {
  Snapshot snapshot(settings, name);
  // Another client may have cached a tokenizer alone.
  const bool needs_config = files == ModelFiles::all || !snapshot.holds(kTokenizerFile);
  if (needs_config && !snapshot.fetch(kConfigFile)) {
    snapshot.fail_missing(kConfigFile, "Check the path or the name.");
  }
  if (files == ModelFiles::all) fetch_weights(snapshot);
  for (const char* file : kAllTokenizerFiles) snapshot.fetch_if_reachable(file);
  snapshot.fetch_if_reachable(kGenerationFile);
  return snapshot.folder();
}

}  // namespace hub

bool is_model_name(const std::string& text) {
  const auto [repository, revision] = hub::split_name(text);
  const size_t slash = repository.find('/');
  return is_plain_name(repository.substr(0, slash)) &&
         is_plain_name(repository.substr(slash + 1)) && hub::is_revision(revision);
}

std::string find_model(const std::string& model, ModelFiles files) {
  std::error_code error;
  if (std::filesystem::is_directory(model, error)) return model;
  if (is_file(model) || !is_model_name(model)) hub::fail_as_no_model(model);
  try {
    return hub::fetch_model(hub::Settings::from_environment(), model, files);
  } catch (const InputError& refusal) {
    // A mistyped run folder, such as runs/tund, has the form of a name.
    if (!std::filesystem::is_directory(std::filesystem::path(model).parent_path(), error)) throw;
    fail<InputError>("there is no folder {}. Check the path. As a model's name it fails too: {}",
                     model, refusal.what());
  }
}

}  // namespace lockstep
