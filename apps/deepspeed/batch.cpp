// DeepSpeed's rule: global batch = micro-batch x accumulation steps x ranks.
#include <algorithm>

#include "apps/deepspeed/translation.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps::deepspeed {
namespace {

constexpr const char* kRanks = "deepspeed_ranks";
constexpr int64_t kMaxRanks = 1'000'000;
constexpr int64_t kMaxSize = 1'000'000'000;

const RegisterKeys batch_keys{
    {kRanks, KeyKind::recipe, ValueType::one_of({"auto"}) | ValueType::integer(1, kMaxRanks),
     "auto",
     "The ranks for which a DeepSpeed config's batch rule is resolved; auto is those with which "
     "the "
     "run begins."},
};

/// 0 stands for a size that is not given.
int64_t size_of(const Field& field) { return field.has_value() ? field.integer(1, kMaxSize) : 0; }

class BatchRule {
 public:
  BatchRule(Translation& file, int64_t ranks)
      : file_(file),
        config_(file.config()),
        global_field_(file.find("train_batch_size")),
        micro_field_(file.find("train_micro_batch_size_per_gpu")),
        steps_field_(file.find("gradient_accumulation_steps")),
        ranks_(config_.is_number(kRanks) ? config_.integer(kRanks) : ranks),
        global_(size_of(global_field_)),
        micro_(size_of(micro_field_)),
        steps_(size_of(steps_field_)) {}

  void apply() {
    const bool keeps_global = file_.is_overridden("batch.global");
    const bool keeps_micro = config_.is_number("batch.micro");
    if (keeps_global) global_ = config_.integer("batch.global");
    if (keeps_micro) micro_ = config_.integer("batch.micro");

    if (global_ > 0 && micro_ > 0) {
      if (steps_ > 0 && (keeps_global || keeps_micro)) {
        file_.notice(steps_field_,
                     "is not used, since it follows from batch.global and batch.micro");
      } else if (steps_ > 0) {
        check_all_three();
      }
    } else if (size_of(global_field_) + size_of(micro_field_) + steps_ > 0) {
      derive();
    }
    assign(global_field_, "batch.global", global_, keeps_global);
    assign(micro_field_, "batch.micro", micro_, keeps_micro);
    if (global_ > micro_ && micro_ > 0) {
      file_.differs("micro-batches count by their target tokens; in DeepSpeed they count equally");
    }
  }

 private:
  void check_all_three() {
    const int64_t per_rank = micro_ * steps_;
    const bool fits_some = global_ % per_rank == 0;
    if (ranks_ == 0) ranks_ = fits_some ? global_ / per_rank : 1;
    if (fits_some && global_ / per_rank == ranks_) {
      record_ranks();
      return;
    }
    global_field_.reject(fmt::format(
        "must be {} ({}) x {} ({}) x ranks ({}). Remove one of the three keys{}.",
        micro_field_.name, micro_, steps_field_.name, steps_, ranks_,
        fits_some ? fmt::format(", or give {}={} to train on this batch with any number of ranks",
                                kRanks, global_ / per_rank)
                  : ""));
  }

  void derive() {
    ranks_ = std::max<int64_t>(ranks_, 1);
    const int64_t count = std::max<int64_t>(steps_, 1) * ranks_;
    if (global_ == 0) {
      // With the accumulation alone, come as close to the default batch as it allows.
      if (micro_ == 0) micro_ = std::max<int64_t>(config_.integer("batch.global") / count, 1);
      if (micro_ > kMaxSize / count) {
        (steps_ > 0 ? steps_field_ : micro_field_)
            .reject(fmt::format("that makes a batch of more than {} samples. Lower it.", kMaxSize));
      }
      global_ = micro_ * count;
    } else if (global_ % count == 0) {
      micro_ = global_ / count;
    } else {
      fail<InputError>(
          "{}: the global batch of {} does not split into {} ({}) x ranks ({}) micro-batches. "
          "Change "
          "it, or set batch.micro to one of its divisors.",
          (steps_ > 0 ? steps_field_ : global_field_).origin, global_, steps_field_.name,
          count / ranks_, ranks_);
    }
    record_ranks();
  }

  void record_ranks() {
    config_.set(kRanks, std::to_string(ranks_), file_.root().origin);
    file_.explain(fmt::format("the batch: {} = micro-batch {} x {} {} x ranks {}", global_, micro_,
                              steps_field_.name, global_ / micro_ / ranks_, ranks_));
  }

  void assign(const Field& field, const std::string& key, int64_t size, bool is_kept) {
    if (is_kept || size == 0) {
      file_.leave(field, key);
    } else if (file_.is_overridden(key)) {  // by `auto`
      config_.resolve(key, std::to_string(size));
    } else {
      file_.set(field, key, std::to_string(size));
    }
  }

  Translation& file_;
  Config& config_;
  const Field global_field_;
  const Field micro_field_;
  const Field steps_field_;
  int64_t ranks_;
  int64_t global_;
  int64_t micro_;
  const int64_t steps_;
};

}  // namespace

void read_batch(Translation& file, int ranks) { BatchRule(file, ranks).apply(); }

}  // namespace lockstep::apps::deepspeed
