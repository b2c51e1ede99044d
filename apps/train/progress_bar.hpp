#pragma once

#include <chrono>

#include "apps/train/step_record.hpp"

namespace lockstep::apps {

/// Of standard error.
bool terminal_can_redraw();
/// 80 for what is no terminal.
int terminal_columns(int descriptor);

/// Shows a run on standard error: as a bar on a terminal, and as a line now and then elsewhere.
class ProgressBar {
 public:
  ProgressBar(int64_t steps_taken, int64_t last_step);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void update(const StepRecord& record);
  /// A line that stays, above the bar.
  void say(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;

  std::string status(const StepRecord& record, Clock::time_point now) const;
  void draw_bar(int64_t step, const std::string& status);

  const int64_t first_step_;
  const int64_t last_step_;
  const bool has_bar_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point shown_at_ = start_;
  bool bar_is_drawn_ = false;
  // Fading sums, for a speed that is current but does not flicker.
  double recent_tokens_ = 0;
  double recent_read_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace lockstep::apps
