#include "dist/failure.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "runtime/fail.hpp"

namespace lockstep::dist {

Failure describe(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const InputError& input) {
    return {kBadInput, input.what()};
  } catch (const std::exception& other) {
    return {kRunFailed, other.what()};
  } catch (...) {
    return {kRunFailed, "an exception that is no std::exception was thrown"};
  }
}

Failure describe(const std::exception_ptr& error, int rank) {
  Failure failure = describe(error);
  try {
    std::rethrow_exception(error);
  } catch (const JobError&) {
  } catch (const InputError&) {
  } catch (...) {
    failure.message = fmt::format("rank {} failed: {}", rank, failure.message);
    failure.is_own = true;
  }
  return failure;
}

void print(const Failure& failure) {
  std::fflush(stdout);
  std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, failure.message.c_str());
}

std::string stall_message(int waiter, std::vector<int> silent, double seconds) {
  std::ranges::sort(silent);
  silent.erase(std::unique(silent.begin(), silent.end()), silent.end());
  std::string ranks;
  for (const int rank : silent) ranks += (ranks.empty() ? "" : ", ") + std::to_string(rank);
  return fmt::format(
      "{}{} stalled: rank {} has waited {:g} s for an answer. If a rank may work alone for so "
      "long, raise the timeout",
      silent.empty()       ? "a rank"
      : silent.size() == 1 ? "rank "
                           : "ranks ",
      ranks, waiter, seconds);
}

void check_options(const JobOptions& options) {
  constexpr int kMostRanks = 1 << 20;
  if (options.ranks < 0 || options.ranks > kMostRanks) {
    fail<InputError>("the number of ranks must be from 1 to {}, not {}", kMostRanks, options.ranks);
  }
  if (options.restarts < 0) fail<InputError>("restarts is {}; give 0 or more", options.restarts);
  if (!(options.timeout_seconds > 0)) {
    fail<InputError>("the timeout must be a positive number of seconds, not {}",
                     options.timeout_seconds);
  }
}

}  // namespace lockstep::dist
