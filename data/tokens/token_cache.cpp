#include "data/tokens/token_cache.hpp"

#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "runtime/build_id.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEntryPrefix = "lockstep-entry-";
constexpr const char* kSummaryFile = "summary";

std::string spelled(const XXH128_hash_t& hash) {
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

/// The first line of a summary file, by which a store that was cut short is noticed.
std::string sizes_of(const TokenCache::Stores& stores) {
  std::string line;
  for (const auto& store : stores) line += fmt::format("{} ", store->size());
  return line + "\n";
}

std::optional<TokenCache::Entry> open_entry(const fs::path& path, int stores) {
  TokenCache::Entry entry{.was_cached = true};
  try {
    entry.summary = File::open(path / kSummaryFile).read_all(INT32_MAX);
    for (int i = 0; i < stores; ++i) {
      entry.stores.push_back(
          std::make_shared<ByteStore>(ByteStore::open(path / std::to_string(i))));
    }
  } catch (const InputError&) {
    return std::nullopt;  // not there, or partly deleted
  }
  const std::string sizes = sizes_of(entry.stores);
  if (!entry.summary.starts_with(sizes)) return std::nullopt;
  entry.summary.erase(0, sizes.size());
  std::error_code may_be_read_only;
  fs::last_write_time(path, fs::file_time_type::clock::now(), may_be_read_only);
  return entry;
}

/// A run that still uses one has its files open.
void remove_unused_entries(const std::string& folder) {
  const auto oldest = fs::file_time_type::clock::now() - std::chrono::days(30);
  std::error_code error;
  for (const fs::directory_entry& each : fs::directory_iterator(folder, error)) {
    if (!each.path().filename().string().starts_with(kEntryPrefix)) continue;
    if (each.last_write_time(error) < oldest && !error) fs::remove_all(each.path(), error);
  }
}

TokenCache::Entry fill_entry(const fs::path& path, int stores, const TokenCache::Fill& fill) {
  const fs::path partial = path.string() + ".partial";
  remove_path(partial);
  make_folders(partial);
  TokenCache::Entry entry;
  try {
    for (int i = 0; i < stores; ++i) {
      entry.stores.push_back(
          std::make_shared<ByteStore>(ByteStore::create(partial / std::to_string(i))));
    }
    entry.summary = fill(entry.stores);
    for (int i = 0; i < stores; ++i) {
      entry.stores[i]->finish();
      sync_path(partial / std::to_string(i));
    }
    replace_file(partial / kSummaryFile, sizes_of(entry.stores) + entry.summary);
  } catch (const Error&) {
    remove_path(partial);
    throw;
  }
  remove_path(path);
  rename_path(partial, path);
  return entry;
}

std::string hash_of_content(const std::string& path) {
  const File file = File::open(path);
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(),
                                                                              XXH3_freeState);
  XXH3_128bits_reset(state.get());
  const int64_t size = file.size();
  std::string block(std::min<int64_t>(size, 1 << 18), '\0');
  for (int64_t done = 0; done < size; done += std::ssize(block)) {
    const int64_t bytes = std::min<int64_t>(size - done, std::ssize(block));
    file.read(done, block.data(), bytes);
    XXH3_128bits_update(state.get(), block.data(), bytes);
  }
  return spelled(XXH3_128bits_digest(state.get()));
}

}  // namespace

std::string hash_of_text(std::string_view text) {
  return spelled(XXH3_128bits(text.data(), text.size()));
}

TokenCache::TokenCache(std::string folder, bool keeps) : folder_(std::move(folder)), keeps_(keeps) {
  make_folders(folder_);
  scratch();
}

std::shared_ptr<ByteStore> TokenCache::scratch() const {
  if (folder_.empty()) return std::make_shared<ByteStore>();
  std::string path = folder_ + "/" + kEntryPrefix + "XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) {
    fail("cannot write in {}: {}.", folder_, std::generic_category().message(errno));
  }
  close(descriptor);
  auto store = std::make_shared<ByteStore>(ByteStore::create(path));
  remove_path(path);
  return store;
}

TokenCache::Entry TokenCache::fetch(const std::string& key, int stores, const Fill& fill) const {
  if (key.empty() || !keeps_) {
    Entry entry;
    for (int i = 0; i < stores; ++i) entry.stores.push_back(scratch());
    entry.summary = fill(entry.stores);
    for (const auto& store : entry.stores) store->finish();
    return entry;
  }
  // Another build may read data otherwise, so it has entries of its own.
  const std::string path =
      folder_ + "/" + kEntryPrefix + hash_of_text(linker_build_id(kEntryPrefix) + key);
  if (auto entry = open_entry(path, stores)) return *entry;
  remove_unused_entries(folder_);
  const File lock = File::open_log(path + ".lock");
  while (!lock.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  if (auto entry = open_entry(path, stores)) return *entry;
  return fill_entry(path, stores, fill);
}

std::string TokenCache::hash_of_file(const std::string& path) const {
  constexpr int64_t kQuicklyHashed = 64 << 20;
  constexpr int64_t kCoarsestClock = 2;  // seconds
  struct stat status {};
  if (!keeps_ || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  if (status.st_size <= kQuicklyHashed || std::time(nullptr) - status.st_ctime <= kCoarsestClock) {
    return hash_of_content(path);
  }
  // No program can change a file and keep its time of change.
  const std::string identity =
      fmt::format("file {} {} {} {} {}", fs::absolute(path).string(), status.st_ino, status.st_size,
                  status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  return fetch(identity, 0, [&](const Stores&) { return hash_of_content(path); }).summary;
}

}  // namespace lockstep
