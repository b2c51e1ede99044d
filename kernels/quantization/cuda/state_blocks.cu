#include "kernels/cuda/launch.cuh"
#include "kernels/quantization/state_blocks.hpp"
#include "runtime/philox.hpp"

namespace lockstep::cuda {
namespace {

using namespace kernels;

constexpr int kStatePerLane = kStateBlock / kWarp;

/// A warp takes a block. Without `scales`, the codes are bf16.
__global__ void pack_state_kernel(const uint32_t* values, void* codes, int32_t* scales,
                                  int64_t count, uint64_t key, int64_t offset) {
  for (int64_t first = warp_in_grid() * kStateBlock; first < count;
       first += warps_in_grid() * kStateBlock) {
    uint32_t words[kStatePerLane];
    uint32_t largest = 0;
    uint32_t has_sign = 0;
#pragma unroll
    for (int j = 0; j < kStatePerLane; ++j) {
      const int64_t i = first + j * kWarp + lane();
      words[j] = i < count ? values[i] : 0;
      if (state_code::magnitude(words[j]) > largest) largest = state_code::magnitude(words[j]);
      has_sign |= state_code::is_negative(words[j]);
    }
    for (int step = kWarp / 2; step > 0; step /= 2) {
      const uint32_t other = __shfl_xor_sync(kAllLanes, largest, step);
      if (other > largest) largest = other;
      has_sign |= __shfl_xor_sync(kAllLanes, has_sign, step);
    }
    const int32_t scale = state_code::scale_for(largest, has_sign);
    if (scales != nullptr && lane() == 0) scales[first / kStateBlock] = scale;
    const auto block_key = static_cast<uint32_t>(mix(key, offset + first));
#pragma unroll
    for (int j = 0; j < kStatePerLane; ++j) {
      const int place = j * kWarp + lane();
      if (first + place >= count) continue;
      const uint32_t random = state_code::noise(block_key, place);
      if (scales != nullptr) {
        static_cast<uint8_t*>(codes)[first + place] = state_code::to_byte(words[j], random, scale);
      } else {
        static_cast<uint16_t*>(codes)[first + place] = state_code::to_bf16(words[j], random);
      }
    }
  }
}

void pack_state(const PackState& k, Stream& stream) {
  const int64_t count = k.values.numel();
  run(pack_state_kernel, grid_for(count, kThreads / kWarp * kStateBlock), stream,
      k.values.data<uint32_t>(), k.codes.address, k.scales.data<int32_t>(), count, k.key, k.first);
}

__global__ void unpack_state_kernel(const uint8_t* codes, const int32_t* scales, uint32_t* values,
                                    int64_t count) {
  for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid())
    values[i] = state_code::from_byte(codes[i], scales[i / kStateBlock]);
}

void unpack_state(const UnpackState& k, Stream& stream) {
  const int64_t count = k.values.numel();
  run(unpack_state_kernel, grid_for(count), stream, k.codes.data<uint8_t>(),
      k.scales.data<int32_t>(), k.values.data<uint32_t>(), count);
}

const Register<PackState> registered_pack_state(Device::cuda, pack_state);
const Register<UnpackState> registered_unpack_state(Device::cuda, unpack_state);

}  // namespace
}  // namespace lockstep::cuda
