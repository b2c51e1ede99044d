#include <csignal>
#include <mutex>
#include <set>

#include "lockstep/apps/language_modeling.hpp"
#include "tests/apps/resuming.hpp"

namespace lockstep::testing::resume_test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("case 23: a run stopped inside an epoch and at its end has the bits of an unbroken one") {
  const Workspace space;
  space.write("text.txt", space.read("text.txt").substr(0, 42 * 8 + 1));  // an epoch is 7 steps
  const std::string recipe =
      "steps=20 data.validation=0 data.shuffle=true schedule.type=cosine schedule.warmup=3 "
      "model.width=32 ";
  train(space, recipe + "--out unbroken");
  CHECK_THAT(train(space, recipe + "--out run --resume --stop-after 4").err, mentions("afresh"));
  train(space, recipe + "--out run --resume --stop-after 7 zero.stage=3" + ranks_option(3));
  CHECK_THAT(train(space, recipe + "--out run --resume zero.stage=1" + ranks_option(2)).err,
             mentions("resuming after step 7"));
  CHECK(results_of(space, "run") == results_of(space, "unbroken"));
}

TEST_CASE("resuming after trouble") {
  const Workspace space;
  train(space, "--out run checkpoint.every=2 eval.every=3");
  const std::vector<std::string> expected = results_of(space, "run");
  const fs::path last = space.path() / "run/checkpoints/step-00000006";
  const std::string resume = "--out run --resume eval.every=3";

  SECTION("a finished run stays as it is") {
    const std::string summary = space.read("run/summary.json");
    train(space, resume);
    CHECK(space.read("run/summary.json") == summary);
    fs::remove(space.path() / "run/summary.json");
    train(space, resume);
  }
  SECTION("a torn line and later steps go") {
    fs::remove_all(last);
    const std::string metrics = space.read("run/metrics.jsonl");
    space.write("run/metrics.jsonl", metrics.substr(0, metrics.size() - 20));
    train(space, resume);
  }
  SECTION("a damaged file is named") {
    flip_bit(last / "rank-00000.safetensors", 20'000);
    CHECK_THAT(train(space, resume + ranks_option(2)).err,
               mentions("step-00000006/rank-00000.safetensors") && mentions("after step 4"));
  }
  SECTION("no whole checkpoint is no fresh start") {
    for (const auto& step : fs::directory_iterator(last.parent_path())) {
      fs::remove(step.path() / "manifest.json");
    }
    CHECK_THAT(train(space, resume, 2).err, mentions("no whole checkpoint"));
    fs::remove_all(last.parent_path());
    CHECK_THAT(train(space, resume, 2).err, mentions("reached step 6, but has no checkpoint"));
    fs::rename(space.path() / "run/summary.json", space.path() / "summary.json");
    CHECK_THAT(train(space, resume, 2).err, mentions("has no checkpoint"));
    fs::rename(space.path() / "summary.json", space.path() / "run/summary.json");
  }
  SECTION("a save that has no room costs no checkpoint") {
    fs::remove_all(last);
    Process limited({"env", "-C", space.path(), "prlimit", "--fsize=20000",
                     binary_dir() / "bin/lockstep", "train", "run/config.yaml", "--out", "run",
                     "--resume"});
    CHECK(limited.wait() == 3);
    CHECK_THAT(limited.err(), mentions("step-00000006 failed") && mentions("Free some space"));
    CHECK(!fs::exists(last.string() + ".partial"));
    CHECK_THAT(train(space, resume).err, mentions("after step 4"));
  }
  SECTION("bad usage") {
    CHECK_THAT(train(space, "--resume", 2).err, mentions("needs --out"));
    CHECK_THAT(train(space, "--accept-changes", 2).err, mentions("without --resume"));
    CHECK_THAT(train(space, "--resume --out .", 2).err, mentions("holds no run"));
    CHECK_THAT(train(space, resume + " --accept-changes steps=5", 2).err, mentions("more steps"));
    CHECK_THAT(train(space, resume + " --accept-changes model.layers=1", 2).err,
               mentions("another model"));
  }
  CHECK(results_of(space, "run") == expected);
}

TEST_CASE("a changed recipe or changed data is listed, and accepted on request") {
  const Workspace space;
  train(space, "--out run");
  const std::string changed = "--out run --resume steps=8 optimizer.lr=0.5";
  CHECK_THAT(train(space, changed, 2).err, mentions("steps: was 6, is 8") &&
                                               mentions("optimizer.lr: was 0.01, is 0.5") &&
                                               mentions("--accept-changes"));
  train(space, changed + " --accept-changes --stop-after 7");
  CHECK_THAT(results_of(space, "run").at(6), mentions("\"lr\":0.5"));
  CHECK_THAT(space.read("run/run.json"), mentions("steps: was 6, is 8"));

  const std::string text = space.read("text.txt");
  space.write("text.txt", text + "the end\n");
  CHECK_THAT(train(space, changed, 2).err, mentions("data hash: was"));
  space.write("moved.txt", text);
  train(space, changed + " data.train=moved.txt");
  CHECK(space.run("train run/config.yaml --out run --resume").status == 0);
}

TEST_CASE("a signal finishes the step and saves") {
  const auto [signal, ranks] = GENERATE(table<int, int>({{SIGINT, 1}, {SIGTERM, 2}}));
  const Workspace space;
  Process process(endless_run(space, "threads=1 checkpoint.every=0" + ranks_option(ranks)));
  REQUIRE(eventually([&] { return has_started(process); }));
  process.signal(signal);
  CHECK(process.wait() == 0);
  CHECK_THAT(process.err(), mentions("on a signal"));
  const std::vector<std::string> results = results_of(space, "run");
  const std::string steps = results.at(results.size() - 4);
  const std::string again = "steps=100000000 --stop-after " + steps;
  CHECK_THAT(train(space, again + " --out run --resume").err, mentions("after step " + steps));
  train(space, again + " --out unbroken");
  CHECK(results == results_of(space, "unbroken"));
}

TEST_CASE("two runs cannot share a folder") {
  const Workspace space;
  const Process first(endless_run(space, "threads=1 checkpoint.every=0"));
  REQUIRE(eventually([&] { return has_started(first); }));
  first.signal(SIGSTOP);
  CHECK_THAT(train(space, "steps=100000000 --out run --resume", 2).err, mentions("in use"));
}

TEST_CASE("case 24: a run that is cut off at any change to the disk resumes to the same bits") {
  const Workspace space;
  space.write("base.yaml",
              space.read("base.yaml") + "checkpoint: {every: 3, keep: 1}\nthreads: 1\n");
  const auto run = [&](const std::string& out) {
    lockstep::run_training(Config(space.path() / "base.yaml"), language_modeling_task,
                           {.out = space.path() / out, .resume = true});
  };
  run("unbroken");
  const std::vector<std::string> expected = results_of(space, "unbroken");
  for (int change = 0;; ++change) {
    CAPTURE(change);
    FailingDisk disk(change, true);
    // The writes of a checkpoint's tensors have a test of their own.
    file_hook() = [hook = disk.hook()](FileChange kind, const std::string& path) {
      return kind == FileChange::write && path.ends_with("safetensors.unsynced") ? 0
                                                                                 : hook(kind, path);
    };
    std::string failure;
    try {
      run("run");
    } catch (const Error& error) {
      failure = error.what();
    }
    file_hook() = nullptr;
    if (!disk.has_failed()) {
      CHECK(change > 40);
      break;
    }
    REQUIRE_THAT(failure, mentions("No space left"));
    run("run");
    REQUIRE(results_of(space, "run") == expected);
    fs::remove_all(space.path() / "run");
  }
}

TEST_CASE("a file is synced before it is renamed, and the metrics before a checkpoint") {
  const Workspace space;
  const std::string metrics = space.path() / "run/metrics.jsonl";
  std::mutex mutex;
  std::set<std::string> unsynced;
  std::set<std::string> renamed;
  std::vector<std::string> at_risk;
  int saves = 0;
  file_hook() = [&](FileChange kind, const std::string& path) {
    const std::lock_guard lock(mutex);
    if (kind == FileChange::write) unsynced.insert(path);
    if (kind == FileChange::sync) unsynced.erase(path);
    if (kind == FileChange::rename) renamed.insert(fs::path(path).filename());
    if (kind == FileChange::rename && unsynced.contains(path)) at_risk.push_back(path);
    if (kind == FileChange::create && path.ends_with("safetensors.unsynced")) {
      ++saves;
      if (unsynced.contains(metrics)) at_risk.push_back(metrics);
    }
    return 0;
  };
  CHECK_NOTHROW(lockstep::run_training(Config(space.path() / "base.yaml", {"checkpoint.every=3"}),
                                       language_modeling_task, {.out = space.path() / "run"}));
  file_hook() = nullptr;
  CHECK(at_risk == std::vector<std::string>{});
  CHECK(saves == 2);
  CHECK(renamed.contains("summary.json.partial"));
}

TEST_CASE("sample continues the text that a run has learned") {
  const Workspace space;
  // An epoch cuts the text at one offset, so it takes many epochs to learn it at any place.
  train(space,
        "--out run steps=100 batch.global=48 batch.micro=48 schedule.type=cosine "
        "model.dropout=0 model.width=32 zero.stage=3");
  train(space, "--out unsaved checkpoint=none");
  fs::remove(space.path() / "text.txt");
  CHECK(space.run("sample run --prompt quick --tokens 16 --temperature 0").out ==
        "quick brown fox jumps\n");
  const Outcome unsaved = space.run("sample unsaved");
  CHECK(unsaved.status == 2);
  CHECK_THAT(unsaved.err, mentions("holds no weights"));
}

// Users keep such folders, so it is never made again. Its config.yaml says how it was trained: on
// two ranks, with --stop-after 2.
TEST_CASE("a run folder of format version 1 loads and continues") {
  const Workspace space;
  fs::copy(source_dir() / "tests/fixtures/run_v1", space.path() / "run",
           fs::copy_options::recursive);
  const std::vector<std::string> saved = results_of(space, "run");
  CHECK(space.run("sample run --tokens 5").status == 0);
  fs::remove(space.path() / "run/summary.json");
  const std::string resume = "train run/config.yaml --out run --resume";
  const Outcome loaded = space.run(resume + " --stop-after 2");
  INFO(loaded.err);
  REQUIRE(loaded.status == 0);
  CHECK(results_of(space, "run") == saved);

  // Other hardware rounds differently.
  REQUIRE(space.run(resume).status == 0);
  REQUIRE(space.run("train run/config.yaml --out unbroken").status == 0);
  const auto loss = [&](const char* run) { return std::stod(results_of(space, run).at(5)); };
  CHECK(loss("run") == Approx(loss("unbroken")).epsilon(1e-4));
}

}  // namespace
}  // namespace lockstep::testing::resume_test
