#include "dist/launch/signals.hpp"

#include <fcntl.h>

#include <atomic>
#include <ctime>

#include "dist/failure.hpp"

namespace lockstep {
namespace dist {
namespace {

std::atomic<int> signal_pipe{-1};
std::atomic<pid_t> starter_process{-1};
std::atomic<bool> starter_asks_to_stop{false};
std::atomic<int64_t> first_stop_milliseconds{-1};

struct sigaction handle(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action {};
  struct sigaction replaced {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  sigaction(signal, &action, &replaced);
  return replaced;
}

void write_to_pipe(int signal, siginfo_t*, void*) {
  const int saved_errno = errno;
  const auto byte = static_cast<char>(signal);
  [[maybe_unused]] const ssize_t written = write(signal_pipe, &byte, 1);
  errno = saved_errno;
}

void request_stop(int, siginfo_t* cause, void*) {
  if (cause->si_code == SI_USER && cause->si_pid == starter_process) {
    starter_asks_to_stop = true;
    return;
  }
  if (!repeats_stop_request()) return;
  constexpr std::string_view kMessage = "\ninterrupted by a second signal\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(kRunFailed);
}

}  // namespace

SignalPipe::SignalPipe(const std::vector<int>& signals) {
  int ends[2];
  checked(pipe2(ends, O_CLOEXEC), "open a pipe");
  out_ = Descriptor(ends[0]);
  in_ = Descriptor(ends[1]);
  signal_pipe = in_.get();
  for (const int signal : signals) replaced_.emplace_back(signal, handle(signal, write_to_pipe));
}

SignalPipe::~SignalPipe() {
  for (const auto& [signal, action] : replaced_) sigaction(signal, &action, nullptr);
}

int SignalPipe::next() const {
  char byte = 0;
  checked(static_cast<int>(TEMP_FAILURE_RETRY(read(out_.get(), &byte, 1))), "read a signal");
  return byte;
}

void take_signals_under(pid_t starter) {
  starter_process = starter;
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

bool repeats_stop_request() {
  constexpr int64_t kEchoMilliseconds = 50;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1000000;
  int64_t first = -1;
  if (first_stop_milliseconds.compare_exchange_strong(first, milliseconds)) return false;
  return milliseconds - first >= kEchoMilliseconds;
}

}  // namespace dist

void catch_stop_signals() {
  for (const int signal : {SIGINT, SIGTERM}) dist::handle(signal, dist::request_stop);
}

bool stop_requested() { return dist::first_stop_milliseconds >= 0 || dist::starter_asks_to_stop; }

}  // namespace lockstep
