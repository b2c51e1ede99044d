#include "apps/train/resuming.hpp"

#include <numeric>

#include "apps/train/run_file.hpp"
#include "dist/launch/restarts.hpp"
#include "lockstep/apps/deepspeed.hpp"
#include "runtime/messages.hpp"

namespace lockstep::apps {

void resume_if_restarted(Config& config, TrainOptions& options) {
  const std::optional<std::string> folder = dist::folder_of_earlier_start();
  if (!folder) return;
  options.out = *folder;
  options.resume = true;
  options.accept_changes = false;              // those that the user meant are recorded by now
  if (config.is_number("zero.shard_group")) {  // there may be fewer ranks
    const int64_t group = std::gcd(config.integer("zero.shard_group"), world_size());
    config.set("zero.shard_group", std::to_string(group), "the restart");
  }
}

void keep_choices_of_start(Config& config, const TrainOptions& options) {
  if (!options.resume) return;
  const std::optional<Config> earlier = rank() == 0 && holds_run(options.out)
                                            ? std::optional(read_run_config(options.out))
                                            : std::nullopt;
  for (const char* key : {kDataVersion, "data.chat_date"}) {
    const std::string value =
        all_gather("read the run's config", earlier ? earlier->text(key) : "")[0];
    const bool is_open =
        std::string_view(key) == kDataVersion ? !config.is_set(key) : config.is_default(key);
    if (is_open && !value.empty() && !config.is(key, value)) config.set(key, value, "the run");
  }
}

void apply_deepspeed_of_run(Config& config, const TrainOptions& options) {
  if (config.is("deepspeed", "none")) return;
  std::string ranks = std::to_string(world_size());
  if (rank() == 0 && options.resume && holds_run(options.out)) {
    const Config earlier = read_run_config(options.out);
    if (earlier.is_number("deepspeed_ranks")) ranks = earlier.text("deepspeed_ranks");
  }
  const std::string report =
      apply_deepspeed(config, std::stoi(all_gather("read the DeepSpeed config", ranks)[0]));
  if (rank() == 0) print_message("{}", report);
}

}  // namespace lockstep::apps
