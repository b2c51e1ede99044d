// Asking the hub, with redirects and retries. The token goes to the endpoint's host alone.
#pragma once

#include <optional>

#include "lockstep/runtime/error.hpp"
#include "models/hub/settings.hpp"

namespace lockstep::hub {

/// The hub gave no answer, or none that lasted.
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

/// Nothing if the hub has no such file.
std::optional<RemoteFile> look_up(const Settings& settings, const std::string& url);

/// Completes the file at `path`, which may hold the start already. `label` names it in the progress
/// on standard error.
void download(const Settings& settings, const RemoteFile& remote, const std::string& path,
              const std::string& label);

}  // namespace lockstep::hub
