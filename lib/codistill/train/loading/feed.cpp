#include "codistill/train/loading/feed.hpp"

#include "codistill/train/loading/stream.hpp"

namespace codistill {
namespace {

std::optional<std::uint64_t> shuffle_seed(const TrainOptions& options, int team) {
  if (options.no_shuffle) return std::nullopt;
  return seed_for_team(options.data_seed, options.distill == Distill::logit ? 0 : team);
}

}  // namespace

Feed::Feed(const Context& context, const TrainingData& data, int team, Index most_rows)
    : sampler_(data.rows.training, context.options.batch_size, shuffle_seed(context.options, team),
               data.memory.order),
      room_(most_rows, data.inputs, data.outputs) {
  if (data.memory.streams_training()) {
    stream_ = std::make_unique<Stream>(context, data, sampler_, team);
  } else {
    dataset_ = &data.training.value().in_memory.value();
  }
}

Feed::~Feed() = default;

Index Feed::turn_to(Index step) {
  if (stream_) {
    rows_ = stream_->turn_to(step);
    dataset_ = &stream_->dataset();
    return rows_.size();
  }
  if (step < steps_.first || step >= steps_.end()) {
    Sampler::Window window = sampler_.window_at(step);
    steps_ = window.steps;
    order_.assign(std::move(window).rows_in_order());
  }
  rows_ = order_.all().window(sampler_.batch_in(steps_, order_.size(), step));
  return rows_.size();
}

}  // namespace codistill
