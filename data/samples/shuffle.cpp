#include "lockstep/data/shuffle.hpp"

#include "data/samples/sampling.hpp"
#include "runtime/fail.hpp"

namespace lockstep {

std::vector<int64_t> shuffled_indices(const MicroBatch& micro, int64_t size, uint64_t seed) {
  if (size < 1 || micro.first_sample < 0) {
    fail("shuffled_indices: cannot take sample {} from {} items; the data set must not be empty",
         micro.first_sample, size);
  }
  std::vector<int64_t> indices;
  for (int64_t sample = micro.first_sample; sample < micro.first_sample + micro.size; ++sample) {
    indices.push_back(permuted(sample % size, size, mix(mix(seed, kDataStream), sample / size)));
  }
  return indices;
}

}  // namespace lockstep
