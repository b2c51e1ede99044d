#pragma once

#include <stdexcept>

namespace lockstep {

/// The base of all that Lockstep throws. The message names the cause and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bad setting or file. The command ends with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// An allocation failed or would pass the limit. The message holds a memory report.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace lockstep
