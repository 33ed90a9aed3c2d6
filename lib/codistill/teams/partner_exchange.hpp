#pragma once

#include "codistill/teams/outer_optimizer.hpp"
#include "codistill/teams/update_codec.hpp"

namespace codistill {

/// Takes a rank's part of its team's update to its partners in the other teams of the job.
///
/// Few teams all-gather their updates. With more, that would send more than the other way: each team gets one
/// slice of every update, averages it, and all-gathers the mean. A rank then sends under 8 bytes a weight.
/// Both ways add the same terms in the same order.
class PartnerExchange {
 public:
  /// `rows` are the teams' weights in the mean, and `size` is that of the shard.
  PartnerExchange(Group partners, const UpdateCodec& codec, std::vector<Index> rows, Index size);

  /// To be filled before start().
  std::uint8_t* own_update() const {
    return updates_.data() + (slices_.empty() ? partners_.rank() * codec_.bytes() : 0);
  }
  /// Returns the bytes that this rank will send.
  double start();
  /// Moves the transfer on.
  void poll();
  void wait();
  // After that.
  /// Of this rank's part of each team's outer gradient.
  std::vector<double> squared_norms() const;
  void take_outer_step(const OuterOptimizer& outer) const;

 private:
  using Blocks = std::span<const UpdateCodec::Block>;

  std::vector<const std::uint8_t*> received() const;
  void share_mean();
  /// A team's part of means_ has each team's squared norm in its slice, and then the mean.
  double* norms_of(int team) const { return means_.data() + team * (means_.size() / partners_.size()); }
  float* mean_of(int team) const { return reinterpret_cast<float*>(norms_of(team) + partners_.size()); }

  Group partners_;
  const UpdateCodec& codec_;
  std::vector<Index> rows_;
  std::vector<Blocks> slices_;          ///< By team. None where the updates are all-gathered.
  PinnedBuffer<std::uint8_t> updates_;  ///< Every team's; or this team's, and then its slice of every team's.
  PinnedBuffer<double> means_;
  std::vector<Request> transfers_;
  Index gathered_bytes_ = 0;  ///< What an all-gather sends.
  bool owes_mean_ = false;
};

}  // namespace codistill
