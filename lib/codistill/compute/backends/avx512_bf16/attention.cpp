#include "codistill/compute/attention.hpp"

#if defined(__AVX512BF16__)
#include <array>
#include <cmath>

#include "codistill/compute/backends/attention_block.hpp"
#include "codistill/compute/backends/avx512_bf16/pairs.hpp"
#include "codistill/compute/detail/launch.hpp"
#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/math_mode.hpp"

// Attention in bfloat16, one head at a time. As in simd_attention.cpp, the queries of a block are the lanes,
// so the softmax needs no reduction across lanes. Scores and sums are float32.
// NOLINTBEGIN(portability-simd-intrinsics)
namespace codistill::detail {
namespace {

/// 2^x for x ≤ 0, within 1e-4, which is far finer than bfloat16.
Lanes power_of_two(Lanes x) {
  constexpr __mmask16 kAll = 0xFFFF;
  const auto all = [](float value) { return _mm512_set1_ps(value); };
  x = _mm512_maskz_max_ps(kAll, all(-200), x);  // It passes a NaN in its last operand on.
  const Lanes whole = _mm512_maskz_roundscale_ps(kAll, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  const Lanes r = x - whole;
  const Lanes fit = multiply_add(
      r, multiply_add(r, multiply_add(r, all(0.0770672F), all(0.2276449F)), all(0.6951169F)), all(1));
  return _mm512_maskz_scalef_ps(kAll, fit, whole);
}

/// The heads of one sample that share their keys and values. Matrices named `_t` have a row for each key, and
/// a column for each query of the block.
class PairHeads {
 public:
  PairHeads(const Attention& p, Range heads)
      : p_(p),
        heads_(heads),
        number_(heads.first),
        length_(p.tokens_of(heads.first / p.heads).count),
        size_(p.head_size),
        stride_(in_whole_vectors(size_)),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        dropout_(p) {
    thread_local std::vector<Lanes> scratch;
    const Index rows = divide_up(length_, kQueries) * kQueries;
    carve(scratch, {{&keys_, rows * stride_ / 2},
                    {&values_, rows * stride_ / 2},
                    {&by_keys_, rows * stride_ / 2},
                    {&grad_keys_, rows * stride_},
                    {&grad_values_, rows * stride_},
                    {&scores_t_, rows * kQueries},
                    {&grads_t_, rows * kQueries},
                    {&kept_t_, rows * kQueries},
                    {&weights_by_queries_, rows * kQueries / 2},
                    {&grads_by_queries_, rows * kQueries / 2},
                    {&factors_by_keys_, rows * kQueries / 2},
                    {&block_, kQueries * stride_}});
    // Rows of qkv lie a multiple of the cache's stride apart, so they are copied side by side.
    copy_rows(1, keys_);
    const bool is_backward = !p.grad_qkv.empty();
    if (is_backward) copy_rows(2, values_);
    interleave_rows(qkv(0, is_backward ? 1 : 2), p.qkv_width(), length_, size_, by_keys_, stride_);
  }

  void run() {
    const bool is_backward = !p_.grad_qkv.empty();
    if (is_backward) {
      std::fill_n(grad_keys_, length_ * stride_, 0.0F);
      std::fill_n(grad_values_, length_ * stride_, 0.0F);
    }
    for (number_ = heads_.first; number_ < heads_.end(); ++number_) {
      for (const Range queries : Range{0, length_}.blocks(kQueries))
        is_backward ? backward(queries) : forward(queries);
    }
    for (Index key = 0; is_backward && key < length_; ++key) {
      store_gradient(key, 1, grad_keys_ + key * stride_);
      store_gradient(key, 2, grad_values_ + key * stride_);
    }
  }

 private:
  static constexpr float kLog2E = 1.44269504F;

  __attribute__((flatten)) void forward(Range queries) const {
    const Index first_key = keys_of_block(p_, queries).first, keys = queries.end();
    compute_scores(queries);
    const float* kept = draw_dropout(dropout_, number_, queries, kept_t_);
    const Lanes to_base_2 = _mm512_set1_ps(scale_ * kLog2E);
    std::array<float, kQueries> sums{}, largests{};
    for (Index lane = 0; lane < kQueries; lane += kLanes) {
      Lanes largest = load_lanes(scores_t_ + first_key * kQueries + lane), sum{};
      for (Index key = first_key + 1; key < keys; ++key)
        largest = _mm512_maskz_max_ps(0xFFFF, largest, load_lanes(scores_t_ + key * kQueries + lane));
      const Lanes shift = -largest * to_base_2;
      const auto weight = [&](Index key) {
        if (key == keys) return Lanes{};
        const Lanes value =
            power_of_two(multiply_add(load_lanes(scores_t_ + key * kQueries + lane), to_base_2, shift));
        sum += value;
        return kept != nullptr ? value * load_lanes(kept + key * kQueries + lane) : value;
      };
      for (Index key = first_key; key < keys; key += 2) {
        const Lanes first = weight(key);
        store_lanes(factors_by_keys_ + key / 2 * kQueries + lane, round_to_pairs(first, weight(key + 1)));
      }
      store_lanes(sums.data() + lane, sum);
      store_lanes(largests.data() + lane, largest);
    }
    sum_over_keys(queries, block_, stride_, false);
    for (Index i = 0; i < queries.count; ++i) {
      BFloat16* y = p_.y.as<BFloat16>().data() + p_.in_y(number_, queries.first + i);
      const float share = 1 / sums[i];
      for (Index c = 0; c < size_; c += kLanes)
        store_rounded(y + c, std::min(kLanes, size_ - c), load_lanes(block_ + i * stride_ + c) * share);
    }
    for (Index i = 0; i < queries.count && !p_.log_sums.empty(); ++i)
      p_.log_sums.data()[p_.in_log_sums(number_, queries.first + i)] =
          largests[i] * scale_ + logarithm(sums[i]);
  }

  const BFloat16* qkv(Index position, int part) const {
    return p_.qkv.as<BFloat16>().data() + p_.in_qkv(number_, position, part);
  }

  void copy_rows(int part, Pair* to) const {
    const BFloat16* from = qkv(0, part);
    for (Index key = 0; key < length_; ++key, from += p_.qkv_width(), to += stride_ / 2) {
      for (Index c = 0; c < size_; c += 2 * kLanes)
        _mm512_mask_storeu_epi16(to + c / 2, first_bits(size_ - c), load_values(from + c, size_ - c));
    }
  }

  /// result_t[key, query] = of_keys[key] · of_queries[query]. The lanes beyond the last query get 0.
  void multiply_pairs(const Pair* of_keys, const BFloat16* of_queries, Index stride, Range queries,
                      float* result_t) const {
    if (queries.count < kQueries) std::fill_n(block_, size_ / 2 * kQueries, 0.0F);
    transpose_pairs(of_queries, stride, queries.count, size_, block_, kQueries);
    const Range keys = keys_of_block(p_, queries);
    gemm_pair_tiles({keys.count, kQueries, values_of(of_keys) + keys.first * stride_, stride_, 2, block_,
                     kQueries, result_t + keys.first * kQueries, kQueries},
                    size_ / 2);
  }

  void compute_scores(Range queries) const {
    multiply_pairs(keys_, qkv(queries.first, 0), p_.qkv_width(), queries, scores_t_);
    const Lanes hidden = _mm512_set1_ps(-INFINITY);
    for (Index i = 1; i < queries.count; ++i) {
      float* scores = scores_t_ + (queries.first + i) * kQueries;
      store_first_lanes(scores, std::min(i, kLanes), hidden);
      if (i > kLanes) store_first_lanes(scores + kLanes, i - kLanes, hidden);
    }
    hide_beyond_window(p_, queries, scores_t_);
  }

  /// result[query] = (or +=) the sum over the keys of factors_by_keys_[key, query] · by_keys_[key].
  void sum_over_keys(Range queries, TypedPointer result, Index stride, bool accumulate) const {
    const Range keys = keys_of_block(p_, queries);
    for (const Range columns : Range{0, size_}.blocks(kPanelWidth)) {
      gemm_pair_tiles({queries.count, columns.count, values_of(factors_by_keys_) + keys.first * kQueries, 2,
                       2 * kQueries, by_keys_ + keys.first / 2 * stride_ + columns.first, stride_,
                       result + columns.first, stride, accumulate},
                      divide_up(keys.count, 2));
    }
  }

  /// sums[key] += the sum over the queries of factors[key, query] · of_queries[query].
  void sum_over_queries(const Pair* factors, const BFloat16* of_queries, Index stride, Range queries,
                        float* sums) const {
    interleave_rows(of_queries, stride, queries.count, size_, block_, stride_);
    const Range keys = keys_of_block(p_, queries);
    for (const Range columns : Range{0, size_}.blocks(kPanelWidth)) {
      gemm_pair_tiles(
          {keys.count, columns.count, values_of(factors) + keys.first * kQueries, kQueries, 2,
           block_ + columns.first, stride_, sums + keys.first * stride_ + columns.first, stride_, true},
          divide_up(queries.count, 2));
    }
  }

  __attribute__((flatten)) void backward(Range queries) const {
    const Index first_key = keys_of_block(p_, queries).first, keys = queries.end(), width = p_.width();
    const BFloat16* grad_y = p_.grad_y.as<BFloat16>().data() + p_.in_y(number_, queries.first);
    compute_scores(queries);
    multiply_pairs(values_, grad_y, width, queries, grads_t_);
    const float* kept = draw_dropout(dropout_, number_, queries, kept_t_);
    const Lanes to_base_2 = _mm512_set1_ps(scale_ * kLog2E);
    std::array<float, kQueries> log_sums{};
    std::copy_n(p_.log_sums.data() + p_.in_log_sums(number_, queries.first), queries.count, log_sums.begin());
    auto *weights = reinterpret_cast<BFloat16*>(weights_by_queries_),
         *grads = reinterpret_cast<BFloat16*>(grads_by_queries_);
    for (Index lane = 0; lane < kQueries; lane += kLanes) {
      const Lanes shift = load_lanes(log_sums.data() + lane) * -kLog2E;
      Lanes mean{};
      for (Index at = first_key * kQueries + lane; at < keys * kQueries; at += kQueries) {
        const Lanes weight = power_of_two(multiply_add(load_lanes(scores_t_ + at), to_base_2, shift));
        const Lanes used = kept != nullptr ? weight * load_lanes(kept + at) : weight;
        const Lanes product = used * load_lanes(grads_t_ + at);
        mean += product;
        store_lanes(scores_t_ + at, weight);
        store_lanes(grads_t_ + at, product);
        store_rounded(weights + at, kLanes, used);
      }
      const auto grad_score = [&](Index key) {
        if (key == keys) return Lanes{};
        const Index at = key * kQueries + lane;
        const Lanes value =
            multiply_add(load_lanes(scores_t_ + at), -mean, load_lanes(grads_t_ + at)) * scale_;
        store_rounded(grads + at, kLanes, value);
        return value;
      };
      for (Index key = first_key; key < keys; key += 2)
        store_lanes(factors_by_keys_ + key / 2 * kQueries + lane,
                    round_to_pairs(grad_score(key), grad_score(key + 1)));
    }
    sum_over_queries(weights_by_queries_, grad_y, width, queries, grad_values_);
    sum_over_queries(grads_by_queries_, qkv(queries.first, 0), p_.qkv_width(), queries, grad_keys_);
    sum_over_keys(queries, p_.grad_qkv.data() + p_.in_qkv(number_, queries.first, 0), p_.qkv_width(),
                  p_.accumulate);
  }

  void store_gradient(Index position, int part, const float* from) const {
    BFloat16* to = p_.grad_qkv.as<BFloat16>().data() + p_.in_qkv(heads_.first, position, part);
    for (const Range some : Range{0, size_}.blocks(kLanes)) {
      const Lanes before = load_widened(to + some.first, p_.accumulate ? some.count : 0);
      store_rounded(to + some.first, some.count, load_lanes(from + some.first) + before);
    }
  }

  const Attention& p_;
  Range heads_;
  Index number_;  ///< The one whose turn it is.
  Index length_, size_, stride_;
  float scale_;
  AttentionDropout dropout_;
  Pair *keys_ = nullptr, *values_ = nullptr;  ///< [length, stride / 2]
  Pair* by_keys_ = nullptr;  ///< [length / 2, stride]: the values, or in the backward pass the keys.
  float *grad_keys_ = nullptr, *grad_values_ = nullptr;                 ///< [length, stride]
  float *scores_t_ = nullptr, *grads_t_ = nullptr, *kept_t_ = nullptr;  ///< [keys, kQueries]
  Pair *weights_by_queries_ = nullptr, *grads_by_queries_ = nullptr;    ///< [keys, kQueries / 2]
  Pair* factors_by_keys_ = nullptr;  ///< [keys / 2, kQueries]: the weights, or the scores' gradients.
  float* block_ = nullptr;           ///< An operand or a result that has the block's queries along one side.
};

}  // namespace

bool try_pair_attention(const Attention& p) {
  if (bfloat16_support() == BFloat16Support::none || p.head_size % 2 != 0) return false;
  launch("attention", p.batch * p.kv_heads, [&](Index group) {
    PairHeads(p, {group * p.group_of(1), p.group_of(1)}).run();
  });
  return true;
}

}  // namespace codistill::detail
// NOLINTEND(portability-simd-intrinsics)
#else
bool codistill::detail::try_pair_attention(const Attention& /*p*/) { return false; }
#endif
