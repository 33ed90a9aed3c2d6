#include <array>
#include <vector>

#include "codistill/compute/attention.hpp"
#include "codistill/compute/backends/attention_block.hpp"
#include "codistill/compute/detail/launch.hpp"
#include "codistill/compute/detail/math.hpp"

// Attention on a CPU, one head at a time. The queries of a block are the lanes of two vectors, so the softmax
// needs no reduction across lanes, and all seven matrix multiplications are one small kernel.
namespace codistill::detail {
namespace {

/// A matrix whose element [r, k] is at r · row_stride + k · k_stride.
struct Strided {
  const float* values;
  Index row_stride, k_stride;
};

template <Index Rows>
void multiply_rows(Strided a, Index depth, const float* b, float* c, bool accumulate) {
  std::array<Lanes, 2 * Rows> sums{};
  for (Index k = 0; k < depth; ++k) {
    const Lanes left = load_lanes(b + k * kQueries), right = load_lanes(b + k * kQueries + kLanes);
#pragma GCC unroll 6
    for (Index r = 0; r < Rows; ++r) {
      const float factor = a.values[r * a.row_stride + k * a.k_stride];
      sums[2 * r] = multiply_add(factor, left, sums[2 * r]);
      sums[2 * r + 1] = multiply_add(factor, right, sums[2 * r + 1]);
    }
  }
#pragma GCC unroll 12
  for (Index v = 0; v < 2 * Rows; ++v)
    store_lanes(c + v * kLanes, accumulate ? load_lanes(c + v * kLanes) + sums[v] : sums[v]);
}

/// c[rows, kQueries] = (or +=) a[rows, depth] · b[depth, kQueries].
void multiply_block(Strided a, Index rows, Index depth, const float* b, float* c, bool accumulate = false) {
  while (rows > 0) {
    // Fewer than four rows cannot hide the latency of an addition, so eight are cut in halves.
    const Index count = rows >= 6 && rows != 8 ? 6 : rows >= 4 ? 4 : 1;
    (count == 6   ? multiply_rows<6>
     : count == 4 ? multiply_rows<4>
                  : multiply_rows<1>)(a, depth, b, c, accumulate);
    a.values += count * a.row_stride;
    c += count * kQueries;
    rows -= count;
  }
}

/// The heads of one sample that share their keys and values. Matrices named `_t` are transposed: they have a
/// column for each query of the block.
class Heads {
 public:
  /// In the problem that `dropout` belongs to, their numbers are greater by `dropout_offset`.
  Heads(const Attention& p, Range heads, const AttentionDropout& dropout, Index dropout_offset)
      : p_(p),
        heads_(heads),
        number_(heads.first),
        length_(p.tokens_of(heads.first / p.heads).count),
        size_(p.head_size),
        panels_(divide_up(size_, kQueries)),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        dropout_(dropout),
        dropout_offset_(dropout_offset) {
    // Rows of qkv lie a multiple of the cache's stride apart, so keys and values are copied side by side.
    thread_local std::vector<Lanes> scratch;
    const Index rows = divide_up(length_, 4) * 4, of_keys = rows * panels_ * kQueries;
    carve(scratch, {{&keys_, of_keys},
                    {&values_, of_keys},
                    {&grad_keys_, of_keys},
                    {&grad_values_, of_keys},
                    {&weights_t_, rows * kQueries},
                    {&grads_t_, rows * kQueries},
                    {&kept_t_, rows * kQueries},
                    {&block_, panels_ * kQueries * kQueries}});
    copy_block(qkv(0, 1), p.qkv_width(), length_, size_, keys_, size_);
    copy_block(qkv(0, 2), p.qkv_width(), length_, size_, values_, size_);
  }

  void run() {
    const bool is_backward = !p_.grad_qkv.empty();
    if (is_backward) {
      std::fill_n(grad_keys_, panels_ * length_ * kQueries, 0.0F);
      std::fill_n(grad_values_, panels_ * length_ * kQueries, 0.0F);
    }
    for (number_ = heads_.first; number_ < heads_.end(); ++number_) {
      for (const Range queries : Range{0, length_}.blocks(kQueries))
        is_backward ? backward(queries) : forward(queries);
    }
    number_ = heads_.first;
    if (is_backward) store_key_gradients();
  }

