#include "dist/launch/starter.hpp"

#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>

#include "dist/launch/launcher.hpp"
#include "dist/launch/signals.hpp"
#include "dist/launch/starter_socket.hpp"

namespace lockstep::dist {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// What the launcher gets to clear up its files once the ranks are gone.
constexpr double kClearingSeconds = 3;

std::string signal_name(int signal) {
  return fmt::format("signal {} ({})", signal, strsignal(signal));
}

// Launchers end with the status of the first process that failed, or with 128 plus its signal.
std::string manner_of_death(int launcher_status) {
  constexpr int kBySignal = 128;
  if (!WIFEXITED(launcher_status)) return "exited before the end of the job, or was killed";
  const int status = WEXITSTATUS(launcher_status);
  if (status <= kBySignal) return "exited before the end of the job";
  const int signal = status - kBySignal;
  return "was killed by " + signal_name(signal) +
         (signal == SIGKILL ? ". The system does that when it runs out of memory" : "");
}

class Starter {
 public:
  Starter(int argc, char** argv, const JobOptions& options,
          const std::optional<std::string>& folder)
      : size_(options.ranks),
        events_(checked(epoll_create1(EPOLL_CLOEXEC), "watch the ranks")),
        log_(checked(memfd_create("launcher", MFD_CLOEXEC), "keep the launcher's output")) {
    watch(signals_.descriptor(), kSignals);
    watch(listener_.descriptor(), kConnections);
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // so that ranks that outlive the launcher are reaped here
    std::vector<std::string> variables{fmt::format("{}={}", kStarterVariable, listener_.address())};
    if (folder) variables.push_back(fmt::format("{}={}", kRestartVariable, *folder));
    launcher_ = start_launcher(argc, argv, size_, variables, log_.get());
    set_deadline(std::max(options.timeout_seconds, kLeastStartSeconds));
  }

