// One HTTP request. libcurl is loaded by the first, so that other runs start without it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace lockstep::hub {

struct Response {
  int status = 0;                              // 0 if none came
  std::map<std::string, std::string> headers;  // by lowercase name
  std::string redirect;                        // absolute; it is not followed
  std::string failure;                         // why the transfer broke; empty if it did not
  bool is_hopeless = false;                    // trying again would fail alike

  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

struct Request {
  std::string url;
  std::string token;      // none if empty
  std::string ca_bundle;  // the system's if empty
  int64_t stall_seconds = 0;
  int64_t first_byte = 0;
  /// Gets the pieces of a successful response's body. Without it, only the headers are asked for.
  std::function<void(int status, std::string_view piece)> receive;
};

Response send(const Request& request);

/// The scheme, host and port, such as "https://huggingface.co".
std::string origin_of(const std::string& url);

}  // namespace lockstep::hub
