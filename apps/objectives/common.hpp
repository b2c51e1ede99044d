// What several objectives share.
#pragma once

#include "lockstep/apps/objective.hpp"

namespace lockstep::apps {

/// `objective.beta`, which is resolved to `usual` if it is auto.
double read_beta(Config& config, double usual);
double read_temperature(const Config& config);

/// Only next_token adds that loss. Elsewhere a mixture's routers learn from the objective alone.
void leave_out_balancing_loss(ObjectiveSetup& setup);

void record_number(const std::string& metric, double value);

/// For speed, which then counts these tokens of so many rows. Set Task::tokens_metric to it.
inline constexpr const char* kTokensMetric = "tokens of a row";
void record_tokens(int64_t tokens, size_t rows);

/// Those of all examples, in order.
std::vector<Document> documents_of(const std::vector<Example>& examples);
int64_t count_targets(const Document& document);

}  // namespace lockstep::apps
