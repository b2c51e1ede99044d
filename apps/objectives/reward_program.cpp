#include "apps/objectives/reward_program.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <thread>
#include <utility>

#include "apps/config/numbers.hpp"
#include "apps/config/words.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

using ProgramClock = std::chrono::steady_clock;

/// A program that has ended must give an error, not the signal that would end this one.
ssize_t write_without_signal(int descriptor, std::string_view bytes) {
  sigset_t broken_pipe;
  sigset_t before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  const ssize_t written = write(descriptor, bytes.data(), bytes.size());
  const int error = errno;
  const timespec at_once{};
  sigtimedwait(&broken_pipe, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  return written;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

void RewardProgram::start() {
  int to_child[2] = {-1, -1};
  int from_child[2] = {-1, -1};
  int error = pipe2(to_child, O_CLOEXEC) == 0 && pipe2(from_child, O_CLOEXEC) == 0 ? 0 : errno;
  input_ = to_child[1];
  output_ = from_child[0];

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, to_child[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, from_child[1], STDOUT_FILENO);
  // In a group of its own it outlives a Ctrl-C, after which the step is still finished.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  // Python would hold its answers back in a pipe.
  std::vector<std::string> variables{"PYTHONUNBUFFERED=1"};
  for (char** each = environ; *each != nullptr; ++each) variables.emplace_back(*each);
  if (error == 0) {
    error = posix_spawnp(&child_, command_[0].c_str(), &files, &attributes,
                         pointers_to(command_).data(), pointers_to(variables).data());
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  close(to_child[0]);
  close(from_child[1]);
  if (error != 0) {
    child_ = 0;
    give_up(fmt::format("cannot be started: {}", std::strerror(error)));
  }
  for (const int descriptor : {input_, output_}) fcntl(descriptor, F_SETFL, O_NONBLOCK);
}

std::string RewardProgram::end() {
  using namespace std::chrono_literals;
  for (int* descriptor : {&input_, &output_}) {
    if (*descriptor >= 0) close(std::exchange(*descriptor, -1));
  }
  if (child_ == 0) return "";
  // It is reaped last, so that the number of its group cannot have become another's.
  siginfo_t ending{};
  for (const auto deadline = ProgramClock::now() + 500ms; ProgramClock::now() < deadline;) {
    if (waitid(P_PID, child_, &ending, WEXITED | WNOHANG | WNOWAIT) != 0) {
      child_ = 0;
      return "has ended";
    }
    if (ending.si_pid != 0) break;
    std::this_thread::sleep_for(2ms);
  }
  kill(-child_, SIGKILL);
  kill(child_, SIGKILL);
  waitpid(std::exchange(child_, 0), nullptr, 0);
  if (ending.si_pid == 0) return "has closed its output";
  if (ending.si_code == CLD_EXITED)
    return fmt::format("has ended with status {}", ending.si_status);
  return fmt::format("has died of signal {}", ending.si_status);
}

void RewardProgram::give_up(const std::string& problem) {
  end();
  std::string words;
  for (const std::string& word : command_) words += (words.empty() ? "" : " ") + word;
  fail(
      "the reward program `{:.200}` {}. It must answer each line at once with one number on a "
      "line, and "
      "flush its output. Once it is mended, --resume goes on from the last checkpoint",
      words, problem);
}

bool RewardProgram::receive() {
  char bytes[4096];
  const ssize_t count = read(output_, bytes, sizeof bytes);
  if (count > 0) received_.append(bytes, count);
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

std::optional<double> RewardProgram::take_answer(const RewardRequest& request) {
  constexpr size_t kLongestAnswer = 1000;
  const size_t line_end = received_.find('\n');
  if (line_end == std::string::npos && received_.size() <= kLongestAnswer) return std::nullopt;
  std::string line = received_.substr(0, line_end);
  line.erase(line.find_last_not_of(" \t\r") + 1).erase(0, line.find_first_not_of(" \t"));
  const std::optional<double> reward = parse_number(line);
  if (line_end == std::string::npos || !reward || !is_usable_reward(*reward)) {
    give_up(fmt::format("answered {} to the completion {}, which is no number from -1e18 to 1e18",
                        quote(line), quote(request.input.completion)));
  }
  received_.erase(0, line_end + 1);
  return reward;
}

// It writes and reads in turn, since either pipe may fill.
std::vector<double> RewardProgram::score(const std::vector<RewardRequest>& requests) {
  if (child_ == 0) start();
  const auto refuse_extra_output = [&] {
    receive();
    if (!received_.empty()) give_up(fmt::format("wrote {} beyond its answers", quote(received_)));
  };
  refuse_extra_output();
  std::string lines;
  for (const RewardRequest& request : requests)
    lines += fmt::format("{{{},\"row\":{}}}\n", json_members(request), request.input.row);

  std::vector<double> rewards;
  std::string_view unsent = lines;
  ProgramClock::time_point last_answer = ProgramClock::now();
  while (rewards.size() < requests.size() || !unsent.empty()) {
    if (const auto reward = rewards.size() < requests.size() ? take_answer(requests[rewards.size()])
                                                             : std::nullopt) {
      rewards.push_back(*reward);
      last_answer = ProgramClock::now();
      continue;
    }
    if (rewards.size() == requests.size()) refuse_extra_output();
    const double left =
        timeout_seconds_ - std::chrono::duration<double>(ProgramClock::now() - last_answer).count();
    pollfd waits[] = {{output_, POLLIN, 0}, {unsent.empty() ? -1 : input_, POLLOUT, 0}};
    if (poll(waits, 2, static_cast<int>(std::max(left, 0.0) * 1000) + 1) == 0) {
      give_up(fmt::format("has stalled: no answer came within objective.reward_timeout, {} s",
                          timeout_seconds_));
    }
    if (waits[0].revents != 0 && !receive())
      give_up(fmt::format("{} after {} of {} answers", end(), rewards.size(), requests.size()));
    if (waits[1].revents == 0) continue;
    const ssize_t written = write_without_signal(input_, unsent);
    if (written < 0 && errno == EPIPE) unsent = {};  // its output tells the rest
    if (written > 0) unsent.remove_prefix(written);
  }
  refuse_extra_output();
  return rewards;
}

bool can_be_started(const std::string& program) {
  const auto is_program = [](const std::string& path) {
    std::error_code error;
    return std::filesystem::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0;
  };
  if (program.find('/') != std::string::npos) return is_program(program);
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/bin:/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (is_program(std::filesystem::path(folder) / program)) return true;
  }
  return false;
}

}  // namespace lockstep::apps
