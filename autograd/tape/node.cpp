#include "autograd/tape/node.hpp"

#include <atomic>

namespace lockstep {
namespace {

// Only the order matters, so ranks that are threads may share it.
std::atomic<uint64_t> nodes_made{0};

// All of a node that can own other nodes.
struct Remains {
  std::vector<Node::Input> inputs;
  std::vector<Saved> saved;
  BackwardRule rule;
  std::vector<Node::Hook> hooks;
};

thread_local std::vector<Remains>* remains_to_free = nullptr;

}  // namespace

Node::Node(const char* op, const char* module)
    : sequence(nodes_made.fetch_add(1, std::memory_order_relaxed)), op(op), module(module) {}

uint64_t Node::next_sequence() { return nodes_made.load(std::memory_order_relaxed); }

// A long chain would overflow the stack if each node freed the one before, so the outermost
// destructor frees them all in a loop.
Node::~Node() {
  Remains remains{std::move(inputs), std::move(saved), std::move(rule), std::move(hooks)};
  if (remains_to_free != nullptr) {
    remains_to_free->push_back(std::move(remains));
    return;
  }
  std::vector<Remains> queue;
  remains_to_free = &queue;
  remains = {};
  while (!queue.empty()) {
    const Remains next = std::move(queue.back());
    queue.pop_back();
  }
  remains_to_free = nullptr;
}

void check_version(const Storage& storage, uint64_t version, const std::string& user) {
  if (storage.version == version) return;
  if (*storage.name != '\0') {
    fail(
        "the parameter '{}' has changed since {} used it, so this graph's gradient is gone. Finish "
        "all backward passes before the optimizer's step, or run the forward pass again",
        storage.name, user);
  }
  fail(
      "a tensor that {} needs for backward was changed in place (version {}, expected {}). Change "
      "a clone() of it, or use the op that is not in place",
      user, storage.version, version);
}

}  // namespace lockstep