 private:
  __attribute__((flatten)) void forward(Range queries) const {
    const Range keys = keys_of_block(p_, queries);
    compute_scores(queries);
    float* weights = weights_t_;
    std::array<float, kQueries> largest{}, sum{};
    largest.fill(-INFINITY);
    for (Index at = keys.first * kQueries; at < keys.end() * kQueries; at += kQueries)
      for_each_query(
          [&](Index i) { largest[i] = weights[at + i] > largest[i] ? weights[at + i] : largest[i]; });
    for (Index at = keys.first * kQueries; at < keys.end() * kQueries; at += kQueries)
      for_each_query([&](Index i) { sum[i] += weights[at + i] = exponential(weights[at + i] - largest[i]); });
    if (const float* kept = draw_dropout(dropout_, dropout_offset_ + number_, queries, kept_t_)) {
      for (Index at = keys.first * kQueries; at < keys.end() * kQueries; at += kQueries)
        for_each_query([&](Index i) { weights[at + i] *= kept[at + i]; });
    }
    float* y_t = block_;
    multiply_block({values_ + keys.first * size_, 1, size_}, size_, keys.count,
                   weights + keys.first * kQueries, y_t);
    for (Index at = 0; at < size_ * kQueries; at += kQueries)
      for_each_query([&](Index i) { y_t[at + i] /= sum[i]; });
    detail::transpose(y_t, kQueries, size_, queries.count,
                      p_.y.floats().data() + p_.in_y(number_, queries.first), p_.width());
    for (Index i = 0; i < queries.count && !p_.log_sums.empty(); ++i)
      p_.log_sums.data()[p_.in_log_sums(number_, queries.first + i)] = largest[i] + logarithm(sum[i]);
  }

  void store_key_gradients() const {
    for (Index panel = 0; panel < panels_; ++panel) {
      const Range columns = Range{0, size_}.block(panel, kQueries);
      for (Index key = 0; key < length_; ++key) {
        store_gradient(key, 1, columns, grad_keys_ + (panel * length_ + key) * kQueries);
        store_gradient(key, 2, columns, grad_values_ + (panel * length_ + key) * kQueries);
      }
    }
  }

  const float* qkv(Index position, int part) const {
    return p_.qkv.floats().data() + p_.in_qkv(number_, position, part);
  }

  /// result_t[key, query] = of_keys[key] · of_queries[query]. The lanes beyond the last query get 0.
  void multiply_pairs(const float* of_keys, const float* of_queries, Index stride, Range queries,
                      float* result_t) const {
    if (queries.count < kQueries) std::fill_n(block_, size_ * kQueries, 0.0F);
    detail::transpose(of_queries, stride, queries.count, size_, block_, kQueries);
    const Range keys = keys_of_block(p_, queries);
    multiply_block({of_keys + keys.first * size_, size_, 1}, keys.count, size_, block_,
                   result_t + keys.first * kQueries);
  }

  void compute_scores(Range queries) const {
    multiply_pairs(keys_, qkv(queries.first, 0), p_.qkv_width(), queries, weights_t_);
    const float scale = scale_;
    for (Index key = keys_of_block(p_, queries).first; key < queries.end(); ++key) {
      float* scores = weights_t_ + key * kQueries;
      const auto first_to_see = static_cast<int>(key - queries.first);
      for_each_query([&](Index i) {
        const float score = scores[i] * scale;
        scores[i] = static_cast<int>(i) < first_to_see ? -INFINITY : score;
      });
    }
    hide_beyond_window(p_, queries, weights_t_);
  }

  /// sums[panel, key, column] += the sum over the queries of factors_t[key, query] · of_queries[query,
  /// column].
  void add_for_keys(const float* factors_t, const float* of_queries, Index stride, Range queries,
                    float* sums) const {
    const Range keys = keys_of_block(p_, queries);
    for (Index panel = 0; panel < panels_; ++panel) {
      const Range columns = Range{0, size_}.block(panel, kQueries);
      if (columns.count < kQueries) std::fill_n(block_, kQueries * kQueries, 0.0F);
      copy_block(of_queries + columns.first, stride, queries.count, columns.count, block_, kQueries);
      multiply_block({factors_t + keys.first * kQueries, kQueries, 1}, keys.count, queries.count, block_,
                     sums + (panel * length_ + keys.first) * kQueries, true);
    }
  }

  __attribute__((flatten)) void backward(Range queries) const {
    const Range keys = keys_of_block(p_, queries);
    const Index width = p_.width();
    const float* grad_y = p_.grad_y.floats().data() + p_.in_y(number_, queries.first);
    float *weights = weights_t_, *grads = grads_t_;
    compute_scores(queries);
    multiply_pairs(values_, grad_y, width, queries, grads);
    std::array<float, kQueries> log_sum{}, mean{};
    std::copy_n(p_.log_sums.data() + p_.in_log_sums(number_, queries.first), queries.count, log_sum.begin());
    const float* kept = draw_dropout(dropout_, dropout_offset_ + number_, queries, kept_t_);
    for (Index at = keys.first * kQueries; at < keys.end() * kQueries; at += kQueries) {
      if (kept != nullptr) for_each_query([&](Index i) { grads[at + i] *= kept[at + i]; });
      for_each_query([&](Index i) {
        weights[at + i] = exponential(weights[at + i] - log_sum[i]);
        mean[i] += weights[at + i] * grads[at + i];
      });
    }
    const float scale = scale_;
    for (Index at = keys.first * kQueries; at < keys.end() * kQueries; at += kQueries) {
      for_each_query([&](Index i) { grads[at + i] = scale * weights[at + i] * (grads[at + i] - mean[i]); });
      if (kept != nullptr) for_each_query([&](Index i) { weights[at + i] *= kept[at + i]; });
    }
    add_for_keys(weights, grad_y, width, queries, grad_values_);
    add_for_keys(grads, qkv(queries.first, 0), p_.qkv_width(), queries, grad_keys_);
    multiply_block({keys_ + keys.first * size_, 1, size_}, size_, keys.count, grads + keys.first * kQueries,
                   block_);
    for (Index i = 0; i < queries.count; ++i)
      store_gradient(queries.first + i, 0, {0, size_}, block_ + i, kQueries);
  }

