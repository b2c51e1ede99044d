#include "dist/transport.hpp"

namespace lockstep::dist {

std::unique_ptr<Transfer> Transport::start_all_gather(const View& parts) {
  const auto part_of = [&](int owner) {
    View part = parts;
    part.shape = {parts.numel() / size()};
    part.address = parts.data<char>() + owner * part.numel() * element_size(parts.dtype);
    return part;
  };
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank()) continue;
    sends.push_back({peer, part_of(rank())});
    receives.push_back({peer, part_of(peer)});
  }
  return start(std::move(sends), std::move(receives));
}

}  // namespace lockstep::dist
