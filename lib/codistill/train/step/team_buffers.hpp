#pragma once

#include <memory>
#include <span>

#include "codistill/model/layout.hpp"
#include "codistill/train/plan.hpp"
#include "codistill/train/step/step_transfers.hpp"

namespace codistill {

/// One rank's weights and gradients, and their way to and from the other ranks of its team.
class TeamBuffers {
 public:
  virtual ~TeamBuffers() = default;

  virtual Floats weights() const = 0;
  /// For one of this rank's terms.
  virtual Floats gradients(Index term) const = 0;

  /// The step's last pass has finished this bucket.
  virtual void offer(const Layout::Bucket& /*bucket*/) {}
  /// Sums the team's first `terms` terms. Returns a buffer in which this rank's slices hold the result.
  virtual Floats sum_gradients(Index terms) = 0;
  /// Gives each rank the slices of the weights that the others have updated.
  virtual void share_weights() = 0;
};

struct TeamSeat {
  const Group& team;
  const Layout& layout;
  const BatchCut& cut;
  StepTransfers& transfers;
};

/// Collective over the team.
std::unique_ptr<TeamBuffers> make_team_buffers(const Context& context, const TeamSeat& seat);

/// Null, on every rank, unless the team can share memory.
std::unique_ptr<TeamBuffers> make_shared_buffers(const TeamSeat& seat);

/// Adds the same slice of each term, pairwise as within a rank, and spoils them. The sum ends up in `home`,
/// which may be one of them.
void sum_terms(std::span<const Term> terms, const std::function<Floats(Index term)>& slice_of, Floats home);

}  // namespace codistill
