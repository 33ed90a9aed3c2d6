#pragma once

#include <functional>
#include <memory>
#include <span>

#include "codistill/nn/layout.hpp"
#include "codistill/parallel/batch_partition.hpp"
#include "codistill/parallel/step_transfers.hpp"

namespace codistill {

/// One rank's weights and gradients, and their way to and from the other ranks of its team.
class TeamBuffers {
 public:
  virtual ~TeamBuffers() = default;

  virtual bool shares_memory() const { return false; }
  virtual Floats weights() const = 0;
  /// The buffer for one of this rank's partial gradients.
  virtual Floats gradients(Index partial) const = 0;

  /// The step's last micro-batch has finished this bucket.
  virtual void start_reduction(const ParameterLayout::Bucket& /*bucket*/) {}
  /// Sums the team's first `partials` partial gradients. This rank's slices of the returned buffer hold the
  /// sum.
  virtual Floats sum_gradients(Index partials) = 0;
  /// Gives each rank the slices of the weights that the others have updated.
  virtual void share_weights() = 0;
};

struct BufferSpec {
  const Group& team;
  const ParameterLayout& layout;
  const BatchPartition& partition;
  StepTransfers& transfers;
};

/// Collective over the team.
std::unique_ptr<TeamBuffers> make_team_buffers(const BufferSpec& spec, bool may_share_memory);

/// Null, on every rank, unless the team can share memory.
std::unique_ptr<TeamBuffers> make_shared_buffers(const BufferSpec& spec);

/// Adds the same slice of each partial gradient, pairwise as within a rank, and overwrites them. The sum ends
/// up in `result`, which may be one of them.
void sum_partials(std::span<const PartialGradient> partials,
                  const std::function<Floats(Index partial)>& slice_of, Floats result);

}  // namespace codistill
