// Asking the hub, with redirects and retries. The token goes to the endpoint's host alone.
#pragma once

#include <optional>

#include "lockstep/runtime/error.hpp"
#include "models/hub/http.hpp"
#include "models/hub/settings.hpp"

namespace lockstep::hub {

/// The hub gave no answer, none that lasted, or a refusal.
class Unreachable : public InputError {
 public:
  using InputError::InputError;
};

struct RemoteFile {
  std::string url;
  std::string commit;
  std::string etag;
  int64_t bytes = -1;  // if known
};

/// How long a response wants us to wait before we ask again.
double seconds_asked_for(const Response& response);

struct Lookup {
  std::optional<RemoteFile> file;
  /// Without a file: the commit that lacks it, if the hub itself said so, and not a proxy, say.
  std::string lacking_commit;
};

Lookup look_up(const Settings& settings, const std::string& url);

/// Completes the file at `path`, which may hold the start already. `label` names it in the progress
/// on standard error.
void download(const Settings& settings, const RemoteFile& remote, const std::string& path,
              const std::string& label);

}  // namespace lockstep::hub
