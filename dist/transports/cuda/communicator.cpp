#include "dist/transports/cuda/communicator.hpp"

#include <map>
#include "dist/waiting_time.hpp"
#include "dist/wire.hpp"
#include "lockstep/dist/job.hpp"
#include "runtime/device/cuda/stream.hpp"
#include "runtime/fail.hpp"

namespace lockstep::dist {
namespace {

size_t bytes_of(const View& view) { return view.numel() * element_size(view.dtype); }
bool is_error(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

using Round = std::vector<const Message*>;

// Round k has the k-th message for each peer.
std::vector<Round> in_rounds(const std::vector<Message>& messages) {
  std::vector<Round> rounds;
  std::map<int, size_t> counts;
  for (const Message& message : messages) {
    const size_t round = counts[message.peer]++;
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].push_back(&message);
  }
  return rounds;
}

ncclResult_t start_group(const Round& sends, const Round& receives, ncclComm_t communicator,
                         cudaStream_t stream) {
  ncclResult_t result = ncclGroupStart();
  for (const Message* send : sends) {
    if (is_error(result)) break;
    result = ncclSend(send->bytes.address, bytes_of(send->bytes), ncclUint8, send->peer,
                      communicator, stream);
  }
  for (const Message* receive : receives) {
    if (is_error(result)) break;
    result = ncclRecv(receive->bytes.address, bytes_of(receive->bytes), ncclUint8, receive->peer,
                      communicator, stream);
  }
  const ncclResult_t ended = ncclGroupEnd();
  return is_error(result) ? result : ended;
}

}  // namespace

Communicator::Communicator(Transport& host, double timeout_seconds)
    : rank_(host.rank()), size_(host.size()), timeout_seconds_(timeout_seconds) {
  int device = 0;
  cuda::check(cudaGetDevice(&device), "asking for the GPU's number");
  ncclUniqueId id{};
  if (rank_ == 0) complete(ncclGetUniqueId(&id), "starting");
  id = Reader(host.all_gather(Writer().put(id).bytes())[0]).get<ncclUniqueId>();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  complete(ncclCommInitRankConfig(&communicator_, host.size(), id, rank_, &config), "connecting");
  watcher_ = std::thread(&Communicator::watch, this, device);
}

// Unlike ncclCommDestroy, aborting never waits for a peer.
Communicator::~Communicator() {
  {
    const std::lock_guard lock(mutex_);
    abort("the job has ended");
  }
  closing_.notify_all();
  watcher_.join();
}

Event Communicator::exchange(const std::vector<Message>& sends,
                             const std::vector<Message>& receives, Stream& stream) {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw JobError(failure_);
  // NCCL before 2.30 cuts a large group into kernels at places that differ from rank to rank, and
  // can then deadlock. So a group has at most one message for each peer and direction.
  std::vector<Round> outgoing = in_rounds(sends);
  std::vector<Round> incoming = in_rounds(receives);
  const size_t rounds = std::max(outgoing.size(), incoming.size());
  outgoing.resize(rounds);
  incoming.resize(rounds);
  for (size_t round = 0; round < rounds; ++round) {
    // The kernels are on the stream only once the group is no longer in progress.
    complete(start_group(outgoing[round], incoming[round], communicator_, cuda::native(stream)),
             "starting messages");
  }
  return under_way_.emplace_back(stream.record());
}

Event Communicator::all_gather(const View& parts, Stream& stream) {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw JobError(failure_);
  const size_t bytes_each = bytes_of(parts) / size_;
  complete(ncclAllGather(parts.data<char>() + rank_ * bytes_each, parts.address, bytes_each,
                         ncclUint8, communicator_, cuda::native(stream)),
           "starting a gather");
  return under_way_.emplace_back(stream.record());
}

void Communicator::require_alive() {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw JobError(failure_);
}

void Communicator::complete(ncclResult_t result, const char* doing) {
  for (WaitingTime waited; result == ncclInProgress && waited.seconds() <= timeout_seconds_;) {
    std::this_thread::yield();
    result = state();
  }
  if (result == ncclSuccess) return;
  abort(fmt::format("NCCL failed on rank {} while {}: {}", rank_, doing,
                    result == ncclInProgress ? "the other ranks did not answer within the timeout"
                                             : explain(result)));
  throw JobError(failure_);
}

ncclResult_t Communicator::state() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = ncclCommGetAsyncError(communicator_, &state);
  return result != ncclSuccess ? result : state;
}

// Before the abort, whose own warnings would replace the last one.
std::string Communicator::explain(ncclResult_t result) const {
  const std::string cause = ncclGetLastError(communicator_);
  int visible = 0;
  cudaGetDeviceCount(&visible);
  return fmt::format("{}{}. NCCL_DEBUG=WARN tells more{}", ncclGetErrorString(result),
                     cause.empty() ? "" : " (" + cause + ")",
                     visible == 1
                         ? ". This rank sees only one GPU; if its host has more, NCCL must see "
                           "them all, so under Slurm use --gpus-per-node or --gpu-bind=none"
                         : "");
}

void Communicator::abort(const std::string& cause) {
  if (!failure_.empty()) return;
  failure_ = cause;
  if (communicator_ != nullptr) ncclCommAbort(communicator_);
}

void Communicator::watch(int device) {
  constexpr std::chrono::milliseconds kPeriod(50);
  cudaSetDevice(device);
  std::unique_lock lock(mutex_);
  WaitingTime without_progress;
  while (!closing_.wait_for(lock, kPeriod, [&] { return !failure_.empty(); })) {
    const auto is_over = [](const Event& event) {
      return cudaEventQuery(static_cast<cudaEvent_t>(event.get())) != cudaErrorNotReady;
    };
    if (under_way_.empty()) without_progress = {};
    for (; !under_way_.empty() && is_over(under_way_.front()); under_way_.pop_front()) {
      without_progress = {};
    }
    if (const ncclResult_t result = state(); is_error(result)) {
      abort(fmt::format("NCCL failed on rank {}: {}", rank_, explain(result)));
    } else if (without_progress.seconds() > timeout_seconds_) {
      abort(fmt::format("a rank stalled: rank {} has waited {:g} s for messages between GPUs",
                        rank_, timeout_seconds_));
    }
  }
}

}  // namespace lockstep::dist
