#include "apps/text/encoding_setup.hpp"

#include <chrono>
#include <filesystem>

#include "apps/train/progress_bar.hpp"
#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::apps {
namespace {

std::string usual_cache_folder() {
  for (const auto& [name, rest] :
       {std::pair("LOCKSTEP_CACHE", ""), std::pair("XDG_CACHE_HOME", "/lockstep"),
        std::pair("HOME", "/.cache/lockstep")}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return std::string(value) + rest;
  }
  fail("none of LOCKSTEP_CACHE, XDG_CACHE_HOME and HOME is set.");
}

TokenCache open_cache(const std::string& choice) {
  try {
    if (choice != "none") return {choice == "auto" ? usual_cache_folder() : choice, true};
  } catch (const Error& error) {
    if (choice != "auto") throw InputError(error.what());
    if (rank() == 0)
      print_message(
          "note: the tokens are not kept for later runs; data.cache names a folder for "
          "them. ({})\n",
          error.what());
  }
  return {std::filesystem::temp_directory_path(), false};
}

class TokenizingBar {
 public:
  void operator()(int64_t done, int64_t total) {
    using namespace std::chrono_literals;
    constexpr int64_t kWidth = 30;
    if (stop_requested()) fail("stopped on a signal while tokenizing.");
    const auto now = std::chrono::steady_clock::now();
    const bool is_last = done == total;
    if (!is_running_) next_ = now + 1s;
    is_running_ = !is_last;
    if (is_last ? !is_shown_ : now < next_) return;
    const bool redraws = terminal_can_redraw();
    next_ = now + (redraws ? 200ms : 5s);
    is_shown_ = !is_last;
    const std::string filled(kWidth * std::max<int64_t>(done, 0) / std::max<int64_t>(total, 1),
                             '=');
    print_message("{}tokenizing [{:{}}] {:.0f} of {:.0f} MB{}", redraws ? "\r" : "", filled, kWidth,
                  static_cast<double>(done) / 1e6, static_cast<double>(total) / 1e6,
                  redraws && !is_last ? "" : "\n");
  }

 private:
  std::chrono::steady_clock::time_point next_;
  bool is_running_ = false;
  bool is_shown_ = false;
};

}  // namespace

Encoding make_encoding(const CorpusOptions& corpus, const std::string& cache) {
  return {.corpus = corpus, .cache = open_cache(cache), .on_progress = TokenizingBar()};
}

}  // namespace lockstep::apps