  ~Starter() {
    signal_ranks(SIGKILL);
    if (!launcher_status_) {
      kill(launcher_, SIGKILL);
      waitpid(launcher_, nullptr, 0);
    }
    for (const Rank& rank : ranks_) waitpid(rank.connection.process, nullptr, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
  }

  Attempt run() {
    while (!launcher_status_ || count(&Rank::gone) < std::ssize(ranks_)) {
      constexpr int kTickMilliseconds = 200;
      // One event at a time, in the order of arrival: that order tells the first cause.
      epoll_event event{};
      if (epoll_wait(events_.get(), &event, 1, kTickMilliseconds) == 1) handle(event.data.u32);
      if (int status = 0; !launcher_status_ && waitpid(launcher_, &status, WNOHANG) > 0) {
        launcher_status_ = status;
        signal_ranks(SIGKILL);
      }
      // After the job no peer would notice a rank that is stopped.
      if (count(&Rank::done) == size_) signal_ranks(SIGCONT);
      if (!deadline_ || Clock::now() < *deadline_) continue;
      if (ending_) break;
      end_job({kRunFailed, fmt::format("only {} of {} ranks came up within the timeout{}",
                                       count(&Rank::joined), size_, launcher_output())});
    }
    attempt_.outcome = outcome();
    attempt_.can_be_retried =
        attempt_.outcome.status == kRunFailed && !interruption_ && count(&Rank::done) < size_;
    return attempt_;
  }

 private:
  struct Rank {
    RankListener::Connection connection;
    int number = -1;
    bool joined = false;
    bool done = false;
    bool gone = false;
  };
  static constexpr uint32_t kSignals = -1;
  static constexpr uint32_t kConnections = -2;

  void watch(int descriptor, uint32_t source) {
    epoll_event event{EPOLLIN, {.u32 = source}};
    checked(epoll_ctl(events_.get(), EPOLL_CTL_ADD, descriptor, &event), "watch the ranks");
  }

  int64_t count(bool Rank::*state) const { return std::ranges::count(ranks_, true, state); }

  void set_deadline(double seconds) {
    constexpr double kForever = 1e9;
    deadline_ = Clock::now() + Seconds(std::min(seconds, kForever));
  }

  void signal_ranks(int signal) const {
    for (const Rank& rank : ranks_) {
      if (!rank.gone) kill(rank.connection.process, signal);
    }
  }

  void handle(uint32_t source) {
    if (source == kSignals) return on_signal(signals_.next());
    if (source != kConnections) return on_report(ranks_[source]);
    if (auto connection = listener_.accept()) {
      watch(connection->socket.get(), ranks_.size());
      ranks_.push_back({std::move(*connection)});
      if (ending_) signal_ranks(SIGKILL);
    }
  }

  void on_signal(int signal) {
    if (signal == SIGCHLD) return;
    if (signal == SIGTSTP) {
      signal_ranks(SIGSTOP);
      raise(SIGSTOP);
      return signal_ranks(SIGCONT);
    }
    const bool is_first = !interruption_;
    interruption_ = {kRunFailed, "interrupted by " + signal_name(signal)};
    if (repeats_stop_request() || count(&Rank::joined) < size_) return end_job(*interruption_);
    if (is_first) signal_ranks(SIGTERM);
  }

  void on_report(Rank& rank) {
    const std::optional<Report> report = RankListener::read(rank.connection.socket);
    if (!report) return on_gone(rank);
    rank.number = report->rank;
    if (report->kind == Report::Kind::failed) return end_job(report->outcome);
    if (report->kind == Report::Kind::done) {
      rank.done = true;
      status_ = std::max(status_, report->outcome.status);
      return;
    }
    if (report->kind == Report::Kind::step) attempt_.step = std::stoll(report->outcome.message);
    if (report->kind == Report::Kind::folder)
      attempt_.folder = std::make_shared<HeldFolder>(report->outcome.message);
    if (report->kind != Report::Kind::joined) return;
    rank.joined = true;
    if (!ending_ && count(&Rank::joined) == size_) deadline_.reset();
  }

  void on_gone(Rank& rank) {
    rank.gone = true;
    rank.connection.socket = Descriptor();
    if (ending_ || (rank.done && count(&Rank::gone) < size_)) return;
    if (!rank.done && interruption_) return end_job(*interruption_);
    // The launcher ends the others, and its status then tells how this one died.
    if (!rank.done) first_dead_ = rank.number;
    begin_ending();
  }

  void begin_ending() {
    ending_ = true;
    set_deadline(kClearingSeconds);
  }

  void end_job(const Failure& cause) {
    signal_ranks(SIGKILL);
    if (ending_) return;
    failure_ = cause;
    begin_ending();
  }

  std::string launcher_output() const {
    std::string text(kLongestMessage, '\0');
    text.resize(std::max<ssize_t>(pread(log_.get(), text.data(), text.size(), 0), 0));
    return text.empty() ? text : ". The launcher said:\n" + text;
  }

  Failure outcome() const {
    if (failure_) return *failure_;
    const int launcher = launcher_status_.value_or(-1);
    if (count(&Rank::done) == size_) {
      // A rank's program can still fail after the job.
      const bool failed_later = status_ == 0 && WIFEXITED(launcher) && WEXITSTATUS(launcher) != 0;
      if (!failed_later) return {status_, ""};
      return {kRunFailed, fmt::format("a rank exited with status {} after the end of the job",
                                      WEXITSTATUS(launcher))};
    }
    if (launcher_status_ && WIFSIGNALED(launcher)) {
      return {kRunFailed, "the launcher was killed by " + signal_name(WTERMSIG(launcher))};
    }
    if (first_dead_ < 0) return {kRunFailed, "the ranks did not start" + launcher_output()};
    return {kRunFailed, fmt::format("rank {} {}", first_dead_, manner_of_death(launcher))};
  }

  int size_;
  SignalPipe signals_{{SIGINT, SIGTERM, SIGTSTP, SIGCHLD}};
  RankListener listener_;
  Descriptor events_;
  Descriptor log_;
  pid_t launcher_ = 0;
  std::optional<int> launcher_status_;
  std::vector<Rank> ranks_;  // in the order of calling

  std::optional<std::chrono::time_point<Clock, Seconds>> deadline_;
  bool ending_ = false;
  std::optional<Failure> interruption_;
  std::optional<Failure> failure_;
  int first_dead_ = -1;
  int status_ = 0;
  Attempt attempt_;
};

}  // namespace

Attempt attempt_job(int argc, char** argv, const JobOptions& options,
                    const std::optional<std::string>& folder) {
  return Starter(argc, argv, options, folder).run();
}

}  // namespace lockstep::dist
