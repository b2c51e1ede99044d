#include "zero/checkpoint/together.hpp"

#include "lockstep/dist/job.hpp"

namespace lockstep::zero {

std::vector<std::string> together(const std::string& purpose,
                                  const std::function<std::string()>& work) {
  enum Outcome : char { done, bad_input, out_of_memory, failed };
  std::string mine;
  try {
    mine = work() + char{done};
  } catch (const JobError&) {
    throw;
  } catch (const InputError& error) {
    mine = std::string(error.what()) + char{bad_input};
  } catch (const OutOfMemory& error) {
    mine = std::string(error.what()) + char{out_of_memory};
  } catch (const std::exception& error) {
    mine = std::string(error.what()) + char{failed};
  }
  std::vector<std::string> all = all_gather(purpose, mine);
  for (std::string& result : all) {
    const char outcome = result.back();
    result.pop_back();
    if (outcome == bad_input) throw InputError(result);
    if (outcome == out_of_memory) throw OutOfMemory(result);
    if (outcome == failed) throw Error(result);
  }
  return all;
}

std::string on_first_rank(const std::string& purpose, const std::function<std::string()>& work) {
  return together(purpose, [&] { return rank() == 0 ? work() : std::string(); })[0];
}

}  // namespace lockstep::zero
