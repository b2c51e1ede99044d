#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "apps/verify/trials.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"

namespace lockstep::apps {
namespace {

constexpr int kBadInput = 2;

/// Returns the status as waitpid gives it. All output goes to `log`.
int run_and_wait(std::vector<std::string> words, const std::string& log) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_APPEND, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start {}: {}. Try --in-process.", words[0], std::strerror(error));
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) {
    fail("cannot wait for {}: {}. Try --in-process.", words[0], std::strerror(errno));
  }
  return status;
}

/// A failure is the last thing printed, after the program's name.
std::string message_in(std::string output, const std::string& program) {
  if (const size_t start = ("\n" + output).rfind("\n" + program + ": "); start != output.npos) {
    output.erase(0, start + program.size() + 2);
  }
  return output.erase(output.find_last_not_of('\n') + 1);
}

}  // namespace

void train_in_processes(const TrainCall& call) {
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> words{program, "train", call.config_file};
  words.insert(words.end(), call.overrides.begin(), call.overrides.end());
  words.insert(words.end(), {"--ranks", std::to_string(call.ranks), "--out", call.options.out,
                             "--stop-after", std::to_string(call.options.stop_after)});
  if (call.options.resume) words.emplace_back("--resume");

  const TrialFolder folder;
  const std::string log = folder.path() + "/output";
  const int status = run_and_wait(words, log);
  if (status == 0) return;
  if (WIFSIGNALED(status)) fail("training was killed: {}", strsignal(WTERMSIG(status)));
  const std::string message = message_in(File::open(log).read_all(INT64_MAX), program.filename());
  if (WEXITSTATUS(status) == kBadInput) throw InputError(message);
  throw Error(message);
}

}  // namespace lockstep::apps
