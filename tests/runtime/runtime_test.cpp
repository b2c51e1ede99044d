#include <Eigen/Core>
#include <atomic>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "lockstep/nn/parameter.hpp"
#include "runtime/context.hpp"
#include "runtime/half.hpp"
#include "runtime/memory/array.hpp"
#include "runtime/memory/heap.hpp"
#include "runtime/scoped_value.hpp"
#include "runtime/threads/parallel.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::runtime_test {
namespace {

TEST_CASE("Philox gives the published answers of Random123") {
  const auto words = [](const RandomWords& r) { return std::vector(r.word, r.word + 4); };
  CHECK(words(philox(0, {})) ==
        std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words(philox(~uint64_t{0}, {{~0U, ~0U, ~0U, ~0U}})) ==
        std::vector<uint32_t>{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
}

template <class Ours, class Theirs>
void check_against_eigen() {
  const auto same = [](float a, float b) {
    return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) ||
           (std::isnan(a) && std::isnan(b));
  };
  int wrong = 0;
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const auto stored = static_cast<uint16_t>(bits);
    const auto value = static_cast<float>(std::bit_cast<Ours>(stored));
    wrong += !same(value, static_cast<float>(Eigen::numext::bit_cast<Theirs>(stored)));
    // Ties and their neighbours, for both widths.
    for (uint32_t low : {0x0U, 0xfffU, 0x1000U, 0x1001U, 0x3000U, 0x7fffU, 0x8000U, 0x8001U}) {
      const auto input = std::bit_cast<float>(bits << 16 | low);
      wrong += !same(static_cast<float>(Ours(input)), static_cast<float>(Theirs(input)));
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("16-bit conversions agree with Eigen's") {
  check_against_eigen<BFloat16, Eigen::bfloat16>();
  check_against_eigen<Float16, Eigen::half>();
}

TEST_CASE(
    "the heap never overlaps blocks, merges free ones, and lays out alike on the meta device") {
  std::vector<int64_t> extents;
  for (Device device : {Device::cpu, Device::meta}) {
    Heap heap(backend(device).make_memory_source(Arena::compute));
    std::map<std::byte*, int64_t> live;
    std::vector<std::byte*> in_order;
    std::mt19937 choices(5);
    for (int i = 0; i < 3000; ++i) {
      if (!in_order.empty() && choices() % 2 == 0) {
        const auto victim = in_order.begin() + static_cast<int64_t>(choices() % in_order.size());
        heap.free(*victim, live.extract(*victim).mapped());
        in_order.erase(victim);
        continue;
      }
      const int64_t bytes = Heap::kAlignment * static_cast<int64_t>(9 + choices() % 100);
      const auto block = live.emplace(heap.allocate(bytes), bytes).first;
      in_order.push_back(block->first);
      if (block != live.begin())
        REQUIRE(std::prev(block)->first + std::prev(block)->second <= block->first);
      if (std::next(block) != live.end()) REQUIRE(block->first + bytes <= std::next(block)->first);
    }
    for (const auto& [address, bytes] : live) heap.free(address, bytes);
    extents.push_back(heap.touched_bytes());
    heap.allocate(heap.touched_bytes());
    CHECK(heap.touched_bytes() == extents.back());
  }
  CHECK(extents[0] == extents[1]);
}

TEST_CASE("every byte has a label, and a limit throws with the report") {
  const int64_t before = memory_stats().now.total;
  const ScopedValue label(Context::current().label, {Category::optimizer, "moments", "head"});
  const Array held = Array::empty({1 << 20}, DType::float32, Device::cpu);
  CHECK(memory_stats().now.total - before == 4 << 20);
  CHECK(memory_stats().now[Category::optimizer] == 4 << 20);
  set_memory_limit(5 << 20);
  CHECK_THROWS_WITH(Array::empty({1 << 20}, DType::float32, Device::cpu),
                    mentions("limit of 5.0 MiB") && mentions("4.0 MiB  moments in module 'head'"));
  set_memory_limit(0);
  CHECK_THROWS_AS(Array::empty({int64_t{1} << 40, int64_t{1} << 40}, DType::uint8, Device::cpu),
                  OutOfMemory);
  CHECK_THROWS_WITH(Array::empty({-1}, DType::uint8, Device::cpu), mentions("negative"));

  const Array huge = Array::empty({int64_t{1} << 44}, DType::float32, Device::meta);
  CHECK(memory_stats(Device::meta).now.total == int64_t{1} << 46);
}

TEST_CASE("parallel_for covers each index once on any thread count, and rethrows") {
  for (int threads : {1, 2, 5}) {
    set_num_threads(threads);
    for (int64_t count : {0, 1, 63, 64, 1000}) {
      std::vector<int> visits(count);
      parallel_for(count, 8, [&](int64_t begin, int64_t end) {
        parallel_for(end - begin, 1, [&](int64_t b, int64_t e) {
          for (int64_t i = begin + b; i < begin + e; ++i) ++visits[i];
        });
      });
      CHECK(visits == std::vector<int>(count, 1));
    }
    CHECK_THROWS_WITH(parallel_for(100, 1,
                                   [](int64_t, int64_t end) {
                                     if (end == 100) throw Error("from a worker");
                                   }),
                      "from a worker");
  }
}

TEST_CASE("first values have the right distribution, and any range of them can be made alone") {
  constexpr int kCount = 100000;
  for (const auto& [init, variance] :
       {std::pair(Init::normal(1, 2), 4.0), {Init::uniform(-2, 4), 3.0}}) {
    std::vector<float> all(kCount);
    init.fill()(all.data(), 0, kCount, 7);
    double sum = 0;
    double squares = 0;
    for (double value : all) {
      sum += value;
      squares += (value - 1) * (value - 1);
    }
    CHECK(sum / kCount == Approx(1).margin(0.03));
    CHECK(squares / kCount == Approx(variance).epsilon(0.02));
    std::vector<float> part(9);
    init.fill()(part.data(), 1021, 9, 7);
    CHECK(part == std::vector(all.begin() + 1021, all.begin() + 1030));
  }
}

}  // namespace
}  // namespace lockstep::runtime_test
