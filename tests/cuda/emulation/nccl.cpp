// A double of NCCL's sends and receives. Messages are files in a folder, so that ranks can be
// processes. A send runs as early as its stream allows, and a receive as late.
#include <nccl.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <vector>

#include "tests/cuda/emulation/device.hpp"

using namespace lockstep::emulation;
namespace fs = std::filesystem;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  fs::path folder;
  int rank;
  int size;
  std::map<std::pair<int, int>, int> messages;
  std::shared_ptr<std::atomic<bool>> aborted = std::make_shared<std::atomic<bool>>();
  bool in_progress = true;
};

namespace {

struct Call {
  char* address;
  size_t bytes;
  fs::path file;
  bool sends;
  int peer;
  ncclComm_t communicator;
  cudaStream_t stream;
};

thread_local bool in_group = false;
thread_local std::vector<Call> group;

ncclResult_t add(const void* address, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                 cudaStream_t stream, bool sends) {
  require(in_group, "sends and receives outside a group can deadlock");
  require(!comm->in_progress, "NCCL is called while its last call is in progress");
  require(type == ncclUint8 && peer >= 0 && peer < comm->size && peer != comm->rank,
          "a wrong peer");
  require_device_memory(address, count, 1, "a message");
  for (const Call& call : group) {
    require(call.peer != peer || call.sends != sends,
            "a group with two messages for one peer and direction can deadlock");
  }
  const auto route = sends ? std::pair(comm->rank, peer) : std::pair(peer, comm->rank);
  const std::string name =
      fmt::format("{}-{}-{}", route.first, route.second, comm->messages[route]++);
  group.push_back({static_cast<char*>(const_cast<void*>(address)), count, comm->folder / name,
                   sends, peer, comm, stream});
  return ncclSuccess;
}

void send(const Call& call) {
  const std::string bytes(call.address, call.bytes);
  const fs::path partial = call.file.string() + ".partial";
  std::ofstream(partial, std::ios::binary) << bytes;
  std::error_code gone;  // a peer that has aborted has removed the folder
  fs::rename(partial, call.file, gone);
}

void receive(const Call& call) {
  require(fs::file_size(call.file) == call.bytes, "a send and its receive differ in size");
  std::ifstream(call.file, std::ios::binary).read(call.address, static_cast<int64_t>(call.bytes));
  fs::remove(call.file);
}

// The work reaches the stream only when a poll has found the group complete.
void launch_group() {
  for (const Call& call : group) {
    if (call.sends) queue(call.stream, [call] { send(call); });
  }
  if (!group.empty()) hurry(group[0].stream);
  for (const Call& call : group) {
    if (call.sends) continue;
    const auto aborted = call.communicator->aborted;
    queue(
        call.stream, [=] { *aborted ? void() : receive(call); },
        [=] { return *aborted || fs::exists(call.file); });
  }
  group.clear();
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t) { return "an error of the emulated library"; }

const char* ncclGetLastError(ncclComm_t) { return "its last warning"; }

ncclResult_t ncclGetVersion(int* version) {
  *version = 0;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::string folder = fs::temp_directory_path() / "lockstep-nccl-XXXXXX";
  require(folder.size() < sizeof id->internal && mkdtemp(folder.data()) != nullptr, "no folder");
  std::memcpy(id->internal, folder.c_str(), folder.size() + 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0, "a blocking communicator cannot be aborted safely");
  *comm = new ncclComm{id.internal, rank, size};
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  *comm->aborted = true;
  std::error_code gone;
  fs::remove_all(comm->folder, gone);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  launch_group();
  comm->in_progress = false;
  *state = ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  in_group = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  in_group = false;
  for (const Call& call : group) call.communicator->in_progress = true;
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add(from, count, type, peer, comm, stream, true);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add(to, count, type, peer, comm, stream, false);
}
ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  char* const parts = static_cast<char*>(to);
  require(from == parts + comm->rank * count, "a gather is not in place");
  require(!in_group && group.empty(), "a gather is inside a group");
  ncclGroupStart();
  for (int peer = 0; peer < comm->size; ++peer) {
    if (peer == comm->rank) continue;
    ncclSend(from, count, type, peer, comm, stream);
    ncclRecv(parts + peer * count, count, type, peer, comm, stream);
  }
  return ncclGroupEnd();
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
