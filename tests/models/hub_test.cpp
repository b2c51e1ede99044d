// Downloads, from servers that the test starts on the loopback address.
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "lockstep/dist/job.hpp"
#include "lockstep/models/pretrained.hpp"
#include "models/hub/cache.hpp"
#include "models/hub/client.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing::hub_test {
namespace {

namespace fs = std::filesystem;

/// Answers one request a connection with the bytes that `answer` returns.
class Server {
 public:
  explicit Server(const std::function<std::string(const std::string&)>& answer) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    REQUIRE(bind(socket_, generic, size) == 0);
    REQUIRE(listen(socket_, 8) == 0);
    getsockname(socket_, generic, &size);
    url = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::thread([this, answer] {
      for (int client = 0; (client = accept(socket_, nullptr, nullptr)) >= 0; close(client)) {
        std::string request;
        for (char c = 0; !request.ends_with("\r\n\r\n") && read(client, &c, 1) == 1;) request += c;
        const std::lock_guard lock(mutex_);
        requests_.push_back(request);
        const std::string response = answer(request);
        send(client, response.data(), response.size(), MSG_NOSIGNAL);
      }
    });
  }
  ~Server() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  int64_t requests_with(const std::string& text) {
    const std::lock_guard lock(mutex_);
    return std::ranges::count_if(
        requests_, [&](const std::string& each) { return each.find(text) != std::string::npos; });
  }

  std::string url;

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
  std::mutex mutex_;
  std::vector<std::string> requests_;
  std::thread thread_;
};

std::string response(int status, const std::string& headers = "", const std::string& body = "") {
  return "HTTP/1.1 " + std::to_string(status) +
         " X\r\nContent-Length: " + std::to_string(body.size()) + "\r\n" + headers + "\r\n" + body;
}

/// Like the real one, it holds small files itself and sends large ones to another host.
struct Hub {
  Hub() { setenv("no_proxy", "*", 1); }

  std::string answer_as_hub(const std::string& request) {
    if (busy_for-- > 0) return response(busy_status, busy_headers);
    if (request.find(" /org/gated/") != std::string::npos) return response(401);
    if (request.find(" /old/") != std::string::npos) {
      return response(307, "Location: /org/tiny/resolve/main/" + file_of(request) + "\r\n");
    }
    const std::string file = file_of(request);
    if (request.find(" /org/tiny/") == std::string::npos) return response(404);
    const std::string commit = "X-Repo-Commit: c0ffee\r\n";
    if (!files.contains(file))
      return response(404, is_proxied ? "" : commit + "X-Error-Code: EntryNotFound\r\n");
    if (!file.ends_with(".safetensors")) {
      return response(200, commit + "ETag: W/\"" + etag_prefix + file + "\"\r\n", files[file]);
    }
    return response(302, commit + "X-Linked-ETag: \"e-" + file +
                             "\"\r\nX-Linked-Size: " + std::to_string(files[file].size()) +
                             "\r\nLocation: " + storage.url + "/" + file + "\r\n");
  }

  std::string answer_as_storage(const std::string& request) {
    const size_t range = request.find("Range: bytes=");
    const size_t first =
        range != std::string::npos && serves_ranges ? std::stoul(request.substr(range + 13)) : 0;
    const std::string& file = files.at(file_of(request));
    const std::string headers = first == 0 ? ""
                                           : "Content-Range: bytes " + std::to_string(first) + "-" +
                                                 std::to_string(file.size() - 1) + "/*\r\n";
    const std::string whole = response(first == 0 ? 200 : 206, headers, file.substr(first));
    return whole.substr(0, whole.find("\r\n\r\n") + 4 + cut_after);
  }

  static std::string file_of(const std::string& request) {
    const std::string path = request.substr(0, request.find(" HTTP"));
    return path.substr(path.rfind('/') + 1);
  }

  fs::path fetch(const std::string& name = "org/tiny", ModelFiles wanted = ModelFiles::all) const {
    return hub::fetch_model(settings, name, wanted);
  }

