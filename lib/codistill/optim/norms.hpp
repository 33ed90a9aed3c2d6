#pragma once

#include <vector>

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/nn/layout.hpp"

namespace codistill {

/// The squared norm of each tensor of a flat buffer, of which each rank of a team knows only its slices.
///
/// Squares are first summed in chunks. Where the layout gives no chunk to two ranks, the ranks can swap the
/// chunks' sums, and each then adds them in the same order as one rank alone would.
class SquaredNorms {
 public:
  /// For so many buffers at a time.
  SquaredNorms(const ParameterLayout& layout, int rank, Index buffers, SumOverTeam sum_over_team);

  /// Collective. Tensor by tensor, the norm in each buffer. Valid until the next call.
  Doubles of(std::initializer_list<ConstFloats> buffers);

 private:
  struct Chunks {
    Range own_range;
    Range chunks;      ///< Among the sums of one buffer.
    Range own_chunks;  ///< The same.
  };

  std::vector<Chunks> tensors_;
  Index chunks_ = 0;
  bool in_order_;
  SumOverTeam sum_over_team_;
  DeviceBuffer<double> chunk_sums_, norms_;
};

}  // namespace codistill
