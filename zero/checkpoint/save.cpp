#include "zero/checkpoint/save.hpp"

#include <cstdio>
#include <utility>

#include "dist/wire.hpp"
#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/held_folder.hpp"
#include "zero/checkpoint/together.hpp"

namespace lockstep::zero {

Save::Save(Commit commit, Manifest manifest, const std::vector<Source>& sources, bool may_snapshot)
    : commit_(std::move(commit)) {
  const std::string name = tensor_file_name(rank());
  std::vector<File> files;
  std::unique_ptr<Snapshot> rest;
  const std::vector<std::string> checksums = or_abandon("writing a checkpoint", [&] {
    WrittenFile written =
        write_tensor_file(commit_.unsynced_path(name), sources, rank(), may_snapshot);
    rest = std::move(written.rest);
    files.push_back(std::move(written.file));
    return dist::Writer().put(written.checksum).bytes();
  });
  or_abandon("writing a manifest", [&] {
    if (rank() != 0) return "";
    for (int each = 0; each < commit_.ranks; ++each) {
      manifest.files.push_back(
          {tensor_file_name(each), dist::Reader(checksums[each]).get<uint64_t>()});
    }
    for (const Source& source : sources) {
      manifest.tensors[source.name] = describe(source, commit_.ranks);
    }
    files.push_back(File::create(commit_.unsynced_path(Manifest::kFileName)));
    files.back().append(format_manifest(manifest));
    return "";
  });
  // The thread may not use the transport, so the last rank whose file is safe does the rest.
  auto finish = [commit = commit_, name, files = std::move(files), rest = std::move(rest),
                 hook = file_hook()]() mutable {
    file_hook() = hook;
    if (const auto snapshot = std::move(rest)) files[0].append(snapshot->bytes());
    for (const File& file : std::exchange(files, {})) file.sync();
    commit.mark_synced(name);
    return commit.all_synced() && commit.finish();
  };
  finished_here_ = std::async(std::launch::async, std::move(finish));
}

Save::~Save() {
  try {
    if (finished_here_.valid()) finished_here_.get();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "warning: saving a checkpoint failed: %s\n", error.what());
  }
}

void Save::wait() {
  const std::vector<std::string> finished = or_abandon(
      "waiting for a checkpoint", [&] { return finished_here_.get() ? "finished" : ""; });
  if (std::ranges::find(finished, "finished") != finished.end()) return;
  // A network file system may have shown no rank the files of all others yet.
  or_abandon("finishing a checkpoint", [&] {
    if (rank() == 0 && !commit_.finish()) fail("something else has removed its files.");
    return "";
  });
}

std::vector<std::string> Save::or_abandon(const char* purpose,
                                          const std::function<std::string()>& work) const {
  try {
    return together(purpose, work);
  } catch (const JobError&) {
    throw;
  } catch (const Error& error) {
    if (rank() == 0) commit_.abandon();
    fail("saving {} failed: {}", with_present_names(commit_.path()), error.what());
  }
}

}  // namespace lockstep::zero
