#include "models/hub/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <exception>
#include <memory>

#include "runtime/fail.hpp"
#include "runtime/modules.hpp"

namespace lockstep::hub {
namespace {

template <class Function>
Function* from_libcurl(const char* name) {
  std::string why;
  void* function = load_module("libcurl.so.4", name, false, why);
  if (function == nullptr) {
    fail<InputError>("downloading needs libcurl: {}. Install libcurl4, or give a folder.", why);
  }
  return reinterpret_cast<Function*>(function);
}

#define LOCKSTEP_CURL(name) from_libcurl<decltype(curl_##name)>("curl_" #name)

struct Transfer {
  const Request& request;
  Response response;
  std::exception_ptr thrown;  // it must not pass through C
};

size_t take_header(char* text, size_t, size_t length, void* context) {
  Response& response = static_cast<Transfer*>(context)->response;
  const std::string line(text, length);
  const size_t colon = line.find(':');
  if (line.starts_with("HTTP/")) {  // a proxy's response may have come first
    response.headers.clear();
    response.status = static_cast<int>(std::strtol(&line[line.find(' ') + 1], nullptr, 10));
  } else if (colon != std::string::npos) {
    std::string name = line.substr(0, colon);
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    const size_t end = line.find_last_not_of(" \t\r\n") + 1;
    const size_t begin = std::min(line.find_first_not_of(" \t", colon + 1), end);
    response.headers[name] = line.substr(begin, end - begin);
  }
  return length;
}

size_t take_body(char* piece, size_t, size_t length, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  const int status = transfer.response.status;
  try {
    if (status / 100 == 2) transfer.request.receive(status, {piece, length});
    return length;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 0;
  }
}

}  // namespace

Response send(const Request& request) {
  [[maybe_unused]] static const CURLcode kStarted = LOCKSTEP_CURL(global_init)(CURL_GLOBAL_DEFAULT);
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(LOCKSTEP_CURL(easy_init)(),
                                                    LOCKSTEP_CURL(easy_cleanup));
  if (!curl) fail("libcurl could not start a request for {}", request.url);
  const auto set = [&, setopt = LOCKSTEP_CURL(easy_setopt)](CURLoption option, auto value) {
    setopt(curl.get(), option, value);
  };
  Transfer transfer{request};
  char failure[CURL_ERROR_SIZE] = "";
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_USERAGENT, "lockstep");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_ERRORBUFFER, +failure);
  set(CURLOPT_CONNECTTIMEOUT, long{request.stall_seconds});
  set(CURLOPT_LOW_SPEED_TIME, long{request.stall_seconds});
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_BUFFERSIZE, 1L << 19);
  set(CURLOPT_NOBODY, request.receive ? 0L : 1L);
  set(CURLOPT_HEADERFUNCTION, &take_header);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, &take_body);
  set(CURLOPT_WRITEDATA, &transfer);
  if (request.first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  if (!request.ca_bundle.empty()) set(CURLOPT_CAINFO, request.ca_bundle.c_str());
  if (!request.token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }

  const CURLcode code = LOCKSTEP_CURL(easy_perform)(curl.get());
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  Response& response = transfer.response;
  if (code != CURLE_OK) {
    response.failure = *failure != '\0' ? failure : LOCKSTEP_CURL(easy_strerror)(code);
    response.is_hopeless = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_URL_MALFORMAT ||
                           code == CURLE_SSL_CACERT_BADFILE;
  }
  char* redirect = nullptr;
  LOCKSTEP_CURL(easy_getinfo)(curl.get(), CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  return response;
}

std::string origin_of(const std::string& url) {
  return url.substr(0, url.find_first_of("/?#", url.find("://") + 3));
}

}  // namespace lockstep::hub