  void store_gradient(Index position, int part, Range columns, const float* from, Index stride = 1) const {
    float* to = p_.grad_qkv.floats().data() + p_.in_qkv(number_, position, part) + columns.first;
    for (Index c = 0; c < columns.count; ++c) to[c] = from[c * stride] + (p_.accumulate ? to[c] : 0);
  }

  const Attention& p_;
  Range heads_;
  Index number_;  ///< The one whose turn it is.
  Index length_, size_, panels_;
  float scale_;
  AttentionDropout dropout_;
  Index dropout_offset_;
  float *keys_ = nullptr, *values_ = nullptr;  ///< [length, head_size]
  float *grad_keys_ = nullptr,
        *grad_values_ = nullptr;  ///< [panels, length, kQueries]: their columns, in panels.
  float *weights_t_ = nullptr, *grads_t_ = nullptr, *kept_t_ = nullptr;  ///< [keys, kQueries]
  float* block_ = nullptr;  ///< An operand or a result that has the block's queries along one side.
};

/// Without instructions for bfloat16, these heads are copied to float32, as a problem of their own.
void attend_widened(const Attention& p, Range heads) {
  thread_local std::vector<Lanes> scratch;
  Attention own{.batch = 1,
                .length = p.tokens_of(heads.first / p.heads).count,
                .heads = heads.count,
                .head_size = p.head_size,
                .kv_heads = 1,
                .window = p.window,
                .accumulate = p.accumulate};
  const Index qkv_size = own.length * own.qkv_width(), y_size = own.length * own.width();
  float *qkv = nullptr, *y = nullptr, *grad_qkv = nullptr;  // The backward pass has grad_y in `y`.
  carve(scratch, {{&qkv, qkv_size}, {&y, y_size}, {&grad_qkv, qkv_size}});
  const bool is_backward = !p.grad_qkv.empty();
  own.qkv = Floats(qkv, qkv_size);
  own.grad_y = own.y = Floats(y, y_size);
  if (!p.log_sums.empty())
    own.log_sums = p.log_sums.subspan({p.in_log_sums(heads.first, 0), heads.count * own.length});
  if (is_backward) own.grad_qkv = Floats(grad_qkv, qkv_size);

  // copy(where it lies in p, where it lies in the copy, how many) for each position's q, k and v.
  const auto for_each_part = [&](const auto& copy) {
    for (Index row = 0; row < 3 * own.length; ++row) {
      const int part = static_cast<int>(row % 3);
      copy(p.in_qkv(heads.first, row / 3, part), own.in_qkv(0, row / 3, part),
           part == 0 ? own.width() : p.head_size);
    }
  };
  for_each_part([&](Index from, Index to, Index count) {
    std::copy_n(p.qkv.as<BFloat16>().data() + from, count, qkv + to);
    if (is_backward && p.accumulate)
      std::copy_n(p.grad_qkv.as<BFloat16>().data() + from, count, grad_qkv + to);
  });
  for (Index row = 0; is_backward && row < own.length; ++row)
    std::copy_n(p.grad_y.as<BFloat16>().data() + p.in_y(heads.first, row), own.width(), y + own.in_y(0, row));
  Heads(own, {0, heads.count}, AttentionDropout(p), heads.first).run();
  if (is_backward) {
    return for_each_part([&](Index to, Index from, Index count) {
      std::copy_n(grad_qkv + from, count, p.grad_qkv.as<BFloat16>().data() + to);
    });
  }
  for (Index row = 0; row < own.length; ++row)
    std::copy_n(y + own.in_y(0, row), own.width(), p.y.as<BFloat16>().data() + p.in_y(heads.first, row));
}

}  // namespace

bool try_tuned_attention(const Attention& p) {
  if (!p.is_usual()) return false;
  if (p.dtype == DType::bfloat16 && try_pair_attention(p)) return true;
  launch("attention", p.batch * p.kv_heads, [&](Index group) {
    const Range heads{group * p.group_of(1), p.group_of(1)};
    p.dtype == DType::bfloat16 ? attend_widened(p, heads) : Heads(p, heads, AttentionDropout(p), 0).run();
  });
  return true;
}

}  // namespace codistill::detail
