#include "lockstep/runtime/rng_state.hpp"

#include <sstream>

#include "runtime/context.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

std::string spell_rng_state(const RandomState& state) {
  return fmt::format("philox {} {} {} {} {}", state.key, state.ordinal, state.micro_batch,
                     state.first_sample, state.samples);
}

}  // namespace

std::string get_rng_state() { return spell_rng_state(Context::current().random); }

void set_rng_state(const std::string& state) {
  std::istringstream words(state);
  words.imbue(std::locale::classic());
  std::string generator;
  RandomState read;
  words >> generator >> read.key >> read.ordinal >> read.micro_batch >> read.first_sample >>
      read.samples;
  if (spell_rng_state(read) != state.substr(0, state.find_last_not_of(" \r\n") + 1)) {
    fail<InputError>("set_rng_state: this is no random state; give it what get_rng_state returned");
  }
  Context::current().random = read;
}

}  // namespace lockstep
