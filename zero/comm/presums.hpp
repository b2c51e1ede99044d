#pragma once

#include "zero/comm/reducer.hpp"

namespace lockstep::zero {

/// This rank's slice of what the micro-batches of one presum group have summed so far.
class Presums {
 public:
  void add(Parameter& parameter, int pass, std::vector<Terms> terms);
  /// Contributes all of it. What is added meanwhile belongs to the next group.
  void send(Reducer& reducer);
  void discard() { passes_.clear(); }

 private:
  struct Presum {
    Parameter* parameter = nullptr;
    int64_t count = 0;
    OrderedSum sum;  // none if no term had any weight
    double total_factor = 0;
  };
  using OfUnit = std::map<int32_t, Presum>;

  static void send_unit(int32_t unit, OfUnit presums, Reducer& reducer);

  std::vector<std::map<int32_t, OfUnit>> passes_;
};

}  // namespace lockstep::zero
