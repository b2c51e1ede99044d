#include "dist/echo.hpp"

#include "dist/wire.hpp"
#include "runtime/fail.hpp"

namespace lockstep::dist {

void Echo::set_busy(int busy, std::string idle_post) {
  busy_ = busy;
  idle_post_ = std::move(idle_post);
}

std::vector<std::string> Echo::all_gather(const std::string& mine) {
  // As World::exchange has it: the service's post, and then the arrival at a meeting, if any.
  const size_t post_size = Writer().put(Reader(mine).get<std::string>()).bytes().size();
  std::vector<std::string> all(busy_, mine);
  all.resize(size_, Writer().put(idle_post_).bytes() + mine.substr(post_size));
  return all;
}

std::unique_ptr<Transfer> Echo::start(std::vector<Message>, std::vector<Message>) {
  fail("a plan has no other ranks to send real values to");
}

}  // namespace lockstep::dist
