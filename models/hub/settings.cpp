#include "models/hub/settings.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "runtime/modules.hpp"

namespace lockstep::hub {
namespace {

/// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

std::string path_variable(std::initializer_list<const char*> names, const std::string& otherwise) {
  const std::string path = variable(names, otherwise);
  return path.starts_with("~/") ? variable({"HOME"}, ".") + path.substr(1) : path;
}

std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

/// The libcurl of the portable archive knows only where its build host keeps certificates, so the
/// archive brings some for hosts that have none. Empty for any other installation.
std::string certificates_for_archive() {
  const std::string bundled = beside_library("lockstep/ca-certificates.crt");
  std::error_code is_absent;
  if (!std::filesystem::exists(bundled, is_absent)) return "";
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (std::filesystem::exists(path, is_absent)) return path;
  }
  return bundled;
}

}  // namespace

Settings Settings::from_environment() {
  const std::string home =
      path_variable({"HF_HOME"}, variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  Settings settings{
      .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub"),
      .endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co"),
      .token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}),
      .ca_bundle = variable({"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"},
                            certificates_for_archive())};
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (settings.token.empty()) {
    settings.token = first_word(path_variable({"HF_TOKEN_PATH"}, home + "/token"));
  }
  std::erase_if(settings.token, [](unsigned char c) { return c <= ' '; });

  std::string offline = variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  std::ranges::transform(offline, offline.begin(), [](unsigned char c) { return std::tolower(c); });
  settings.offline = offline == "1" || offline == "on" || offline == "yes" || offline == "true";

  constexpr int64_t kDay = 86'400;
  const int64_t seconds = std::strtoll(variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  if (seconds > 0) settings.stall_seconds = std::min(seconds, kDay);
  return settings;
}

}  // namespace lockstep::hub
