#pragma once

#include <fcntl.h>
#include <unistd.h>
#include <initializer_list>

namespace lockstep {

/// The number of a closed standard stream would go to the next file that is opened, and so would
/// all that is written there. This takes such numbers, and writing to them keeps failing.
inline void hold_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

}  // namespace lockstep
