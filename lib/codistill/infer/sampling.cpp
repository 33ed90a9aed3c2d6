#include "codistill/infer/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codistill/core/error.hpp"
#include "codistill/core/random.hpp"

namespace codistill {

Token choose_token(std::span<const float> logits, const SamplingOptions& options, Index prompt, Index token) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    throw Error(ExitCode::numerical, "the model's logits are not finite.");
  const auto likeliest = std::ranges::max_element(logits);
  if (options.temperature == 0) return static_cast<Token>(likeliest - logits.begin());

  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const Index kept = options.top_k > 0 ? std::min(options.top_k, std::ssize(order)) : std::ssize(order);
  if (kept < std::ssize(order) || options.top_p < 1) {
    const auto is_likelier = [&](Token a, Token b) {
      return std::pair(logits[a], b) > std::pair(logits[b], a);
    };
    std::nth_element(order.begin(), order.begin() + kept - 1, order.end(), is_likelier);
    std::sort(order.begin(), order.begin() + kept, is_likelier);
  }
  std::vector<double> sums(kept);  // Of the weights up to each.
  for (Index i = 0; i < kept; ++i)
    sums[i] = (i > 0 ? sums[i - 1] : 0) + std::exp((logits[order[i]] - *likeliest) / options.temperature);
  const double total = *std::ranges::lower_bound(sums, options.top_p * sums.back());
  const std::uint32_t word =
      random_words(options.seed, Draw::sampling, 0, static_cast<std::uint32_t>(token), prompt).v[0];
  return order[std::ranges::upper_bound(sums, word * 0x1p-32 * total) - sums.begin()];
}

}  // namespace codistill
