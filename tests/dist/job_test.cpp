#include <algorithm>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "tests/dist/launching.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::testing::job_test {

namespace {

Command job(const std::string& scene, int ranks, const std::string& timeout = "600") {
  if (!tests_processes()) skip_all(kNoProcesses);
  return {binary_dir() / "tests/dist_job_program", scene, std::to_string(ranks), timeout};
}

/// Runs the rest of a test with MPI's launcher, and again with Lockstep's own.
Command each_launcher() { return GENERATE(Command{}, Command{"env", "LOCKSTEP_MPIEXEC=none"}); }

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

std::vector<pid_t> ids(const Process& process, const std::string& label) {
  std::vector<pid_t> found;
  std::istringstream words(process.out());
  for (std::string word; words >> word;) {
    if (word == label) words >> found.emplace_back();
  }
  return found;
}

// The letter of /proc/PID/stat, or Z where there is no such process.
char state_of(pid_t id) {
  std::string field;
  char state = 'Z';
  std::ifstream("/proc/" + std::to_string(id) + "/stat") >> field >> field >> state;
  return state;
}

bool all_in_state(const std::vector<pid_t>& processes, char state) {
  return std::ranges::all_of(processes, [&](pid_t id) { return state_of(id) == state; });
}

bool none_is_left(const Process& process) {
  return all_in_state(ids(process, "pid"), 'Z') && all_in_state(ids(process, "launcher"), 'Z');
}

void await_ranks(const Process& process, size_t ranks) {
  REQUIRE(eventually([&] { return ids(process, "launcher").size() == ranks; }));
}

void check_ends(Process& process, int status, const std::string& cause) {
  CHECK(process.wait() == status);
  CHECK_THAT(process.err(), mentions(cause));
  CHECK(occurrences(process.err(), "\n") == 1);
}

}  // namespace

TEST_CASE("processes keep the transport's contract") {
  Process process(each_launcher() + job("contract", GENERATE(2, 3, 7)));
  CHECK(process.wait() == 0);
  CHECK(process.err().empty());
}

TEST_CASE("a message may pass 2 GiB") { CHECK(Process(job("huge", 2)).wait() == 0); }

TEST_CASE("one rank never loads MPI") {
  Process process(job("describe", 1));
  CHECK(process.wait() == 0);
  CHECK_THAT(process.out(), mentions("size 1 mpi false"));
}

TEST_CASE("ranks start without MPI") {
  const Command without{"env", "LOCKSTEP_MPIEXEC=none"};
  Process process(without + job("describe", 2) + Command{"it's $HOME", ""});
  CHECK(process.wait() == 0);
  CHECK_THAT(process.out(), mentions("size 2 mpi false terminal 0\n<it's $HOME>\n<>"));
  CHECK(Process(without + job("differ", 2)).wait() == 1);
}

TEST_CASE("ranks get the starter's arguments and give it their status") {
  SKIP_UNLESS(dist::built_with_mpi(), "this build has no MPI");
  Process process(job("describe", 2) + Command{":", "it's $HOME", "", "--mca"});
  CHECK(process.wait() == 0);
  CHECK_THAT(process.out(), mentions("size 2 mpi true terminal 0\n<:>\n<it's $HOME>\n<>\n<--mca>"));
  Process differing(job("differ", 2));
  CHECK(differing.wait() == 1);
  CHECK(differing.err().empty());
}

TEST_CASE("a mishap on one rank ends the job with its cause, and leaves no process") {
  const auto [scene, timeout, status, cause] =
      GENERATE(table<std::string, std::string, int, std::string>({
          {"throw", "600", 3, "rank 1 failed: the first cause"},
          {"bad-input", "600", 2, "program: the first cause"},
          {"all-bad-input", "600", 2, "program: the first cause"},
          {"kill", "600", 3, "rank 1 was killed by signal 9"},
          {"exit", "600", 3, "rank 1 exited before the end"},
          {"freeze", "1", 3, "rank 1 stalled"},
          {"loop", "1", 3, "rank 1 stalled"},
          {"save-alone", "600", 3, "rank 0 is stepping while rank 1 is saving"},
      }));
  CAPTURE(scene);
  Process process(each_launcher() + job(scene, 3, timeout));
  check_ends(process, status, cause);
  CHECK(ids(process, "pid").size() == 3);
  CHECK(none_is_left(process));
}

