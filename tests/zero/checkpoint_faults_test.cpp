// Checkpoints on disks that fail, and files that are damaged.
#include <future>
#include <mutex>

#include "tests/zero/checkpointed.hpp"
#include "zero/checkpoint/manifest.hpp"

namespace lockstep::testing::checkpoint_faults_test {
namespace {

namespace fs = std::filesystem;

/// Steps 1 and 2, saved by two ranks.
struct SavedRun : ScratchDir {
  SavedRun() {
    hashes = run_in({2, 1, {.stage = 3}}, [&](const Layout& layout, Observed& seen) {
               Training training(layout);
               Checkpoints checkpoints(path(), training.engine);
               for (int step = 0; step <= 3; ++step) {
                 training.run_to(step);
                 seen.add(training.engine.weights_hash());
                 if (step == 1 || step == 2) checkpoints.save(step, {.values = {{"note", "text"}}});
               }
               checkpoints.wait();
             }).texts;
  }

  fs::path file(const std::string& name) const { return path() / "step-00000002" / name; }

  std::vector<std::string> hashes;  // after each step
};

TEST_CASE("case 24: a save that fails at any change leaves a whole checkpoint") {
  const int ranks = GENERATE(1, 2);
  const bool crashes = GENERATE(false, true);
  const SavedRun saved;
  std::set<int64_t> surviving_steps;
  for (int change = 0;; ++change) {
    CAPTURE(ranks, crashes, change);
    const ScratchDir folder;
    fs::copy(saved.path(), folder.path(), fs::copy_options::recursive);
    FailingDisk disk(change, crashes);
    const Observed failed =
        run_in({ranks, 1, {.stage = 3}}, [&](const Layout& layout, Observed& seen) {
          Training training(layout);
          Checkpoints checkpoints(folder.path(), training.engine, {.keep = 1});
          checkpoints.load();
          training.run_to(3);
          file_hook() = disk.hook();
          seen.add_error_of([&] {
            checkpoints.save(3);
            checkpoints.wait();
          });
          training.run_to(4);  // the ranks are still in step
        });
    if (!disk.has_failed()) {
      CHECK(failed.texts[0] == "no error");
      CHECK(change > 20);
      break;
    }
    REQUIRE_THAT(failed.texts[0], mentions("No space left") && mentions(folder.path()));

    Training training;
    Checkpoints checkpoints(folder.path(), training.engine, {.keep = 1});
    const LoadedCheckpoint loaded = checkpoints.load().value();
    REQUIRE(loaded.damage.empty());
    REQUIRE(training.engine.weights_hash() == saved.hashes.at(loaded.step));
    surviving_steps.insert(loaded.step);
    checkpoints.save(4);
    checkpoints.wait();
    REQUIRE(names_in(folder.path()) == Names{"step-00000004"});
  }
  CHECK(surviving_steps == std::set<int64_t>{2, 3});
}

TEST_CASE("all is synced before a checkpoint appears, and that before an old one goes") {
  const SavedRun saved;
  std::mutex mutex;
  Names unsynced;
  std::vector<Names> unsynced_at_folder_renames;
  const FileHook watch = [&](FileChange change, const std::string& held) {
    const std::lock_guard lock(mutex);
    const std::string path =
        fs::weakly_canonical(held);  // each rank has its own hold on the folder
    if (change == FileChange::rename && fs::is_directory(path)) {
      unsynced_at_folder_renames.push_back(unsynced);
    }
    if (change == FileChange::write) unsynced.insert(path);
    if (change == FileChange::sync) unsynced.erase(path);
    // Of the ranks that try to rename the manifest, only the first does.
    if (change == FileChange::create || (change == FileChange::rename && fs::exists(path))) {
      unsynced.insert(fs::path(path).parent_path());
    }
    return 0;
  };
  run_in({3}, [&](const Layout& layout, Observed&) {
    Training training(layout);
    Checkpoints checkpoints(saved.path(), training.engine);
    file_hook() = watch;
    checkpoints.save(3);
    checkpoints.wait();
  });
  CHECK(unsynced_at_folder_renames == std::vector<Names>(2));
  CHECK(names_in(saved.path()) == Names{"step-00000002", "step-00000003"});
}

TEST_CASE("training goes on while a save waits for the disk") {
  const SavedRun saved;
  std::promise<void> disk_is_done;
  const Observed seen = run_in({}, [&](const Layout& layout, Observed& seen) {
    Training training(layout);
    Checkpoints checkpoints(saved.path(), training.engine, {.keep = 0});
    training.run_to(3);
    file_hook() = [done = disk_is_done.get_future().share()](FileChange change, const auto& path) {
      if (change == FileChange::sync && path.ends_with(".unsynced")) done.wait();
      return 0;
    };
    checkpoints.save(3);
    training.run_to(5);
    seen.add(fs::exists(saved.path() / "step-00000003"));
    disk_is_done.set_value();
    checkpoints.load();
    seen.add(training.engine.weights_hash());
  });
  CHECK(seen.numbers[0] == 0);
  CHECK(seen.texts[0] == saved.hashes[3]);
  CHECK(names_in(saved.path()).size() == 3);
}

TEST_CASE("damage that one rank finds sends all back to the same step") {
  const SavedRun saved;
  const std::string name =
      GENERATE("manifest.json", "rank-00000.safetensors", "rank-00001.safetensors");
  const int kind = GENERATE(0, 1, 2, 3);
  CAPTURE(name, kind);
  const auto middle = static_cast<int64_t>(fs::file_size(saved.file(name)) / 2);
  if (kind == 0) flip_bit(saved.file(name), middle);
  if (kind == 1) fs::resize_file(saved.file(name), middle);
  if (kind == 2) fs::remove(saved.file(name));
  if (kind == 3) {
    if (name == "manifest.json") return;  // its files would be the ones to blame
    overwrite(saved.file(name), read_whole_file(saved.path() / "step-00000001" / name));
  }
  const Observed seen = run_in({3, 1, {.stage = 3}}, [&](const Layout& layout, Observed& seen) {
    Training training(layout);
    Checkpoints checkpoints(saved.path(), training.engine);
    seen.add(checkpoints.load()->damage.at(0));
    seen.add(training.engine.weights_hash());
    training.run_to(3);
    seen.add(training.engine.weights_hash());
    checkpoints.save(3);
    checkpoints.wait();
  });
  CHECK_THAT(seen.texts[0], mentions(saved.file(name)));
  CHECK(seen.texts[1] == saved.hashes[1]);
  CHECK(seen.texts[2] == saved.hashes[3]);
  CHECK(names_in(saved.path()) == Names{"step-00000001", "step-00000002.damaged", "step-00000003"});
}

TEST_CASE("a flipped bit anywhere is noticed, and is never a fresh start") {
  const SavedRun saved;
  fs::remove_all(saved.path() / "step-00000001");
  Training training;
  Checkpoints checkpoints(saved.path(), training.engine);
  Dice dice(1);
  for (const std::string& name : names_in(saved.file(""))) {
    const auto size = static_cast<int64_t>(fs::file_size(saved.file(name)));
    for (int i = 0; i < 90; ++i) {
      // The header and the checksums get their share.
      const int64_t position = i < 30   ? dice.below(size)
                               : i < 60 ? dice.below(200)
                                        : ~dice.below(200);
      CAPTURE(name, position);
      flip_bit(saved.file(name), position);
      REQUIRE_THROWS_WITH(checkpoints.load(), mentions("no whole checkpoint") && mentions(name));
      flip_bit(saved.file(name), position);
    }
  }
  CHECK(checkpoints.load()->step == 2);
}

TEST_CASE("a manifest whose checksum is right is still checked") {
  const SavedRun saved;
  fs::remove_all(saved.path() / "step-00000001");
  const std::string sealed = read_whole_file(saved.file("manifest.json"));
  const std::string original = sealed.substr(sealed.find('\n') + 1);
  Training training;
  const auto load = [&](const std::string& rest) {
    overwrite(saved.file("manifest.json"), zero::seal_manifest(rest));
    Checkpoints(saved.path(), training.engine).load();
  };
  const auto load_with = [&](const std::string& from, const std::string& to) {
    load(std::string(original).replace(original.find(from), from.size(), to));
  };

  SECTION("by name") {
    for (const char* path : {"../step-00000002/rank-00000", "/rank-00000", "a\\u0000"}) {
      CHECK_THROWS_WITH(load_with("rank-00000", path), mentions("checkpoint's own folder"));
    }
    CHECK_THROWS_WITH(load_with("\"format_version\": 1", "\"format_version\": 2"),
                      mentions("version 2") && !mentions("no whole checkpoint"));
    CHECK_THROWS_WITH(load_with("[5,500]", "[4294967296,4294967296]"), mentions("overflows"));
    CHECK_THROWS_WITH(load_with("[5,500]", "[5,501]"), mentions("2500 of 2505 elements"));
    CHECK_THROWS_WITH(load_with("[[0,4]],\"shape\":[4]", "[[2,4]],\"shape\":[4]"),
                      mentions("not 2"));
    CHECK_THROWS_WITH(
        load_with("[[0,4]],\"shape\":[4]", "[[0,99999999999]],\"shape\":[99999999999]"),
        mentions("unlike the manifest"));
    fs::resize_file(saved.file("manifest.json"), zero::Manifest::kMaxBytes + 1);
    CHECK_THROWS_WITH(Checkpoints(saved.path(), training.engine).load(), mentions("at most"));
  }
  SECTION("when fuzzed") {
    int accepted = 0;
    for (uint64_t seed = 0; seed < 1500; ++seed) {
      CAPTURE(seed);
      Dice dice(seed);
      try {
        load(mutated(original, dice));
      } catch (const InputError& error) {
        REQUIRE_THAT(error.what(), mentions("step-00000002"));
        continue;
      }
      ++accepted;
      REQUIRE(training.engine.weights_hash() == saved.hashes[2]);
    }
    CHECK(accepted > 10);
  }
}

}  // namespace
}  // namespace lockstep::testing::checkpoint_faults_test
