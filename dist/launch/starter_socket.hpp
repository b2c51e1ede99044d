// The local socket between the starter, which is the process that the user ran, and each rank that
// it started. It is apart from MPI, and closes when either process ends.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "dist/failure.hpp"
#include "dist/launch/descriptor.hpp"

namespace lockstep::dist {

/// The variable that tells a rank where its starter listens.
constexpr const char* kStarterVariable = "LOCKSTEP_STARTER";

/// What a rank tells its starter.
struct Report {
  enum class Kind : uint8_t { joined, step, folder, done, failed };
  Kind kind;
  int rank;
  Failure outcome;  // when done, only a status; a step or a folder is its message
};

/// The starter's end.
class RankListener {
 public:
  struct Connection {
    Descriptor socket;
    pid_t process = 0;
  };

  RankListener();
  const std::string& address() const { return address_; }
  int descriptor() const { return socket_.get(); }

  /// Lends the rank this process's standard streams. Nothing for a process of another user.
  std::optional<Connection> accept();
  /// Nothing once the rank's process has ended.
  static std::optional<Report> read(const Descriptor& connection);

 private:
  Descriptor socket_;
  std::string address_;
};

/// A rank's end. It stays open until the process ends.
class StarterSocket {
 public:
  /// Connects and takes over the starter's standard streams, if a starter made this process.
  static void connect(int rank);
  /// Null unless that has happened.
  static const StarterSocket* of_process();
  void tell(Report::Kind kind, const Failure& outcome = {}) const;

 private:
  StarterSocket(int socket, int rank) : socket_(socket), rank_(rank) {}

  int socket_;
  int rank_;
};

}  // namespace lockstep::dist
