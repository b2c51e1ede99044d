#include "tests/cuda/emulation/fibers.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <vector>

#include "tests/cuda/emulation/device.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace lockstep::emulation {
namespace {

constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = 128 << 10;

#ifdef __x86_64__
// swapcontext makes a system call, which is some 60 times slower than this.
using Registers = void*;

[[gnu::naked, gnu::noinline]] void jump(Registers* /*from*/, Registers* /*to*/) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov (%rsi), %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax");
}
// Through a pointer, so that the compiler assumes nothing of what the call leaves unchanged.
void (*const volatile kJump)(Registers*, Registers*) = jump;

void prepare(Registers& registers, char* stack, size_t bytes, void (*entry)()) {
  constexpr int kSaved = 6;
  void** top = reinterpret_cast<void**>(stack + bytes) - kSaved - 2;
  top[kSaved] = reinterpret_cast<void*>(entry);
  registers = top;
}
#else
using Registers = ucontext_t;
constexpr auto kJump = swapcontext;

void prepare(Registers& registers, char* stack, size_t bytes, void (*entry)()) {
  getcontext(&registers);
  registers.uc_stack.ss_sp = stack;
  registers.uc_stack.ss_size = bytes;
  makecontext(&registers, entry, 0);
}
#endif

enum class State : uint8_t { ready, at_warp, at_block, done };

struct Fiber {
  Registers registers;
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  State state;
  int line;
  uint3 index;
  uint64_t brought;
};

// The device runs one piece of work at a time, so this state needs no lock of its own.
Fiber fibers[kMostThreads];
Fiber scheduler;
Fiber* running = nullptr;
const std::function<void()>* kernel = nullptr;
void* shared_memory = nullptr;
uint64_t warp_values[kWarp];

void arrive([[maybe_unused]] void* fake_stack, [[maybe_unused]] const Fiber& at) {
#ifdef __SANITIZE_ADDRESS__
  const bool from_scheduler = &at != &scheduler;
  __sanitizer_finish_switch_fiber(fake_stack, from_scheduler ? &scheduler.stack : nullptr,
                                  from_scheduler ? &scheduler.stack_bytes : nullptr);
#endif
}

void pass(Fiber& from, Fiber& to) {
  void* fake_stack = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
#endif
  kJump(&from.registers, &to.registers);
  arrive(fake_stack, from);
}

void park(State state, int line) {
  running->state = state;
  running->line = line;
  pass(*running, scheduler);
}

void fiber_main() {
  arrive(nullptr, *running);
  for (;;) {
    (*kernel)();
    park(State::done, 0);
  }
}

void give_stack(Fiber& fiber, int number) {
  constexpr size_t kGuard = 64 << 10;
  constexpr int kCacheLine = 64;
  auto* pages = static_cast<char*>(mmap(nullptr, kGuard + kStackBytes, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(pages != MAP_FAILED && mprotect(pages, kGuard, PROT_NONE) == 0, "no memory for a stack");
  fiber.stack = pages + kGuard;
  fiber.stack_bytes = kStackBytes;
  // Stacks that all ended at one page offset would compete for the same cache sets.
  prepare(fiber.registers, pages + kGuard, kStackBytes - kCacheLine * (number % 64), fiber_main);
}

int in_order(int i, int count, bool reversed) { return reversed ? count - 1 - i : i; }

// Each lane, and each warp, runs as far ahead as it may, so that a missing barrier shows.
void run_warp(Fiber* lanes, int count, bool reversed) {
  for (;;) {
    for (int i = 0; i < count; ++i) {
      running = &lanes[in_order(i, count, reversed)];
      threadIdx = running->index;
      pass(scheduler, *running);
    }
    const auto at_warp = [](const Fiber& lane) { return lane.state == State::at_warp; };
    const Fiber* first = std::find_if(lanes, lanes + count, at_warp);
    if (first == lanes + count) return;
    for (int i = 0; i < kWarp; ++i) {
      require(i < count && at_warp(lanes[i]) && lanes[i].line == first->line,
              "lane {} misses the warp call on line {}", i, first->line);
      warp_values[i] = lanes[i].brought;
    }
  }
}

void run_block(int threads, bool reversed) {
  const int warps = (threads + kWarp - 1) / kWarp;
  do {
    for (int i = 0; i < warps; ++i) {
      const int first = in_order(i, warps, reversed) * kWarp;
      run_warp(fibers + first, std::min(kWarp, threads - first), reversed);
    }
    for (int i = 1; i < threads; ++i) {
      require(fibers[i].line == fibers[0].line, "not all threads reach the barrier on line {}",
              std::max(fibers[i].line, fibers[0].line));
    }
  } while (fibers[0].state == State::at_block);
}

uint3 coordinates(uint64_t i, dim3 sizes) {
  return {static_cast<unsigned>(i % sizes.x), static_cast<unsigned>(i / sizes.x % sizes.y),
          static_cast<unsigned>(i / sizes.x / sizes.y)};
}

uint64_t volume(dim3 sizes) { return uint64_t{sizes.x} * sizes.y * sizes.z; }

void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& body) {
  const bool reversed = is_reversed();
  const auto count = static_cast<int>(volume(threads));
  for (int i = 0; i < count; ++i) {
    if (fibers[i].stack == nullptr) give_stack(fibers[i], i);
    fibers[i].index = coordinates(i, threads);
  }
  std::vector<uint8_t> shared(shared_bytes);
  shared_memory = shared.data();
  kernel = &body;
  gridDim = blocks;
  blockDim = threads;
  for (uint64_t i = 0; i < volume(blocks); ++i) {
    blockIdx = coordinates(reversed ? volume(blocks) - 1 - i : i, blocks);
    std::ranges::fill(shared, kNotANumber);
    run_block(count, reversed);
  }
}

}  // namespace

cudaError_t queue_kernel(dim3 blocks, dim3 threads, size_t shared_bytes, cudaStream_t stream,
                         std::function<void()> body) {
  const bool allowed = volume(threads) > 0 && volume(threads) <= kMostThreads && threads.z <= 64 &&
                       volume(blocks) > 0 && blocks.x <= INT32_MAX && blocks.y <= UINT16_MAX &&
                       blocks.z <= UINT16_MAX && shared_bytes <= 99 << 10;
  if (!allowed) return cudaErrorInvalidConfiguration;
  queue(stream, [=, body = std::move(body)] { run_grid(blocks, threads, shared_bytes, body); });
  return cudaSuccess;
}

void* dynamic_shared_memory() { return shared_memory; }
int lane_of_fiber() { return static_cast<int>(running - fibers) % kWarp; }
void meet_block(int line) { park(State::at_block, line); }

const uint64_t* meet_warp(unsigned mask, uint64_t value, int line) {
  require(mask == UINT32_MAX, "the warp call on line {} leaves lanes out", line);
  running->brought = value;
  park(State::at_warp, line);
  return warp_values;
}

}  // namespace lockstep::emulation
