#include "dist/transports/planning_transport.hpp"

#include "dist/wire.hpp"
#include "runtime/fail.hpp"

namespace lockstep::dist {

void PlanningTransport::set_busy(int busy, std::string idle_post) {
  busy_ = busy;
  idle_post_ = std::move(idle_post);
}

std::vector<std::string> PlanningTransport::all_gather(const std::string& mine) {
  // As World::exchange has it: the service's post, and then the arrival at a collective, if any.
  const auto framed = [](const std::string& post) { return Writer().put(post).bytes(); };
  const auto post = Reader(mine).get<std::string>();
  if (const size_t size = framed(post).size(); size < mine.size()) my_arrival_ = mine.substr(size);
  if (rank_ == 0) script_.push_back({post, my_arrival_, busy_, idle_post_});
  if (next_line_ == script_.size()) fail("rank {} makes more exchanges than rank 0", rank_);

  // The others wait at a collective for this rank. They bring what it brings, unless rank 0 brought
  // more, as it does when it has had more micro-batches.
  const Line& line = script_[next_line_];
  std::string arrival;
  if (!line.arrival.empty() && !my_arrival_.empty()) {
    arrival = line.arrival.size() > my_arrival_.size() ? line.arrival : my_arrival_;
    my_arrival_.clear();
  }
  if (line.arrival.empty() || !arrival.empty()) ++next_line_;

  std::vector<std::string> all(line.busy, framed(line.post) + arrival);
  all.resize(size_, framed(line.idle_post) + arrival);
  all[rank_] = mine;
  return all;
}

std::unique_ptr<Transfer> PlanningTransport::start(std::vector<Message>, std::vector<Message>) {
  fail("a plan has no other ranks to send real values to");
}

}  // namespace lockstep::dist
