#include "codistill/optim/muon.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "codistill/compute/sample_layout.hpp"

namespace codistill {
namespace {

/// Those that only linear layers and convolutions read, but not the last of these. That leaves out
/// embeddings, also one that the head shares.
std::set<std::string> hidden_matrices(const Graph& graph) {
  std::set<std::string> hidden, others;
  bool is_last = true;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const bool is_hidden = node->op->multiplies_by_weight() && !std::exchange(is_last, false);
    for (const int number : node->parameters) {
      if (!graph.is_trained(number)) continue;
      const Parameter& parameter = graph.parameters()[number];
      // After the weight come a bias, which may have axes of length 1, and LoRA's matrices.
      const bool is_matrix = number == node->parameters.front() ? parameter.shape.size() > 1
                                                                : without_ones(parameter.shape).size() > 1;
      (is_hidden && is_matrix ? hidden : others).insert(parameter.name);
    }
  }
  std::erase_if(hidden, [&](const std::string& name) { return others.contains(name); });
  return hidden;
}

DType dtype_of_products(const Graph& graph) {
  return std::ranges::count(graph.parameters(), DType::bfloat16, &Parameter::dtype) > 0 ? DType::bfloat16
                                                                                        : DType::float32;
}

}  // namespace

Muon::Muon(const Model& model, int rank, int ranks, ExchangeInTeam exchange)
    : rank_(rank),
      ranks_(ranks),
      exchange_(std::move(exchange)),
      matrices_(matrices_of(model, ranks)),
      iteration_(make_iteration(dtype_of_products(model.graph()))),
      outbox_("Muon's directions", lay_out_outbox(), iteration_.input().dtype()) {}

std::vector<Muon::Matrix> Muon::matrices_of(const Model& model, int ranks) {
  const std::set<std::string> hidden = hidden_matrices(model.graph());
  std::vector<Matrix> matrices;
  for (Index number = 0; const ParameterLayout::Entry& tensor : model.layout().tensors()) {
    if (hidden.contains(tensor.name))  // A convolution's weight counts as [outputs, the rest].
      matrices.push_back({number, tensor.shape[0], tensor.range.count / tensor.shape[0]});
    ++number;
  }
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<ParameterLayout::Slice> parts = model.layout().parts_of(rank);
    for (Matrix& matrix : matrices)
      matrix.parts.push_back({parts[matrix.tensor].in_tensor, parts[matrix.tensor].range.count});
  }
  std::ranges::stable_sort(matrices, std::greater(), [](const Matrix& matrix) {
    return matrix.side() * (2 * matrix.rows * matrix.columns + matrix.side() * matrix.side());
  });
  return matrices;
}

NewtonSchulz Muon::make_iteration(DType dtype) const {
  Index size = 0, side = 0;
  for (std::size_t i = rank_; i < matrices_.size(); i += ranks_) {
    size = std::max(size, matrices_[i].rows * matrices_[i].columns);
    side = std::max(side, matrices_[i].side());
  }
  return {size, side, dtype};
}

Index Muon::lay_out_outbox() {
  Index size = 0;
  for (const Range round : Range{0, std::ssize(matrices_)}.blocks(ranks_)) {
    Index used = 0;
    for (int owner = 0; owner < round.count; ++owner) {
      Matrix& matrix = matrices_[round.first + owner];
      if (owner != rank_) matrix.in_outbox = std::exchange(used, used + matrix.parts[rank_].count);
    }
    size = std::max(size, used);
  }
  return size;
}

TypedSpan Muon::own_part(const Matrix& matrix, int owner, TypedSpan whole) const {
  const Range part = matrix.parts[rank_];
  return owner == rank_ ? whole.subspan(part) : outbox_.subspan({matrix.in_outbox, part.count});
}

// In the same order on every rank: NCCL deadlocks otherwise.
void Muon::transfer(std::span<const Matrix> round, TypedSpan whole, bool gathers) const {
  std::vector<TeamTransfer> transfers;
  const auto add = [&](TypedSpan values, int rank, bool sends) {
    if (values.empty() || rank == rank_) return;
    transfers.push_back(
        {{static_cast<std::uint8_t*>(values.data().address()), values.size() * size_of(values.dtype())},
         rank,
         sends});
  };
  for (int owner = 0; owner < std::ssize(round); ++owner) {
    add(own_part(round[owner], owner, whole), owner, gathers);
    for (int rank = 0; owner == rank_ && rank < ranks_; ++rank)
      add(whole.subspan(round[owner].parts[rank]), rank, !gathers);
  }
  if (!transfers.empty()) exchange_(transfers);
}

void Muon::update(const std::function<UpdateSlice(Index)>& slice_of,
                  const std::function<UpdateRule(Index)>& rule_of) const {
  for (const Range numbers : Range{0, std::ssize(matrices_)}.blocks(ranks_)) {
    const auto round = std::span(matrices_).subspan(numbers.first, numbers.count);
    for (int owner = 0; owner < numbers.count; ++owner)
      muon_direction(slice_of(round[owner].tensor), own_part(round[owner], owner, iteration_.input()));
    transfer(round, iteration_.input(), true);
    if (rank_ < numbers.count) iteration_.run(round[rank_].rows, round[rank_].columns);
    transfer(round, iteration_.output(), false);
    for (int owner = 0; const Matrix& matrix : round) {
      // This gives the update about the size of AdamW's, so that one rate serves both (Liu et al., 2025).
      const double scale = 0.2 * std::sqrt(std::max(matrix.rows, matrix.columns));
      muon_update(slice_of(matrix.tensor), rule_of(matrix.tensor), scale,
                  own_part(matrix, owner++, iteration_.output()));
    }
  }
}

}  // namespace codistill