TEST_CASE("a rank that is stopped after the job does not hold it up") {
  CHECK(Process(job("freeze-afterwards", 2)).wait() == 0);
}

TEST_CASE("under mpirun too, the first cause is printed once") {
  SKIP_UNLESS(dist::built_with_mpi(), "this build has no MPI");
  const auto [scene, timeout, status, cause] =
      GENERATE(table<std::string, std::string, int, std::string>({
          {"throw", "600", 3, "rank 1 failed: the first cause"},
          {"all-bad-input", "600", 2, "program: the first cause"},
          {"freeze", "1", 3, "rank 1 stalled"},
      }));
  CAPTURE(scene);
  Process process(mpirun(3) + job(scene, 0, timeout));
  CHECK(process.wait() == status);
  CHECK(occurrences(process.err(), cause) == 1);
  CHECK(occurrences(process.err(), "dist_job_program:") == 1);
  CHECK(eventually([&] { return none_is_left(process); }));
}

TEST_CASE("a count of ranks must agree with the launcher's") {
  SKIP_UNLESS(dist::built_with_mpi(), "this build has no MPI");
  CHECK(Process(mpirun(2) + job("contract", 2)).wait() == 0);
  Process process(mpirun(2) + job("describe", 3));
  CHECK(process.wait() == 2);
  CHECK(occurrences(process.err(), "3 ranks were asked for, but the launcher started 2") == 1);
}

TEST_CASE("a launcher that is missing or fails is named") {
  SKIP_UNLESS(dist::built_with_mpi(), "this build has no MPI");
  Process missing(Command{"env", "LOCKSTEP_MPIEXEC=/no/such/file"} + job("describe", 2));
  check_ends(missing, 2, "no launcher at '/no/such/file'");
  Process failing(Command{"env", "LOCKSTEP_MPIEXEC=/bin/echo"} + job("describe", 2));
  CHECK(failing.wait() == 3);
  CHECK_THAT(failing.err(), mentions("the ranks did not start. The launcher said:\n2 /bin/sh"));
}

TEST_CASE("a signal to the starter leaves no process") {
  Process process(each_launcher() + job("step", 2));
  await_ranks(process, 2);
  SECTION("Ctrl-C") {
    process.signal(SIGINT);
    check_ends(process, 3, "interrupted by signal 2");
    CHECK(none_is_left(process));
  }
  SECTION("SIGKILL, while the job is suspended") {
    process.signal(SIGTSTP);
    CHECK(eventually([&] { return all_in_state(ids(process, "pid"), 'T'); }));
    process.signal(SIGKILL);
    process.wait();
    CHECK(eventually([&] { return none_is_left(process); }));
  }
}

TEST_CASE("a program can take a signal as a request to stop") {
  const int ranks = GENERATE(1, 2);
  Process willing(job("catch", ranks));
  await_ranks(willing, ranks);
  willing.signal(SIGTERM);
  CHECK(willing.wait() == 0);
  CHECK(willing.err().empty());

  Process unwilling(job("catch-and-ignore", ranks));
  await_ranks(unwilling, ranks);
  unwilling.signal(SIGINT);
  REQUIRE(eventually([&] { return occurrences(unwilling.out(), "asked to stop") == ranks; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(100));  // else it is an echo of the first
  unwilling.signal(SIGINT);
  CHECK(unwilling.wait() == 3);
  CHECK(occurrences(unwilling.err(), "interrupted") == 1);
  CHECK(all_in_state(ids(unwilling, "pid"), 'Z'));
}

}  // namespace lockstep::testing::job_test
