#include "lockstep/apps/planning.hpp"

#include <nlohmann/json.hpp>

#include "apps/settings/settings.hpp"
#include "apps/train/budget.hpp"
#include "apps/train/fit.hpp"
#include "apps/train/task_setup.hpp"
#include "lockstep/apps/deepspeed.hpp"
#include "lockstep/runtime/random.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep {
namespace apps {
namespace {

using Json = nlohmann::ordered_json;

Json value_as_json(const std::string& item) {
  const Json value = Json::parse(item, nullptr, false);
  return value.is_number() || value.is_boolean() ? value : Json(item);
}

Json config_as_json(const Config& config) {
  Json tree;
  for (const Key& key : config_keys()) {
    if (!config.has_value(key.name)) continue;
    std::string pointer = "/" + key.name;
    std::ranges::replace(pointer, '.', '/');
    Json items = Json::array();
    for (const std::string& item : config.items(key.name)) items.push_back(value_as_json(item));
    tree[Json::json_pointer(pointer)] = items.size() == 1 ? items[0] : items;
  }
  return tree;
}

Json use_as_json(const MemoryUse& use) {
  Json bytes = {{"total", use.total}};
  for (int index = 0; index < kCategoryCount; ++index) {
    std::string name = to_string(static_cast<Category>(index));
    std::ranges::replace(name, ' ', '_');
    bytes[name] = use.by_category[index];
  }
  return bytes;
}

Json communication_as_json(const Communication& sent) {
  return {{"messages", sent.messages},
          {"exchanges", sent.exchanges},
          {"bytes_within_host", sent.bytes_within_host},
          {"bytes_between_hosts", sent.bytes_between_hosts}};
}

std::string plan_as_json(const Config& config, const MemoryPlan& plan) {
  Json ranks = Json::array();
  for (const RankMemory& rank : plan.ranks) {
    ranks.push_back({{"device", use_as_json(rank.device)},
                     {"host", use_as_json(rank.host)},
                     {"disk_bytes", rank.disk_bytes},
                     {"rss_bytes", rank.resident_bytes},
                     {"budget_bytes", rank.budget_bytes},
                     {"communication", communication_as_json(rank.communication)}});
  }
  const Json report = {{"config", config_as_json(config)},
                       {"parameters", plan.parameters},
                       {"peak_tensor_bytes", plan.peak_tensor_bytes},
                       {"peak_rss_bytes", plan.peak_rss_bytes},
                       {"by_rank", ranks},
                       {"traffic_bytes",
                        {{"ranks", plan.rank_traffic_bytes},
                         {"host", plan.host_traffic_bytes},
                         {"disk", plan.disk_traffic_bytes}}},
                       {"communication", communication_as_json(plan.ranks[0].communication)},
                       {"cluster",
                        {{"hosts", plan.cluster.hosts},
                         {"tflops", plan.cluster.tflops},
                         {"link", plan.cluster.link},
                         {"network", plan.cluster.network},
                         {"latency", plan.cluster.latency}}},
                       {"estimate",
                        {{"computing_seconds", plan.step_time.computing_seconds},
                         {"sending_seconds", plan.step_time.sending_seconds},
                         {"least_waiting", plan.step_time.least_waiting},
                         {"most_waiting", plan.step_time.most_waiting}}},
                       {"advice", plan.advice}};
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace
}  // namespace apps

std::string plan_report(Config config, const TaskFactory& make_task, const PlanOptions& options) {
  print_message("{}", apply_deepspeed(config, options.ranks));
  Layout layout = apps::read_planned_layout(config);
  const apps::StartSettings start = apps::read_start_settings(config);
  if (start.threads)
    set_num_threads(static_cast<int>(std::min<int64_t>(*start.threads * options.ranks, 1024)));
  manual_seed(start.seed);
  const Task task = apps::make_task_and_steps(config, make_task);
  const Recipe recipe = apps::read_recipe(config);
  apps::check_recompute(config, layout, *task.model);
  layout.static_graph = apps::read_static_graph(config, task.static_graph);
  apps::refuse_impossible_batch(config, task, recipe);
  Workload workload =
      apps::workload_of(config, task, apps::read_optimizer(config), recipe, options.ranks);
  workload.cluster = options.cluster;
  const std::optional<MemoryBudget> budget = apps::read_budget(config);
  const MemoryPlan plan =
      budget ? fit_memory(workload, *budget, layout) : plan_memory(workload, layout);
  if (budget) apps::resolve_layout(config, plan.layout, *budget);
  if (options.json) return apps::plan_as_json(config, plan);
  return (budget ? apps::describe_choice(*budget, plan) : "") + describe_plan(workload, plan);
}

}  // namespace lockstep
