#include "apps/train/progress_bar.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "lockstep/runtime/memory.hpp"
#include "runtime/portable_math.hpp"

namespace lockstep::apps {
namespace {

using namespace std::chrono_literals;

constexpr auto kBarInterval = 200ms;
constexpr auto kLineInterval = 5s;
constexpr double kSpeedMemorySeconds = 2;
constexpr const char* kEraseRestOfLine = "\033[K";

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

void write(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

bool terminal_can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

int terminal_columns(int descriptor) {
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

ProgressBar::ProgressBar(int64_t steps_taken, int64_t last_step)
    : first_step_(steps_taken + 1), last_step_(last_step), has_bar_(terminal_can_redraw()) {}

ProgressBar::~ProgressBar() {
  if (bar_is_drawn_) std::fputc('\n', stderr);
}

void ProgressBar::update(const StepRecord& record) {
  const double fade = portable::exp(-record.seconds / kSpeedMemorySeconds);
  recent_tokens_ = recent_tokens_ * fade + record.tokens;
  recent_read_ = recent_read_ * fade + static_cast<double>(record.tokens_read.value_or(0));
  recent_seconds_ = recent_seconds_ * fade + record.seconds;

  if (!record.skipped.empty()) say(fmt::format("step {} skipped: {}", record.step, record.skipped));
  const Clock::time_point now = Clock::now();
  const bool is_due = now - shown_at_ >= (has_bar_ ? kBarInterval : kLineInterval);
  const bool is_edge = record.step == first_step_ || record.step == last_step_;
  if (record.validation) say(fmt::format("step {}  {}", record.step, describe(*record.validation)));
  if (!is_due && !is_edge && (bar_is_drawn_ || !has_bar_)) return;
  shown_at_ = now;
  if (has_bar_) {
    draw_bar(record.step, status(record, now));
  } else {
    say("step " + status(record, now));
  }
}

void ProgressBar::say(const std::string& line) {
  write((bar_is_drawn_ ? fmt::format("\r{}", kEraseRestOfLine) : "") + line + '\n');
  bar_is_drawn_ = false;
}

std::string ProgressBar::status(const StepRecord& record, Clock::time_point now) const {
  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const double left = elapsed * static_cast<double>(last_step_ - record.step) /
                      static_cast<double>(record.step - first_step_ + 1);
  const int64_t memory =
      default_device() == Device::cuda ? memory_stats().at_peak.total : resident_bytes();
  const std::string read = recent_read_ > recent_tokens_
                               ? fmt::format(" of {:.0f} read", recent_read_ / recent_seconds_)
                               : "";
  // The loss of a policy gradient says nothing of progress.
  const auto reward = record.metrics.find("reward");
  const std::string score = reward != record.metrics.end()
                                ? fmt::format("reward {:.3f}", reward->second)
                                : fmt::format("loss {:.4f}", record.loss);
  return fmt::format("{}/{}  {}  {:.0f} tokens/s{}  {}  {}", record.step, last_step_, score,
                     recent_tokens_ / recent_seconds_, read, format_bytes(memory),
                     record.step == last_step_ ? "took " + format_duration(elapsed)
                                               : format_duration(left) + " left");
}

void ProgressBar::draw_bar(int64_t step, const std::string& status) {
  // The bar's width follows the terminal alone, so that it holds still as the numbers change.
  constexpr int64_t kStatusColumns = 66;
  constexpr int64_t kShortestBar = 5;
  constexpr int64_t kLongestBar = 40;
  const int64_t columns = terminal_columns(STDERR_FILENO);
  constexpr int64_t kReadColumns = 14;
  const int64_t width = std::min(
      columns - kStatusColumns - (recent_read_ > recent_tokens_ ? kReadColumns : 0), kLongestBar);
  std::string line;
  if (width >= kShortestBar) {
    const int64_t filled = width * step / last_step_;
    line = fmt::format("[{:{}}] ", std::string(filled, '='), width);
  }
  // A line that wraps could not be redrawn.
  write("\r" + (line + status).substr(0, columns - 1) + kEraseRestOfLine);
  bar_is_drawn_ = true;
}

}  // namespace lockstep::apps
