// bench_transport [RANKS]: what the transport costs on one host, for exchanges, for messages of
// each size, and for the traffic of one step of GPT-2 at stage 3. Each time is the best of several.
#include "dist/transport.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <numeric>

#include "dist/world.hpp"
#include "lockstep/dist/job.hpp"
#include "runtime/fail.hpp"
#include "runtime/memory/array.hpp"

namespace {

using namespace lockstep;

template <class Work>
double best_seconds(int repeats, const Work& work) {
  double best = 1e9;
  for (int i = 0; i < repeats; ++i) {
    all_gather("timing", "");
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count());
  }
  return best;
}

double peak_resident_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

class Traffic {
 public:
  explicit Traffic(int64_t floats) : from_(touched(floats)), to_(touched(floats)) {}

  // An exchange, then a slice of each parameter to and from each peer. Returns the bytes received.
  int64_t move(const std::vector<int64_t>& parameters) {
    std::vector<dist::Message> sends;
    std::vector<dist::Message> receives;
    const int64_t most = std::accumulate(parameters.begin(), parameters.end(), int64_t{0});
    if (offset_ + most > from_.numel()) offset_ = 0;
    const int64_t start = offset_;
    for (const int64_t floats : parameters) {
      const int64_t slice = floats / world_size();
      for (int peer = 0; peer < world_size(); ++peer) {
        if (peer == rank()) continue;
        sends.push_back({peer, acquire(from_.flat(offset_, slice))});
        receives.push_back({peer, acquire(to_.flat(offset_, slice))});
        offset_ += slice;
      }
    }
    dist::World::current()->exchange();
    dist::World::current()->transport().start(std::move(sends), std::move(receives))->wait();
    return (offset_ - start) * static_cast<int64_t>(sizeof(float));
  }

 private:
  static Array touched(int64_t floats) {
    Array array = Array::empty({floats}, DType::float32, Device::cpu);
    std::memset(acquire(array).address, 1, array.bytes());
    return array;
  }

  Array from_;
  Array to_;
  int64_t offset_ = 0;  // moves on, so that no message finds its bytes in the cache
};

int measure() {
  constexpr int64_t kWidth = 768;
  constexpr int64_t kSquare = kWidth * kWidth;
  constexpr int64_t kEmbedding = 50257 * kWidth;
  const std::vector<int64_t> block{kWidth, kWidth, 3 * kSquare, 3 * kWidth, kSquare,     kWidth,
                                   kWidth, kWidth, 4 * kSquare, 4 * kWidth, 4 * kSquare, kWidth};
  const auto report = [](const std::string& line) {
    if (rank() == 0) fmt::print("{}\n", line);
  };
  report(fmt::format("{} ranks, {:.1f} MiB resident a rank", world_size(), peak_resident_mib()));
  Traffic traffic(kEmbedding);
  const double resident_before = peak_resident_mib();

  const double exchange = best_seconds(1000, [] { dist::World::current()->exchange(); });
  report(fmt::format("exchange {:18.1f} us", exchange * 1e6));
  int64_t bytes = 0;
  for (const int64_t floats : {int64_t{512}, int64_t{1} << 14, kSquare, 4 * kSquare, kEmbedding}) {
    const double seconds = best_seconds(5, [&] { bytes = traffic.move({floats}); });
    report(fmt::format("{:10} bytes {:10.1f} us {:6.2f} GB/s", bytes, seconds * 1e6,
                       static_cast<double>(bytes) / seconds * 1e-9));
  }
  // Each parameter is gathered for forward and for backward, and its gradient is scattered.
  const double step = best_seconds(3, [&] {
    bytes = 0;
    for (int pass = 0; pass < 3; ++pass) {
      bytes += traffic.move({kEmbedding});
      for (int layer = 0; layer < 12; ++layer) bytes += traffic.move(block);
    }
  });
  report(fmt::format("a gpt2 step: {} MB a rank in {:.1f} ms, {:.2f} GB/s", bytes / 1000000,
                     step * 1e3, static_cast<double>(bytes) / step * 1e-9));
  report(fmt::format("resident memory grew by {:.1f} MiB", peak_resident_mib() - resident_before));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return run_job(argc, argv, {.ranks = argc > 1 ? std::atoi(argv[1]) : 2}, measure);
}
