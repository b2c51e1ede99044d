// dist_job_program SCENE RANKS TIMEOUT [WORD...]: a job for job_test to start, disturb and watch.
// Each rank first prints "rank R pid P launcher L".
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <map>

#include "tests/dist/contract.hpp"

namespace {

using namespace lockstep;

void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

dist::Transport& transport() { return dist::World::current()->transport(); }

void step_until_asked_to_stop() {
  for (bool stop = false; !stop; usleep(1000)) {
    for (const std::string& wish : all_gather("stepping", stop_requested() ? "stop" : "")) {
      stop = stop || !wish.empty();
    }
  }
}

[[noreturn]] void loop_forever() {
  for (;;) usleep(1000);
}

void throw_amid_transfer() {
  const View large = acquire(Array::empty({1 << 20}, DType::float32, Device::cpu));
  const auto dropped = transport().start({{0, large}}, {});
  fail("the first cause");
}

// Only the marked pages of the sender's side take memory.
void send_past_2_gib() {
  constexpr int64_t kWords = (int64_t{1} << 29) + 1000;
  constexpr int64_t kStride = 1000003;
  const View view = acquire(Array::empty({kWords}, DType::float32, Device::cpu));
  if (rank() == 0) madvise(view.address, kWords * sizeof(uint32_t), MADV_NOHUGEPAGE);
  for (int64_t i = kWords - 1; rank() == 0 && i > 0; i -= kStride) view.data<uint32_t>()[i] = i;
  (rank() == 0 ? transport().start({{1, view}}, {}) : transport().start({}, {{0, view}}))->wait();
  for (int64_t i = kWords - 1; i > 0; i -= kStride) {
    if (view.data<uint32_t>()[i] != i) fail("word {} is wrong", i);
  }
}

bool has_loaded_mpi() {
  std::FILE* maps = std::fopen("/proc/self/maps", "r");
  bool found = false;
  for (char line[1024]; std::fgets(line, sizeof line, maps) != nullptr;) {
    found = found || std::strstr(line, "/libmpi") != nullptr;
  }
  std::fclose(maps);
  return found;
}

int play(const std::string& scene, const std::vector<std::string>& words) {
  // What rank 1 does while the others step.
  const std::map<std::string, void (*)()> mishaps{
      {"throw", throw_amid_transfer},
      {"bad-input", [] { fail<InputError>("the first cause"); }},
      {"kill", [] { raise(SIGKILL); }},
      {"exit", [] { _exit(0); }},
      {"freeze", [] { raise(SIGSTOP); }},
      {"loop", loop_forever},
      {"save-alone", [] { all_gather("saving", ""); }},
  };
  if (scene == "catch" || scene == "catch-and-ignore") catch_stop_signals();
  say(fmt::format("rank {} pid {} launcher {}", rank(), getpid(), getppid()));
  all_gather("greeting", "");

  if (scene == "all-bad-input") fail<InputError>("the first cause");
  if (scene == "catch-and-ignore") {
    step_until_asked_to_stop();
    say("asked to stop");
    loop_forever();
  }
  if (scene == "contract") testing::check_transport_contract(world_size(), 60);
  if (scene == "huge") send_past_2_gib();
  if (scene == "describe" && rank() == 0) {
    say(fmt::format("size {} mpi {} terminal {}", world_size(), has_loaded_mpi(), isatty(2)));
    for (const std::string& word : words) say("<" + word + ">");
  }
  if (mishaps.contains(scene) && rank() == 1) mishaps.at(scene)();
  if (mishaps.contains(scene) || scene == "step" || scene == "catch") step_until_asked_to_stop();
  return scene == "differ" ? 1 : 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 4, argv + argc);
  bool freezes_afterwards = false;
  const int status = run_job(
      argc, argv, {.ranks = std::atoi(argv[2]), .timeout_seconds = std::atof(argv[3])}, [&] {
        freezes_afterwards = argv[1] == std::string_view("freeze-afterwards");
        return freezes_afterwards ? 0 : play(argv[1], words);
      });
  if (freezes_afterwards) raise(SIGSTOP);
  return status;
}
