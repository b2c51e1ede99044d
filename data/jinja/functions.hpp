#pragma once

#include <chrono>
#include <deque>

#include "data/jinja/value.hpp"

namespace lockstep::jinja {

/// What raise_exception() throws: the template is sound, and refuses this chat.
class Refusal : public Fault {
 public:
  using Fault::Fault;
};

/// range, dict, namespace, raise_exception and strftime_now. The namespaces go into `namespaces`.
Variables global_functions(std::deque<Variables>& namespaces, std::chrono::year_month_day today);

/// `loop` at one of these `items`.
Value loop_variable(const Value& items, int64_t index);

}  // namespace lockstep::jinja