  void check_holds_all(const fs::path& folder) const {
    for (const auto& [file, content] : files) CHECK(read_whole_file(folder / file) == content);
  }

  std::map<std::string, std::string> files{
      {"config.json", "{}"},
      {"tokenizer.json", "[1]"},
      {"model.safetensors", "0123456789abcdefghijklmnopqrstuvwxyz"}};
  std::string etag_prefix = "e-";
  std::atomic<int> busy_for = 0;
  std::atomic<size_t> cut_after = 1000;
  bool serves_ranges = true;
  bool is_proxied = false;
  int busy_status = 503;
  std::string busy_headers;
  ScratchDir cache;
  Server storage{[this](const std::string& request) { return answer_as_storage(request); }};
  Server front{[this](const std::string& request) { return answer_as_hub(request); }};
  hub::Settings settings{.cache = cache.path(),
                         .endpoint = front.url,
                         .token = "secret",
                         .attempts = 3,
                         .first_pause_seconds = 0};
};

TEST_CASE_METHOD(Hub, "several ranks download once, into the standard layout") {
  run_ranks_as_threads({.ranks = 3}, [&] { fetch(); });
  const int64_t requests = front.requests_with("");
  const fs::path root = cache.path() / "models--org--tiny";
  CHECK(fetch() == root / "snapshots/c0ffee");
  CHECK(fetch("org/tiny@c0ffee") == fetch());
  check_holds_all(fetch());
  CHECK(read_whole_file(root / "refs/main") == "c0ffee");
  CHECK(fs::read_symlink(fetch() / "config.json") == "../../blobs/e-config.json");
  CHECK(fs::exists(root / ".no_exist/c0ffee/chat_template.jinja"));
  CHECK(front.requests_with("") == requests);
  CHECK(front.requests_with("Authorization: Bearer secret") == requests);
  CHECK(storage.requests_with("") == 1);
  CHECK(storage.requests_with("secret") == 0);
}

TEST_CASE_METHOD(Hub, "shards are fetched, after a redirect too, but not for a tokenizer") {
  files.erase("model.safetensors");
  files["model.safetensors.index.json"] =
      R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})";
  files["1.safetensors"] = "one";
  files["2.safetensors"] = "two";
  CHECK(fs::exists(fetch("old", ModelFiles::without_weights) / "tokenizer.json"));
  CHECK(storage.requests_with("") == 0);
  check_holds_all(fetch("old"));
}

TEST_CASE_METHOD(Hub, "a busy hub is asked again, and a broken download continues") {
  busy_for = 2;
  cut_after = 5;
  check_holds_all(fetch());
  CHECK(storage.requests_with("") == 8);
  CHECK(storage.requests_with("Range: bytes=35-") == 1);
}

TEST_CASE_METHOD(Hub, "a download that never ends leaves no file, and a later call finishes it") {
  cut_after = 5;
  serves_ranges = false;
  CHECK_THROWS_WITH(fetch(), mentions("cannot fetch"));
  CHECK(!fs::exists(fetch("org/tiny", ModelFiles::without_weights) / "model.safetensors"));
  cut_after = 1000;
  check_holds_all(fetch());
}

TEST_CASE_METHOD(Hub, "a cache that another client filled serves offline, and with the hub down") {
  cache.write("models--org--tiny/refs/main", "abc");
  for (const auto& [file, content] : files)
    cache.write("models--org--tiny/snapshots/abc/" + file, content);
  settings.offline = true;
  check_holds_all(fetch());
  CHECK_THROWS_WITH(fetch("org/other"), mentions("HF_HUB_OFFLINE"));
  busy_for = 1000;
  busy_status = GENERATE(503, 401, 403);
  CHECK(front.requests_with("") == 0);
  settings.offline = false;
  check_holds_all(fetch());
  check_holds_all(fetch());
  CHECK(front.requests_with("") == 1);
}

