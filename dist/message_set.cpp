#include "dist/message_set.hpp"

namespace lockstep::dist {
namespace {

struct HeldMemory final : Transfer {
  void wait() override {}

  std::vector<Array> arrays;
};

std::vector<Message> list_messages(const std::vector<MessageSet>& sets, int own_rank) {
  std::vector<Message> messages;
  for (const MessageSet& set : sets) {
    for (int index = 0; index < set.size; ++index) {
      const auto [peer, begin, count] = set.run(index);
      if (peer == own_rank || count == 0) continue;
      messages.push_back({peer, acquire(set.whole.flat(begin, count))});
    }
  }
  return messages;
}

}  // namespace

std::unique_ptr<Transfer> start_transfer(Transport& transport, std::vector<MessageSet> sends,
                                         std::vector<MessageSet> receives) {
  if (holds_values((sends.empty() ? receives : sends)[0].whole.device())) {
    const int rank = transport.rank();
    return transport.start(list_messages(sends, rank), list_messages(receives, rank));
  }
  auto held = std::make_unique<HeldMemory>();
  for (MessageSet& set : sends) held->arrays.push_back(std::move(set.whole));
  for (MessageSet& set : receives) held->arrays.push_back(std::move(set.whole));
  return held;
}

}  // namespace lockstep::dist
