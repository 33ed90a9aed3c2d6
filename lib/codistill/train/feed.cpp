#include "codistill/train/feed.hpp"

namespace codistill {
namespace {

std::optional<std::uint64_t> shuffle_seed(const TrainOptions& options, int team) {
  if (options.no_shuffle) return std::nullopt;
  return seed_for_team(options.data_seed, options.distill == Distill::logit ? 0 : team);
}

}  // namespace

Feed::Feed(const Context& context, const TrainingData& data, int team, Index most_rows)
    : dataset_(data.training.value()),
      sampler_(data.rows.training, context.options.batch_size, shuffle_seed(context.options, team)),
      room_(most_rows, data.inputs, data.outputs) {}

Index Feed::turn_to(Index step) {
  rows_ = sampler_.rows_for(step);
  return rows_.size();
}

}  // namespace codistill