TEST_CASE_METHOD(Hub, "a 404 that is not the hub's own leaves no mark") {
  is_proxied = true;
  fetch();
  fetch();
  CHECK(!fs::exists(cache.path() / "models--org--tiny/.no_exist"));
  CHECK(front.requests_with("chat_template.jinja") == 1);
}

TEST_CASE_METHOD(Hub, "all files of a tokenizer are fetched, at a revision with slashes too") {
  for (const char* file :
       {"vocab.json", "merges.txt", "tokenizer.model", "added_tokens.json", "tool_use.jinja"})
    files[file] = file;
  const fs::path folder = fetch("org/tiny@refs/pr/1");
  CHECK(read_whole_file(folder / "additional_chat_templates/tool_use.jinja") == "tool_use.jinja");
  files.erase("tool_use.jinja");
  check_holds_all(folder);
  CHECK(front.requests_with("/resolve/refs%2Fpr%2F1/config.json") > 0);
  CHECK(read_whole_file(cache.path() / "models--org--tiny/refs/refs/pr/1") == "c0ffee");
  CHECK(is_model_name("org/tiny@refs/pr/1"));
}

TEST_CASE("a spent rate limit asks for its time and one second more") {
  const auto asked = [](int status, const std::string& limit) {
    return hub::seconds_asked_for(
        {.status = status, .headers = {{"ratelimit", limit}, {"retry-after", "3"}}});
  };
  CHECK(asked(429, R"("api"; r=0; t=55)") == 56);
  CHECK(asked(429, R"("api";r=10;t=55)") == 3);
  CHECK(asked(503, R"("api";r=0;t=55)") == 3);
}

TEST_CASE_METHOD(Hub, "a model that is refused is not downloaded") {
  files["config.json"] = R"({"model_type": "llama", "is_causal": false})";
  setenv("HF_ENDPOINT", front.url.c_str(), 1);
  setenv("HF_HUB_CACHE", cache.path().c_str(), 1);
  setenv("HF_HUB_OFFLINE", "0", 1);
  CHECK_THROWS_WITH(load_pretrained("org/tiny"), mentions("is_causal"));
  CHECK(front.requests_with("safetensors") == 0);
}

TEST_CASE_METHOD(Hub, "what cannot be had is refused with the remedy") {
  SECTION("names") {
    CHECK_THROWS_WITH(fetch("org/absent"), mentions("has no config.json"));
    CHECK_THROWS_WITH(fetch("org/gated"), mentions("HF_TOKEN"));
    for (const char* path : {"", "./a", "/a", "a/b/c", "../a", "a/", "a b", "a@", "a@../b"}) {
      CHECK(!is_model_name(path));
    }
  }
  SECTION("weights in another format") {
    files.erase("model.safetensors");
    CHECK_THROWS_WITH(fetch(), mentions("Convert its weights"));
  }
  SECTION("an ETag that is no file name") {
    etag_prefix = "../";
    CHECK_THROWS_WITH(fetch(), mentions("not from a hub"));
  }
}

TEST_CASE("the settings come from the usual variables") {
  const ScratchDir home;
  home.write("token", "stored\n");
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN",
                           "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"})
    unsetenv(name);
  setenv("HF_HOME", home.path().c_str(), 1);
  setenv("HF_ENDPOINT", "https://hub.invalid/", 1);
  setenv("HF_HUB_OFFLINE", "True", 1);
  hub::Settings settings = hub::Settings::from_environment();
  CHECK(settings.cache == home.path() / "hub");
  CHECK(settings.token == "stored");
  CHECK(settings.endpoint == "https://hub.invalid");
  CHECK(settings.offline);
  setenv("HF_HUB_CACHE", "elsewhere", 1);
  setenv("HF_TOKEN", "given", 1);
  setenv("HF_HUB_OFFLINE", "0", 1);
  settings = hub::Settings::from_environment();
  CHECK(settings.cache == "elsewhere");
  CHECK(settings.token == "given");
  CHECK(!settings.offline);
}

}  // namespace
}  // namespace lockstep::testing::hub_test
