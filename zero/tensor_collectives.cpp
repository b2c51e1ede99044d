#include "autograd/tape/arrays.hpp"
#include "dist/wire.hpp"
#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/zero/collectives.hpp"
#include "zero/comm/gather_whole.hpp"

namespace lockstep {
namespace {

/// What a rank brings. All check all, so that a mistake is one error on every rank.
struct Offer {
  bool is_defined = false;
  bool needs_grad = false;
  DType dtype = DType::float32;
  Device device = Device::cpu;
  Shape shape;
};

/// A collective. It gives `mine` memory of its own first, since reading a parameter may need the
/// other ranks.
std::vector<Offer> exchange_offers(const std::string& purpose, Tensor& mine) {
  Offer offer{.device = default_device()};
  if (mine.defined()) {
    offer = {true, mine.requires_grad() && is_grad_enabled(), mine.dtype(), mine.device(),
             mine.shape()};
    const NoGrad no_grad;
    mine = mine.clone().contiguous();
  }
  std::vector<Offer> offers;
  for (const std::string& bytes : all_gather(purpose, dist::Writer().put(offer).bytes())) {
    offers.push_back(dist::Reader(bytes).get<Offer>());
  }
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    if (offers[rank].device != offers[0].device) {
      fail("{}: rank 0 is on {} and rank {} on {}; move the tensors with to()", purpose,
           offers[0].device, rank, offers[rank].device);
    }
    if (!offers[rank].needs_grad) continue;
    fail(
        "{}: the tensor of rank {} requires a gradient, which would be lost. Call detach(), or "
        "for a loss use backward_over_global_batch()",
        purpose, rank);
  }
  return offers;
}

void require_alike(const char* call, const std::vector<Offer>& offers, bool may_differ_in_rows) {
  const Offer& first = offers[0];
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    const Offer& offer = offers[rank];
    if (!offer.is_defined) fail("{}: the tensor of rank {} is undefined; give one", call, rank);
    Shape shape = offer.shape;
    if (may_differ_in_rows && !shape.empty() && !first.shape.empty()) shape[0] = first.shape[0];
    if (shape == first.shape && offer.dtype == first.dtype) continue;
    fail("{}: rank 0 has {} of shape {}, but rank {} has {} of shape {}; make them alike", call,
         first.dtype, first.shape, rank, offer.dtype, offer.shape);
  }
}

/// All ranks' values in one axis. `mine` has counts[rank()] of them.
Tensor joined_values(const Array& mine, const std::vector<int64_t>& counts) {
  std::vector<zero::Range> shards;
  int64_t begin = 0;
  for (const int64_t count : counts) {
    shards.push_back({begin, count});
    begin += count;
  }
  const zero::StateBuffer buffer(mine, {Category::communication, "a collective"});
  return wrap(zero::gather_whole([&](int rank) { return shards[rank]; }, buffer,
                                 shards[rank()].begin, mine.device()));
}

Tensor combined(const Tensor& rows, ReduceOp op) {
  Tensor total = is_floating(rows.dtype()) ? rows[0].to(DType::float32) : rows[0];
  for (int64_t rank = 1; rank < rows.size(0); ++rank) {
    total = op == ReduceOp::max   ? maximum(total, rows[rank])
            : op == ReduceOp::min ? minimum(total, rows[rank])
                                  : total + rows[rank];
  }
  return op == ReduceOp::mean ? total / rows.size(0) : total;
}

}  // namespace

Tensor all_gather(const Tensor& mine) {
  Tensor values = mine;
  const std::vector<Offer> offers = exchange_offers("gathering a tensor", values);
  require_alike("all_gather", offers, true);
  Shape shape = values.dim() == 0 ? Shape{0} : values.shape();
  shape[0] = 0;
  std::vector<int64_t> counts;
  for (const Offer& offer : offers) {
    counts.push_back(offer.shape.numel());
    shape[0] += offer.shape.empty() ? 1 : offer.shape[0];
  }
  return joined_values(array_of(values).flat(), counts).view(shape).detach();
}

Tensor all_reduce(const Tensor& mine, ReduceOp op) {
  constexpr const char* kResults[] = {"sum", "mean", "maximum", "minimum"};
  Tensor values = mine;
  const std::string purpose =
      fmt::format("taking the {} of a tensor", kResults[static_cast<int>(op)]);
  require_alike("all_reduce", exchange_offers(purpose, values), false);
  const bool is_narrow = values.dtype() == DType::boolean || values.dtype() == DType::uint8;
  if ((op == ReduceOp::mean && !is_floating(values.dtype())) ||
      (op == ReduceOp::sum && is_narrow)) {
    fail("all_reduce: {} cannot hold a {}; convert it with to()", values.dtype(),
         kResults[static_cast<int>(op)]);
  }
  const NoGrad no_grad;
  const int ranks = world_size();
  const int64_t most = std::max<int64_t>(zero::StateBuffer::kPiece / ranks, 1);
  zero::for_each_piece(values.numel(), most, [&](zero::Range piece) {
    const Array part = array_of(values).flat(piece.begin, piece.count);
    const Tensor all = joined_values(part, std::vector<int64_t>(ranks, piece.count));
    wrap(part).copy_(combined(all.view({ranks, piece.count}), op));
  });
  return values;
}

Tensor broadcast(const Tensor& mine, int source) {
  if (source < 0 || source >= world_size()) {
    fail("broadcast: there is no rank {} among {}; count from 0", source, world_size());
  }
  Tensor values = mine;
  const Offer offer =
      exchange_offers(fmt::format("broadcasting a tensor from rank {}", source), values)[source];
  if (!offer.is_defined) fail("broadcast: the tensor of rank {} is undefined; give one", source);
  if (rank() != source) values = empty({0}, offer.dtype, offer.device);
  std::vector<int64_t> counts(world_size());
  counts[source] = offer.shape.numel();
  return joined_values(array_of(values).flat(), counts).view(offer.shape).detach();
}

}  // namespace lockstep
