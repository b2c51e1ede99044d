#include <dlfcn.h>
#include <mpi.h>

#include <cstring>

#include "dist/transports/mpi/library.hpp"
#include "lockstep/dist/job.hpp"

namespace lockstep::dist {
namespace {

void check(int code) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  throw JobError("MPI failed: " + std::string(text, length));
}

// A handle is a pointer in some implementations and an integer in others.
Mpi::Request wrap(MPI_Request handle) {
  static_assert(sizeof(MPI_Request) <= sizeof(Mpi::Request));
  Mpi::Request request = 0;
  std::memcpy(&request, &handle, sizeof(MPI_Request));
  return request;
}

MPI_Request unwrap(Mpi::Request request) {
  MPI_Request handle;
  std::memcpy(&handle, &request, sizeof(MPI_Request));
  return handle;
}

class StandardMpi final : public Mpi {
 public:
  StandardMpi() {
    int initialized = 0;
    check(MPI_Initialized(&initialized));
    owns_mpi_ = initialized == 0;
    int provided = 0;
    if (owns_mpi_) check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
    check(MPI_Comm_dup(MPI_COMM_WORLD, &ranks_));
    check(MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(ranks_, &rank_));
    check(MPI_Comm_size(ranks_, &size_));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Request send(int peer, int tag, const void* from, int bytes) override {
    MPI_Request handle;
    check(MPI_Isend(from, bytes, MPI_BYTE, peer, tag, ranks_, &handle));
    return wrap(handle);
  }

  Request receive(int peer, int tag, void* to, int most_bytes) override {
    MPI_Request handle;
    check(MPI_Irecv(to, most_bytes, MPI_BYTE, peer < 0 ? MPI_ANY_SOURCE : peer, tag, ranks_,
                    &handle));
    return wrap(handle);
  }

  Request all_gather(void* parts, int bytes_each) override {
    MPI_Request handle;
    check(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, parts, bytes_each, MPI_BYTE, ranks_, &handle));
    return wrap(handle);
  }

  std::optional<int> test(Request request) override {
    MPI_Request handle = unwrap(request);
    MPI_Status status{};
    int done = 0;
    check(MPI_Test(&handle, &done, &status));
    if (done == 0) return std::nullopt;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    return bytes;
  }

  void cancel(Request request) override {
    MPI_Request handle = unwrap(request);
    MPI_Cancel(&handle);
    MPI_Request_free(&handle);
  }

  void finalize() override {
    check(MPI_Comm_free(&ranks_));
    if (owns_mpi_) check(MPI_Finalize());
  }

  void abort(int status) override {
    // Open MPI would bury the cause under a notice about MPI_Abort. Its setting for quiet cannot be
    // made at the start, where it would also hide why MPI failed to come up.
    if (auto* quiet = static_cast<bool*>(dlsym(RTLD_DEFAULT, "orte_execute_quiet"))) *quiet = true;
    MPI_Abort(MPI_COMM_WORLD, status);
  }

 private:
  MPI_Comm ranks_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  bool owns_mpi_ = false;
};

}  // namespace
}  // namespace lockstep::dist

lockstep::dist::Mpi* lockstep_join_mpi() {
  static lockstep::dist::StandardMpi mpi;
  static bool joined = false;
  if (joined) throw lockstep::Error("a process can join only one job: call run_job once");
  joined = true;
  return &mpi;
}
