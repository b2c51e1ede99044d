#include "models/hub/client.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>
#include <utility>

#include "models/file_names.hpp"
#include "models/hub/http.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"
#include "runtime/messages.hpp"

namespace lockstep::hub {
namespace {

constexpr int kPartialContent = 206;
constexpr int kNotFound = 404;

/// The hub describes a large file in the very response that redirects to its storage, so a request
/// for headers stops there.
Response send_and_follow(const Settings& settings, Request request) {
  constexpr int kMaxRedirects = 10;
  request.ca_bundle = settings.ca_bundle;
  request.stall_seconds = settings.stall_seconds;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const bool is_secure = settings.endpoint.starts_with("https://");
    if (!request.url.starts_with("https://") &&
        (is_secure || !request.url.starts_with("http://"))) {
      fail<InputError>("{} is no {} address. Check HF_ENDPOINT.", origin_of(request.url),
                       is_secure ? "https" : "http or https");
    }
    request.token = origin_of(request.url) == origin_of(settings.endpoint) ? settings.token : "";
    Response response = send(request);
    const bool is_described = !request.receive && response.headers.contains("x-linked-size");
    if (response.redirect.empty() || is_described) return response;
    request.url = response.redirect;
  }
  fail<InputError>("{} redirects without end. Check HF_ENDPOINT.", settings.endpoint);
}

/// Decides whether a request is sent again, and waits before it is.
class Retries {
 public:
  Retries(const Settings& settings, std::string url) : settings_(settings), url_(std::move(url)) {}

  /// Whether `response` settles the matter. Throws once the attempts are spent.
  bool accept(const Response& response) {
    const int status = response.status;
    const bool is_passing = status >= 500 || status == 408 || status == 429;
    if (response.failure.empty() && !is_passing) return true;
    const std::string reason =
        is_passing ? fmt::format("HTTP status {}", status) : response.failure;
    if (++failures_ >= settings_.attempts || response.is_hopeless) {
      fail<Unreachable>(
          "cannot fetch {}: {}. Check the network, HF_ENDPOINT and CURL_CA_BUNDLE, or give a "
          "folder. A download continues where it stopped.",
          url_, reason);
    }
    constexpr double kLongestPause = 300;
    const double asked = seconds_asked_for(response);
    const double pause = std::max(std::ldexp(settings_.first_pause_seconds, failures_ - 1),
                                  std::min(kLongestPause, asked > 0 ? asked : 0));
    print_message("{}: {}; trying again in {:g} s\n", url_, reason, pause);
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
    return false;
  }

  void note_progress() { failures_ = 0; }

 private:
  const Settings& settings_;
  std::string url_;
  int failures_ = 0;
};

[[noreturn]] void fail_refused(const Settings& settings, const std::string& url, int status) {
  const char* remedy = settings.token.empty() ? "set HF_TOKEN" : "check that HF_TOKEN has access";
  fail<Unreachable>(
      "{} was refused with HTTP status {}. Check the name or the folder's path; for a private or "
      "gated model, {}.",
      url, status, remedy);
}

class DownloadBar {
 public:
  DownloadBar(std::string label, int64_t total) : label_(std::move(label)), total_(total) {}
  DownloadBar(const DownloadBar&) = delete;
  DownloadBar& operator=(const DownloadBar&) = delete;
  ~DownloadBar() {
    if (line_is_open_) std::fputc('\n', stderr);
  }

  void show(int64_t done) {
    constexpr int64_t kSmallestShown = 1'000'000;
    if (std::max(done, total_) < kSmallestShown) return;
    const auto now = std::chrono::steady_clock::now();
    if (now < next_ && done != total_) return;
    next_ = now + std::chrono::milliseconds(is_terminal_ ? 200 : 5000);
    const auto megabytes = [](int64_t bytes) { return static_cast<double>(bytes) / 1e6; };
    print_message("{}downloading {}: {:.1f}{} MB{}", is_terminal_ ? "\r" : "", label_,
                  megabytes(done), total_ < 0 ? "" : fmt::format(" of {:.1f}", megabytes(total_)),
                  is_terminal_ ? "" : "\n");
    line_is_open_ = is_terminal_;
  }

 private:
  std::string label_;
  int64_t total_;
  std::chrono::steady_clock::time_point next_;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool line_is_open_ = false;
};

Response append_rest(const Settings& settings, const RemoteFile& remote, const File& file,
                     const std::string& label) {
  DownloadBar progress(label, remote.bytes);
  int64_t done = file.size();
  bool has_begun = false;
  const auto receive = [&](int status, std::string_view piece) {
    if (!std::exchange(has_begun, true) && status != kPartialContent) file.truncate(done = 0);
    file.append(piece);
    progress.show(done += std::ssize(piece));
  };
  Response response =
      send_and_follow(settings, {.url = remote.url, .first_byte = done, .receive = receive});
  if (response.status / 100 == 2 && response.failure.empty() && remote.bytes >= 0 &&
      done != remote.bytes) {
    response.failure = fmt::format("{} bytes came instead of {}", done, remote.bytes);
  }
  return response;
}

}  // namespace

/// The hub states a spent limit as in `RateLimit: "api";r=0;t=55`.
double seconds_asked_for(const Response& response) {
  constexpr int kTooManyRequests = 429;
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  const size_t reset = limit.find(";r=0;t=");
  if (response.status == kTooManyRequests && reset != std::string::npos) {
    return std::strtod(&limit[limit.find("t=", reset) + 2], nullptr) + 1;
  }
  return std::strtod(response.header("retry-after").c_str(), nullptr);
}

Lookup look_up(const Settings& settings, const std::string& url) {
  Response response;
  Retries retries(settings, url);
  do {
    response = send_and_follow(settings, {.url = url});
  } while (!retries.accept(response));
  if (response.status == kNotFound) {
    const bool is_from_hub = response.header("x-error-code") == "EntryNotFound";
    return {.lacking_commit = is_from_hub ? response.header("x-repo-commit") : ""};
  }
  if (response.status >= 400) fail_refused(settings, url, response.status);

  const auto linked_or = [&](const std::string& linked, const std::string& plain) {
    return response.header(response.headers.contains(linked) ? linked : plain);
  };
  RemoteFile remote{url, response.header("x-repo-commit"), linked_or("x-linked-etag", "etag")};
  if (remote.etag.starts_with("W/")) remote.etag.erase(0, 2);
  std::erase(remote.etag, '"');
  if (!is_plain_name(remote.commit) || !is_plain_name(remote.etag)) {
    fail<InputError>("{} came without a commit or an ETag, so not from a hub. Check HF_ENDPOINT.",
                     url);
  }
  const std::string bytes = linked_or("x-linked-size", "content-length");
  if (!bytes.empty()) remote.bytes = std::strtoll(bytes.c_str(), nullptr, 10);
  return {.file = remote};
}

void download(const Settings& settings, const RemoteFile& remote, const std::string& path,
              const std::string& label) {
  const File file = File::open_log(path);
  Retries retries(settings, remote.url);
  int64_t furthest = file.size();
  while (file.size() != remote.bytes) {
    if (file.size() > remote.bytes) file.truncate(0);
    const Response response = append_rest(settings, remote, file, label);
    if (file.size() > furthest) retries.note_progress();
    furthest = std::max(furthest, file.size());
    if (!retries.accept(response)) continue;
    if (response.status / 100 != 2) fail_refused(settings, remote.url, response.status);
    break;
  }
  file.sync();
}

}  // namespace lockstep::hub
