#include "zero/plan/rehearsal.hpp"

#include <malloc.h>
#include <future>
#include <list>
#include <utility>

#include "autograd/tape/tensor_impl.hpp"
#include "dist/transports/planning_transport.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "nn/quantized_parameter.hpp"
#include "runtime/memory/allocator.hpp"
#include "runtime/profiling/spans.hpp"
#include "zero/plan/network.hpp"
#include "zero/step/coordinator.hpp"
#include "zero/step/settings.hpp"

namespace lockstep::zero {
namespace {

// While it lives, the model's parameters and buffers are on the meta device.
class StandIns {
 public:
  explicit StandIns(ModuleBase& model) {
    for (const auto& [name, module] : model.named_modules()) {
      recomputes_.emplace_back(module, module->recomputes());
    }
    for (const auto& [name, parameter] : model.named_parameters()) {
      replace(parameter, quantized_of(parameter) != nullptr
                             ? quantized_like(parameter)
                             : array_of(make_parameter(parameter.shape(), Init::constant(0))));
    }
    for (const auto& [name, buffer] : model.named_buffers()) {
      const Array flat =
          allocate(buffer.numel(), buffer.dtype(), Device::meta, {Category::parameters});
      replace(buffer, Array::over(flat.storage, buffer.shape(), buffer.dtype()));
    }
  }
  ~StandIns() {
    for (auto& [tensor, original] : originals_) *tensor.impl() = std::move(original);
    for (const auto& [module, recomputes] : recomputes_) module->set_recompute(recomputes);
  }

 private:
  void replace(const Tensor& tensor, const Array& stand_in) {
    TensorImpl& impl = *tensor.impl();
    originals_.emplace_back(tensor, impl);
    impl = {.array = stand_in, .leaf_requires_grad = impl.leaf_requires_grad};
  }

  std::vector<std::pair<Tensor, TensorImpl>> originals_;
  std::vector<std::pair<ModuleBase*, bool>> recomputes_;
};

int64_t group_count(const Recipe& recipe) {
  return (micro_batch_count(recipe) + recipe.presum - 1) / recipe.presum;
}

Traffic work_so_far() {
  Traffic work = traffic();
  work.operations = static_cast<int64_t>(operations_so_far());
  return work;
}

// One rank's steps, on a thread of its own.
class RankRehearsal {
 public:
  RankRehearsal(const Workload& workload, Layout layout, int rank, int ranks_per_host,
                dist::PlanningTransport::Script& script)
      : workload_(workload),
        recipe_(resolve(workload.recipe)),
        team_size_(team_size(recipe_, layout, workload.ranks, ranks_per_host)) {
    auto transport = std::make_unique<dist::PlanningTransport>(rank, workload.ranks, script);
    transport_ = transport.get();
    dist::World::enter(std::move(transport));
    dist::World::current()->ranks_per_host = ranks_per_host;
    set_default_device(layout.device = Device::meta);
    set_num_threads(1);
    stand_ins_.emplace(workload.model);
    engine_.emplace(workload.model, workload.optimizer, workload.recipe, layout);
    layout.recompute = {};
    for (ModuleBase* model : workload.frozen) {
      frozen_stand_ins_.emplace_back(*model);
      frozen_engines_.emplace_back(*model, SGD(SGDOptions()), workload.recipe, layout);
    }

    Coordinator& coordinator = *Coordinator::current();
    coordinator.end_rounds();
    idle_post_ = coordinator.post().packed();
    coordinator.end_loop();
  }
  ~RankRehearsal() {
    frozen_engines_.clear();
    frozen_stand_ins_.clear();
    engine_.reset();
    stand_ins_.reset();
    dist::World::leave(true);
  }

  // Optimizer state appears in the first step, so the second is the first of full size.
  Rehearsal run() {
    step(1);
    const Traffic step_traffic = step(kRoundsNeeded);
    if (workload_.measure) {
      const int64_t samples = 2 * recipe_.micro_batch * workload_.ranks;
      engine_->evaluate(samples, workload_.measure);
    }
    int64_t disk_bytes = 0;
    for (const Accumulation* engine : Coordinator::current()->engines())
      disk_bytes += engine->model().places().disk_bytes();
    const Allocator& host = *current_allocator(Device::meta, Arena::host);
    return {memory_stats(), host.stats(), disk_bytes, step_traffic,
            current_allocator(Device::meta)->most_blocks() + host.most_blocks()};
  }

 private:
  // The first round makes the accumulators, and those after the second only repeat it.
  static constexpr int64_t kRoundsNeeded = 2;

  // Runs the first rounds and the last. Returns the traffic that all of them would have had.
  Traffic step(int64_t first_rounds) {
    const int teams = workload_.ranks / team_size_;
    const int64_t round_size = recipe_.presum * teams;
    const int64_t rounds = (group_count(recipe_) + teams - 1) / teams;
    const int busy_in_last_round =
        static_cast<int>((group_count(recipe_) - 1) % teams + 1) * team_size_;
    const Traffic at_start = work_so_far();
    Traffic at_round = at_start;
    Traffic repeated_round;
    int64_t previous = 0;
    for (const MicroBatch micro : engine_->micro_batches()) {
      const int64_t round = micro.index / round_size;
      if (std::exchange(previous, round) != round) {
        if (round == first_rounds) repeated_round = work_so_far() - at_round;
        at_round = work_so_far();
      }
      const bool is_last = round == rounds - 1;
      if (is_last) transport_->set_busy(busy_in_last_round, idle_post_);
      if (round < first_rounds || (is_last && first_rounds > 1)) workload_.train(micro);
    }
    transport_->set_busy(workload_.ranks, "");
    engine_->step();
    const int64_t left_out = std::max<int64_t>(rounds - first_rounds - 1, 0);
    return work_so_far() - at_start + repeated_round * left_out;
  }

  const Workload& workload_;
  const Recipe recipe_;
  const int team_size_;
  dist::PlanningTransport* transport_;
  std::string idle_post_;
  std::optional<StandIns> stand_ins_;
  std::optional<Engine> engine_;
  std::list<StandIns> frozen_stand_ins_;
  std::list<Engine> frozen_engines_;
};

}  // namespace

std::vector<Rehearsal> rehearse(const Workload& workload, const Layout& layout, int count) {
  try {
    dist::PlanningTransport::Script script;
    std::vector<Rehearsal> rehearsals;
    const int on_host = ranks_per_host(workload, layout.device);
    for (int rank = 0; rank < count; ++rank) {
      const auto run = [&] { return RankRehearsal(workload, layout, rank, on_host, script).run(); };
      rehearsals.push_back(std::async(std::launch::async, run).get());
      malloc_trim(0);  // no other thread would use what this one has freed
    }
    return rehearsals;
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    fail<InputError>(
        "cannot plan this model: {}.\nA plan runs the step without values, so the graph must not "
        "depend on them, and every tensor must be made on the default device or moved there.",
        error.what());
  }
}

}  // namespace lockstep::zero
