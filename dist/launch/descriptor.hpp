#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "runtime/fail.hpp"

namespace lockstep::dist {

/// The result of a system call that starts or watches ranks, unless it failed.
inline int checked(int result, const char* doing) {
  if (result < 0) fail("cannot {}: {}", doing, std::strerror(errno));
  return result;
}

/// A file descriptor that closes itself.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

}  // namespace lockstep::dist
