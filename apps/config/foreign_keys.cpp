#include "apps/config/foreign_keys.hpp"

#include <algorithm>
#include <sstream>

#include "apps/config/words.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

/// Ours, and the names of others.
constexpr std::pair<const char*, const char*> kForeignNames[] = {
    {"optimizer.lr", "learning_rate"},
    {"optimizer.clip", "max_grad_norm grad_clip gradient_clipping"},
    {"optimizer.type", "optim"},
    {"optimizer.betas", "adam_beta1 adam_beta2 beta1 beta2"},
    {"optimizer.eps", "adam_epsilon"},
    {"batch.global", "batch_size train_batch_size global_batch_size"},
    {"batch.micro", "micro_batch_size per_device_train_batch_size per_device_eval_batch_size"},
    {"batch.global and batch.micro, whose ratio it is", "gradient_accumulation_steps"},
    {"steps", "max_steps max_iters iters"},
    {"epochs", "num_train_epochs num_epochs n_epochs max_epochs"},
    {"schedule.warmup", "warmup_steps warmup_iters"},
    {"schedule.type", "lr_scheduler_type lr_scheduler scheduler"},
    {"model.layers", "n_layer num_layers num_hidden_layers"},
    {"model.heads", "n_head num_heads num_attention_heads"},
    {"model.kv_heads", "num_key_value_heads"},
    {"model.width", "n_embd hidden_size"},
    {"model.ff_width", "intermediate_size"},
    {"model.context",
     "block_size seq_len sequence_len max_length max_seq_length max_seq_len cutoff_len"},
    {"model.vocab", "vocab_size"},
    {"model.from", "model_name_or_path model_name base_model pretrained adapter_name_or_path"},
    {"model.add_tokens", "tokens new_special_tokens additional_special_tokens"},
    {"model.lora.rank", "r lora_r lora_rank use_peft"},
    {"model.lora.alpha", "lora_alpha"},
    {"model.lora.dropout", "lora_dropout"},
    {"model.lora.targets", "target_modules lora_target lora_target_modules"},
    {"model.lora.train", "modules_to_save lora_modules_to_save additional_target"},
    {"recompute", "gradient_checkpointing"},
    {"precision", "dtype torch_dtype bf16 fp16 mixed_precision"},
    {"data.train", "dataset datasets dataset_name train_file train_dataset data_files data_path"},
    {"data.validation", "val valid eval_dataset validation_file val_size val_set_size test_size"},
    {"data.pack", "packing sample_packing"},
    {"data.chat_format", "chat_template template"},
    {"data.columns.text", "dataset_text_field text_column"},
    {"seed", "data_seed"},
    {"eval.every", "eval_steps eval_strategy evaluation_strategy eval_interval"},
    {"eval.first", "eval_on_start"},
    {"eval.patience", "early_stopping_patience early_stopping"},
    {"checkpoint.every", "save_steps save_strategy"},
    {"checkpoint.keep", "save_total_limit"},
    {"checkpoint.best", "load_best_model_at_end save_best"},
    {"log.tensorboard", "report_to"},
    {"the option --out", "output_dir out_dir out"},
    {"the option --resume", "resume_from_checkpoint resume"},
    {"the option --ranks", "num_processes nproc_per_node ranks"},
};

}  // namespace

std::string advice_on_foreign_key(const std::string& name, bool is_exact) {
  std::string typed = name.substr(name.rfind('.') + 1);
  std::ranges::replace(typed, '-', '_');
  if (typed == "logging_steps" || typed == "log_interval")
    return " Every step is logged, so leave it out.";
  for (const auto& [ours, theirs] : kForeignNames) {
    std::istringstream words(theirs);
    for (std::string word; words >> word;) {
      if (is_exact ? word == typed : word.size() > 4 && !did_you_mean(typed, {word}).empty())
        return fmt::format(" Did you mean {}?", ours);
    }
  }
  return "";
}

}  // namespace lockstep::apps
