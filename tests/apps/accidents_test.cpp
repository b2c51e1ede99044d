// Ordinary accidents lose no work, and none goes by without a word.
#include <sys/stat.h>

#include <algorithm>
#include <csignal>

#include "tests/apps/resuming.hpp"

namespace lockstep::testing::accidents_test {
namespace {

namespace fs = std::filesystem;

/// Runs a shell script in the workspace, where $L is the command.
Outcome shell(const Workspace& space, const std::string& script) {
  Process process({"env", "-C", space.path(), "L=" + (binary_dir() / "bin/lockstep").string(),
                   "bash", "-c", script});
  const int status = process.wait();
  return {status, process.out(), process.err()};
}

int64_t steps_in(const Workspace& space, const std::string& run) {
  return fs::exists(space.path() / run / "metrics.jsonl")
             ? std::ranges::count(space.read(run + "/metrics.jsonl"), '\n')
             : 0;
}

void await_steps(const Workspace& space, const std::string& run, int64_t more) {
  const int64_t target = steps_in(space, run) + more;
  REQUIRE(eventually([&] { return steps_in(space, run) >= target; }));
}

/// The processes under `parent`, nearest first.
std::vector<pid_t> descendants(pid_t parent) {
  std::vector<pid_t> found{parent};
  for (size_t next = 0; next < found.size(); ++next) {
    const std::string id = std::to_string(found[next]);
    std::ifstream children(fs::path("/proc") / id / "task" / id / "children");
    for (pid_t child = 0; children >> child;) found.push_back(child);
  }
  return {found.begin() + 1, found.end()};
}

void check_like_unbroken(const Workspace& space, const std::string& run) {
  train(space,
        "steps=100000000 --out unbroken --stop-after " + std::to_string(steps_in(space, run)));
  CHECK(results_of(space, run) == results_of(space, "unbroken"));
}

TEST_CASE("a lost message never stops a run, and a lost result is an error") {
  const Workspace space;
  train(space, "--out plain");
  CHECK(shell(space, "$L train base.yaml --out closed 2>&-").status == 0);
  CHECK(results_of(space, "closed") == results_of(space, "plain"));
  CHECK(shell(space, "$L train base.yaml --out full 2>/dev/full").status == 0);
  CHECK(
      shell(
          space,
          "set -o pipefail; { sleep 0.1; $L train base.yaml --out piped 2>&1 >/dev/null; } | true")
          .status == 0);
  CHECK(results_of(space, "piped") == results_of(space, "plain"));
  for (const std::string command :
       {"tokenize plain text.txt", "tokenize plain text.txt --json", "sample plain",
        "plan base.yaml", "eval plain --data text.txt", "compare plain closed", "prepare base.yaml",
        "doctor", "--help", "--version"}) {
    const Outcome outcome = shell(space, "$L " + command + " >/dev/full");
    CAPTURE(command);
    CHECK(outcome.status == 3);
    CHECK_THAT(outcome.err, mentions("standard output"));
  }
  CHECK(shell(space, "ulimit -f 4; $L export plain exported").status == 3);
  CHECK_FALSE(fs::exists(space.path() / "exported"));
}

TEST_CASE("a run whose folder is moved follows it, and leaves the next of that name alone") {
  const Workspace space;
  Process first(endless_run(space, "checkpoint.every=1 checkpoint.keep=1"));
  await_steps(space, "run", 3);
  fs::rename(space.path() / "run", space.path() / "moved");
  train(space, "--out run");
  const auto second = results_of(space, "run");
  await_steps(space, "moved", 10);
  CHECK(space.run("sample moved --tokens 3").status == 0);
  first.signal(SIGTERM);
  CHECK(first.wait() == 0);
  CHECK_THAT(first.err(), mentions("has moved"));
  CHECK(results_of(space, "run") == second);
  CHECK(fs::exists(space.path() / "run/checkpoints/step-00000006"));
  check_like_unbroken(space, "moved");
}

TEST_CASE("a token file that is rewritten ends the run") {
  const Workspace space;
  space.expect("tokenize bytes text.txt --out tokens.bin");
  Process process(endless_run(space, "data.train=tokens.bin data.tokenizer=bytes"));
  await_steps(space, "run", 3);
  std::fstream(space.path() / "tokens.bin", std::ios::in | std::ios::out).seekp(-9, std::ios::end)
      << 'A';
  CHECK(process.wait() == 3);
  CHECK_THAT(process.err(), mentions("tokens.bin") && mentions("changed"));
}

TEST_CASE("a command overwrites nothing that is not its own, and reads no output as input") {
  const Workspace space;
  const std::string text = space.read("text.txt");
  train(space, "--out run");
  space.write("text.bin", text);
  for (const char* command :
       {"tokenize bytes text.txt --out text.bin", "tokenize bytes text.bin --out text.bin",
        "compare run run --html text.bin"}) {
    CHECK_THAT(space.expect(command, 2).err, mentions("overwrite"));
    CHECK(space.read("text.bin") == text);
  }
  for (const std::string mine : {"<!doctype html><title>Mine</title>", "<svg xmlns=\"mine\"/>"}) {
    space.write("mine", mine);
    for (const std::string option : {"--html", "--svg"})
      CHECK_THAT(space.expect("compare run run " + option + " mine", 2).err, mentions("overwrite"));
    CHECK(space.read("mine") == mine);
  }
  fs::create_directory(space.path() / "books");
  space.write("books/a.txt", text);
  train(space, "data.train=books --out books/run --stop-after 3");
  for (int again = 0; again < 2; ++again)
    space.expect("compare run run --html books/page.html --svg books/picture.svg");
  space.write("books/tuned.gguf", "GGUF");
  train(space, "data.train=books --out books/run --resume");
  space.write("books/page.html", "<!doctype html><title>A page of the corpus</title>");
  CHECK_THAT(train(space, "data.train=books --out books/run --resume", 2).err,
             mentions("data hash"));
  REQUIRE(mkfifo((space.path() / "books/pipe.txt").c_str(), 0600) == 0);
  CHECK_THAT(train(space, "data.train=books", 2).err, mentions("pipe.txt"));
  CHECK_THAT(train(space, "data.train=books/pipe.txt", 2).err, mentions("pipe.txt"));
}

TEST_CASE("a run that diverges keeps a good checkpoint, and does not end with 0") {
  const Workspace space;
  const Outcome outcome = train(space,
                                "steps=30 optimizer.type=sgd optimizer.clip=0 optimizer.lr=1e30 "
                                "schedule.warmup=30 checkpoint.every=1 checkpoint.keep=1 --out run",
                                3);
  CHECK_THAT(outcome.err, mentions("diverged") && mentions("are kept"));
  CHECK(fs::exists(space.path() / "run/checkpoints/step-00000001"));
}

TEST_CASE("what cannot fit is refused by its key") {
  const Workspace space;
  CHECK_THAT(train(space, "model.width=1000000", 2).err, mentions("model.width"));
  CHECK_THAT(train(space, "batch.global=1000000000 batch.micro=1000000000", 2).err,
             mentions("batch.micro"));
}

TEST_CASE("a file name that is not UTF-8 can be read back from config.yaml") {
  const Workspace space;
  space.write("caf\xe9.txt", space.read("text.txt"));
  train(space, "data.train=caf\xe9.txt --out run");
  space.expect("train run/config.yaml --out again");
  CHECK(results_of(space, "again") == results_of(space, "run"));
}

TEST_CASE("saving in the background gives the same checkpoints") {
  const Workspace space;
  train(space,
        "checkpoint.background=true checkpoint.every=1 --out run --stop-after 4" + ranks_option(2));
  train(space, "--out run --resume");
  train(space, "--out unbroken");
  CHECK(results_of(space, "run") == results_of(space, "unbroken"));
}

TEST_CASE("a launcher that would leave each process alone is refused") {
  const Workspace space;
  const Outcome outcome = shell(space, "RANK=0 WORLD_SIZE=2 $L train base.yaml");
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, mentions("torchrun") && mentions("--ranks"));
}

TEST_CASE("SIGTERM to all of a job's processes saves") {
  SKIP_UNLESS(tests_processes(), kNoProcesses);
  const Workspace space;
  Process process(endless_run(space, "checkpoint.every=0 --ranks 2"));
  await_steps(space, "run", 3);
  for (const pid_t id : descendants(process.id())) kill(id, SIGTERM);
  process.signal(SIGTERM);
  CHECK(process.wait() == 0);
  CHECK_THAT(process.err(), mentions("--resume continues"));
  check_like_unbroken(space, "run");
}

TEST_CASE("a job whose ranks die or stall starts again by itself, and loses nothing") {
  SKIP_UNLESS(tests_processes(), kNoProcesses);
  const Workspace space;
  Process process(
      endless_run(space, "restarts=9 timeout=3 checkpoint.every=4 zero.stage=3 --ranks 2"));
  int restarts = 0;
  for (const int signal : {SIGKILL, SIGSTOP}) {
    await_steps(space, "run", 20);
    kill(descendants(process.id()).back(), signal);
    const std::string note = "restart " + std::to_string(++restarts) + " of 9";
    REQUIRE(eventually([&] { return process.err().find(note) != std::string::npos; }));
  }
  await_steps(space, "run", 20);
  process.signal(SIGTERM);
  CHECK(process.wait() == 0);
  CHECK_THAT(process.err(), mentions("killed by signal 9") && mentions("stalled"));
  check_like_unbroken(space, "run");
}

TEST_CASE("a restart keeps the job's own folder and config") {
  SKIP_UNLESS(tests_processes(), kNoProcesses);
  const Workspace space;
  Process process(endless_run(space, "restarts=1 checkpoint.every=4 --ranks 2"));
  await_steps(space, "run", 6);
  const pid_t victim = descendants(process.id()).back();
  kill(victim, SIGSTOP);
  fs::rename(space.path() / "run", space.path() / "moved");
  train(space, "--out run --stop-after 2");
  const std::string other = space.read("run/metrics.jsonl");
  space.write("base.yaml", "no config: [");
  kill(victim, SIGKILL);
  REQUIRE(eventually([&] { return process.err().find("resuming after") != std::string::npos; }));
  await_steps(space, "moved", 4);
  process.signal(SIGTERM);
  CHECK(process.wait() == 0);
  CHECK(space.read("run/metrics.jsonl") == other);
}

TEST_CASE("a config in a pipe is refused where ranks would read it again") {
  const Workspace space;
  const Outcome outcome = shell(space, "$L train <(cat base.yaml) --ranks 2");
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, mentions("is a pipe"));
}

TEST_CASE("bad input is not tried again, nor a failure that repeats") {
  SKIP_UNLESS(tests_processes(), kNoProcesses);
  const Workspace space;
  CHECK_THAT(train(space, "restarts=5 data.train=absent.txt --ranks 2", 2).err,
             !mentions("restart"));
  const Outcome repeated =
      train(space, "restarts=5 optimizer.lr=1e30 optimizer.clip=0 --out run --ranks 2", 3);
  CHECK_THAT(repeated.err, mentions("not started again") && !mentions("restart 3"));
}

}  // namespace
}  // namespace lockstep::testing::accidents_test
