#include "dist/launch/restarts.hpp"

#include <cstdlib>
#include <filesystem>

#include "dist/launch/starter.hpp"
#include "dist/launch/starter_socket.hpp"
#include "runtime/messages.hpp"

namespace lockstep::dist {
namespace {

// All ranks may meet the same error, and any of them may tell of it first.
std::string_view without_rank(std::string_view message) {
  return message.starts_with("rank ") ? message.substr(message.find(' ', 5) + 1) : message;
}

// Before the first step there is no step to tell failures apart by, so only an error that is the
// same word for word repeats.
bool repeats(const Attempt& attempt, const Attempt& earlier) {
  if (!earlier.can_be_retried) return false;
  if (attempt.step > 0) return attempt.step == earlier.step;
  return attempt.outcome.is_own &&
         without_rank(attempt.outcome.message) == without_rank(earlier.outcome.message);
}

}  // namespace

int start_ranks(int argc, char** argv, const JobOptions& options) {
  JobOptions next = options;
  next.ranks = std::max(options.ranks, 1);
  Attempt earlier;
  for (int restart = 1;; ++restart) {
    std::optional<std::string> folder;
    if (earlier.folder) folder = with_present_names(earlier.folder->path());
    Attempt attempt = attempt_job(argc, argv, next, folder);
    if (!attempt.folder) attempt.folder = earlier.folder;
    if (!attempt.outcome.message.empty()) print(attempt.outcome);
    if (!attempt.can_be_retried || restart > options.restarts) return attempt.outcome.status;
    if (repeats(attempt, earlier)) {
      print_message("note: the job is not started again, since it failed twice {}\n",
                    attempt.step > 0 ? fmt::format("at step {}", attempt.step) : "with that error");
      return attempt.outcome.status;
    }
    if (attempt.folder && std::filesystem::hard_link_count(attempt.folder->path()) == 0) {
      print_message("note: the job is not started again, since its folder was removed\n");
      return attempt.outcome.status;
    }
    // A restart that cannot take one step may lack a device, or the memory for so many processes.
    if (restart > 1 && attempt.step == 0 && next.ranks > 1) --next.ranks;
    print_message("note: restart {} of {}, on {} rank{}\n", restart, options.restarts, next.ranks,
                  next.ranks == 1 ? "" : "s");
    earlier = std::move(attempt);
  }
}

void report_step(int64_t step) {
  if (const StarterSocket* starter = StarterSocket::of_process())
    starter->tell(Report::Kind::step, {0, std::to_string(step)});
}

void hold_folder_for_restart(const std::string& path) {
  if (const StarterSocket* starter = StarterSocket::of_process())
    starter->tell(Report::Kind::folder, {0, path});
}

std::optional<std::string> folder_of_earlier_start() {
  const char* folder = std::getenv(kRestartVariable);
  if (folder == nullptr) return std::nullopt;
  return folder;
}

}  // namespace lockstep::dist
