// An exchange as anyone with its URL and key can read it. Nothing here writes to it, or waits.
#pragma once

#include "codistill/run/options/train_options.hpp"
#include "codistill/sites/exchange.hpp"

namespace codistill {

/// The shared options of the run in the exchange, as some site has published them. Nothing before that.
std::optional<TrainOptions> published_options(const Exchange& exchange);

/// The weights that a run has published, with the tensors "normalization/offset" and "normalization/scale".
/// Its facts are those of the sites' `model` files, and `step` and `team`.
///
/// With --sync, it replays the rounds since the newest snapshot. The result is the best merge by validation,
/// unless there is none or the `newest` is wanted, and has `is_best` if it is the former. With --distill, it
/// is the newest weights of one site.
Message published_model(const std::shared_ptr<Exchange>& exchange, std::optional<Index> team, bool newest);

}  // namespace codistill
