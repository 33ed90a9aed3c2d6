#include "codistill/data/sampler.hpp"

#include <numeric>
#include <utility>

#include "codistill/core/random.hpp"

namespace codistill {
namespace {

/// Fisher and Yates's shuffle. The standard library's differs between its versions, and a resume must not.
void shuffle_rows(std::vector<Index>& rows, std::uint64_t seed, Draw draw, Index pass) {
  for (std::size_t last = rows.size(); last > 1; --last) {
    const auto words = random_words(seed, draw, 0, static_cast<std::uint32_t>(pass), last);
    std::swap(rows[last - 1], rows[(std::uint64_t{words.v[0]} << 32 | words.v[1]) % last]);
  }
}

}  // namespace

std::vector<Index> all_rows(Index rows) {
  std::vector<Index> numbers(rows);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

RowSplit hold_out(Index rows, Index count, std::uint64_t seed) {
  std::vector<Index> order = all_rows(rows);
  if (count == 0) return {order, {}};
  shuffle_rows(order, seed, Draw::validation, 0);
  std::vector<bool> held(rows);
  for (Index i = 0; i < count; ++i) held[order[i]] = true;
  RowSplit split;
  for (Index row = 0; row < rows; ++row) (held[row] ? split.validation : split.training).push_back(row);
  return split;
}

Sampler::Sampler(std::vector<Index> rows, Index batch_size, std::optional<std::uint64_t> seed)
    : rows_(std::move(rows)), batch_size_(batch_size), seed_(seed), order_(rows_) {}

Rows Sampler::rows_for(Index step) {
  const Index steps_in_pass = divide_up(order_.size(), batch_size_);
  if (seed_ && step / steps_in_pass != pass_) {
    pass_ = step / steps_in_pass;
    std::vector<Index> shuffled = rows_;
    shuffle_rows(shuffled, *seed_, Draw::shuffle, pass_);
    order_.assign(std::move(shuffled));
  }
  return order_.all().window(Range{0, order_.size()}.block(step % steps_in_pass, batch_size_));
}

}  // namespace codistill
