#include "dist/transports/cuda/communicator.hpp"

#include "dist/wire.hpp"
#include "lockstep/dist/job.hpp"
#include "runtime/device/cuda/stream.hpp"
#include "runtime/fail.hpp"

namespace lockstep::dist {
namespace {

size_t bytes_of(const View& view) { return view.numel() * element_size(view.dtype); }
bool is_error(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

}  // namespace

Communicator::Communicator(Transport& host, double timeout_seconds)
    : rank_(host.rank()), timeout_seconds_(timeout_seconds) {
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
  ncclResult_t result = ncclGroupStart();
  for (const auto& [peer, bytes] : sends) {
    if (is_error(result)) break;
    result = ncclSend(bytes.address, bytes_of(bytes), ncclUint8, peer, communicator_,
                      cuda::native(stream));
  }
  for (const auto& [peer, bytes] : receives) {
    if (is_error(result)) break;
    result = ncclRecv(bytes.address, bytes_of(bytes), ncclUint8, peer, communicator_,
                      cuda::native(stream));
  }
  const ncclResult_t ended = ncclGroupEnd();
  // The kernels are on the stream only once the group is no longer in progress.
  complete(is_error(result) ? result : ended, "starting messages");
  return under_way_.emplace_back(stream.record());
}

void Communicator::require_alive() {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw JobError(failure_);
}

void Communicator::complete(ncclResult_t result, const char* doing) {
  const Clock::time_point start = Clock::now();
  while (result == ncclInProgress && !is_late(start)) {
    std::this_thread::yield();
    result = state();
  }
  if (result == ncclSuccess) return;
  abort(fmt::format("NCCL failed on rank {} while {}: {}. NCCL_DEBUG=WARN tells more", rank_, doing,
                    result == ncclInProgress ? "the other ranks did not answer within the timeout"
                                             : ncclGetErrorString(result)));
  throw JobError(failure_);
}

ncclResult_t Communicator::state() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = ncclCommGetAsyncError(communicator_, &state);
  return result != ncclSuccess ? result : state;
}

bool Communicator::is_late(Clock::time_point since) const {
  return std::chrono::duration<double>(Clock::now() - since).count() > timeout_seconds_;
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
  Clock::time_point last_progress = Clock::now();
  while (!closing_.wait_for(lock, kPeriod, [&] { return !failure_.empty(); })) {
    const auto is_over = [](const Event& event) {
      return cudaEventQuery(static_cast<cudaEvent_t>(event.get())) != cudaErrorNotReady;
    };
    if (under_way_.empty()) last_progress = Clock::now();
    for (; !under_way_.empty() && is_over(under_way_.front()); under_way_.pop_front()) {
      last_progress = Clock::now();
    }
    if (const ncclResult_t result = state(); is_error(result)) {
      abort(fmt::format("NCCL failed on rank {}: {}. NCCL_DEBUG=WARN tells more", rank_,
                        ncclGetErrorString(result)));
    } else if (is_late(last_progress)) {
      abort(fmt::format("a rank stalled: rank {} has waited {:g} s for messages between GPUs",
                        rank_, timeout_seconds_));
    }
  }
}

}  // namespace lockstep::dist
