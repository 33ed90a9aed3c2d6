#pragma once

#include "codistill/run/options/train_options.hpp"
#include "codistill/run/validation_history.hpp"
#include "codistill/sites/collector.hpp"
#include "codistill/teams/outer_optimizer.hpp"
#include "codistill/teams/update_codec.hpp"

namespace codistill {

/// The model that sites merge into, and what they have decided about it. It follows from the first weights
/// and the rounds' updates alone, so every site computes the same bits, and so does anyone who replays them.
///
/// Its buffers have the tensors one after another, without the padding that depends on a team's ranks.
class JointModel : public std::enable_shared_from_this<JointModel> {
 public:
  struct Length {
    Index steps_per_epoch, total_steps;
    bool validates;
  };

  /// Only a site's first rank `has_weights`. The others keep the counters.
  JointModel(const TrainOptions& options, Length length, const ParameterLayout& layout, Roster roster,
             bool has_weights);

  Index round() const { return static_cast<Index>(round_); }  ///< The last that was merged.
  Index last_step() const { return static_cast<Index>(last_step_); }
  Index last_round() const { return divide_up(last_step(), options_.sync_every); }
  /// After so many steps, a round's updates are sent, and its merge takes effect.
  Index sent_step_of(Index round) const { return std::min(round * options_.sync_every, last_step()); }
  Index merged_step_of(Index round) const {
    return std::min(sent_step_of(round) + options_.sync_delay, last_step());
  }
  Index rounds_of(int site) const { return static_cast<Index>(rounds_of_sites_[site]); }
  /// Snapshots take about a quarter of the bytes of all updates.
  Index rounds_between_snapshots() const;
  /// All that it has beside its buffers and the history.
  std::vector<State::Counter> counters();

  /// The next round, or after the last, the losses of the last merge. Each lacks the site's own message.
  Topic next_topic();
  /// For that topic, with all facts but the site's rows and losses. After the last round, `weights` is empty.
  Message update_of(std::span<const float> weights) const;
  /// Takes what was collected for that topic. Returns whether the best weights have changed.
  bool take(const Collected& collected);

  Message snapshot();
  /// The newest that any site has, if it is whole and of at least this round.
  std::optional<Message> find_snapshot(const Exchange& exchange, Index least_round) const;

  const std::vector<ParameterLayout::Entry>& tensors() const { return tensors_; }
  const OuterOptimizer& outer() const { return outer_; }
  const UpdateCodec& codec() const { return codec_; }
  /// Whoever else writes to the merged weights calls this.
  void rehash();
  const std::string& hash() const { return hash_; }

  ValidationHistory history;
  PinnedBuffer<float> best;  ///< Empty without validation.

 private:
  bool is_evaluated(Index round) const;
  double check(int site, const Message& update, const std::string& subject) const;
  bool judge(const std::map<int, Message>& updates);
  void adopt(const Message& snapshot);
  std::vector<State::Counter> all_counters();
  /// Those in a snapshot of this round, with the prefixes of their tensors' names.
  std::vector<std::pair<std::string, std::span<float>>> buffers_at(Index round) const;

  ExchangeOptions options_;
  Index evaluation_period_, patience_, total_steps_;
  Roster roster_;
  std::vector<ParameterLayout::Entry> tensors_;
  OuterOptimizer outer_;
  UpdateCodec codec_;
  Index snapshot_bytes_;
  double update_bytes_;
  double round_ = 0, last_step_;
  std::vector<double> rounds_of_sites_;
  std::string hash_;
};

}  // namespace codistill
