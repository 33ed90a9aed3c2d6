#pragma once

#include <functional>
#include <span>

#include "codistill/compute/newton_schulz.hpp"
#include "codistill/compute/optimizer_kernels.hpp"
#include "codistill/nn/model.hpp"

namespace codistill {

/// A message to or from another rank of the team.
struct TeamTransfer {
  DeviceSpan<std::uint8_t> bytes;
  int rank;
  bool sends;
};
/// Starts them in their order. Later kernels see the results.
using ExchangeInTeam = std::function<void(std::span<const TeamTransfer>)>;

/// Muon's update of the hidden layers' matrices, in the dtype in which the model multiplies.
///
/// The momentum is sharded like any optimizer's state, but only a whole matrix can be orthogonalised. So the
/// matrices go in rounds, of one for each rank: its owner gathers the direction, and scatters the result.
class Muon {
 public:
  Muon(const Model& model, int rank, int ranks, ExchangeInTeam exchange);

  /// `tensor` is a number among the layout's.
  bool takes(Index tensor) const { return std::ranges::count(matrices_, tensor, &Matrix::tensor) > 0; }
  /// Collective. The functions give this rank's part of a tensor, and its rate and decay.
  void update(const std::function<UpdateSlice(Index tensor)>& slice_of,
              const std::function<UpdateRule(Index tensor)>& rule_of) const;

 private:
  struct Matrix {
    Index tensor, rows, columns;
    std::vector<Range> parts = {};  ///< What each rank holds of it.
    Index in_outbox = 0;            ///< Where this rank's part waits, unless it is the owner.

    Index side() const { return std::min(rows, columns); }
  };

  static std::vector<Matrix> matrices_of(const Model& model, int ranks);
  NewtonSchulz make_iteration(DType dtype) const;
  Index lay_out_outbox();
  /// This rank's part of a round's matrix. `whole` is the buffer that its owner uses.
  TypedSpan own_part(const Matrix& matrix, int owner, TypedSpan whole) const;
  void transfer(std::span<const Matrix> round, TypedSpan whole, bool gathers) const;

  int rank_, ranks_;
  ExchangeInTeam exchange_;
  std::vector<Matrix> matrices_;  ///< The costliest first, so that a round's take about equally long.
  NewtonSchulz iteration_;
  TypedBuffer outbox_;
};

}  // namespace codistill
