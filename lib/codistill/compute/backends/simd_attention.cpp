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

/// One head of one sample. Matrices named `_t` are transposed: they have a column for each query of the
/// block.
class Head {
 public:
  /// `dropout_head` is its number in the problem that `dropout` belongs to.
  Head(const Attention& p, Index number, const AttentionDropout& dropout, Index dropout_head)
      : p_(p),
        number_(number),
        size_(p.head_size),
        panels_(divide_up(size_, kQueries)),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        dropout_(dropout),
        dropout_head_(dropout_head) {
    // Rows of qkv lie a multiple of the cache's stride apart, so keys and values are copied side by side.
    thread_local std::vector<Lanes> scratch;
    const Index rows = divide_up(p.length, 4) * 4, of_keys = rows * panels_ * kQueries;
    carve(scratch, {{&keys_, of_keys},
                    {&values_, of_keys},
                    {&grad_keys_, of_keys},
                    {&grad_values_, of_keys},
                    {&weights_t_, rows * kQueries},
                    {&grads_t_, rows * kQueries},
                    {&kept_t_, rows * kQueries},
                    {&block_, panels_ * kQueries * kQueries}});
    copy_block(qkv(0, 1), 3 * p.width(), p.length, size_, keys_, size_);
    copy_block(qkv(0, 2), 3 * p.width(), p.length, size_, values_, size_);
  }

  void run() const {
    if (!p_.grad_qkv.empty()) return backward();
    for (const Range queries : Range{0, p_.length}.blocks(kQueries)) forward(queries);
  }

 private:
  __attribute__((flatten)) void forward(Range queries) const {
    const Index keys = queries.end();
    compute_scores(queries);
    float* weights = weights_t_;
    std::array<float, kQueries> largest{}, sum{};
    largest.fill(-INFINITY);
    for (Index at = 0; at < keys * kQueries; at += kQueries)
      for_each_query(
          [&](Index i) { largest[i] = weights[at + i] > largest[i] ? weights[at + i] : largest[i]; });
    for (Index at = 0; at < keys * kQueries; at += kQueries)
      for_each_query([&](Index i) { sum[i] += weights[at + i] = exponential(weights[at + i] - largest[i]); });
    if (const float* kept = draw_dropout(dropout_, dropout_head_, queries, kept_t_)) {
      for (Index at = 0; at < keys * kQueries; at += kQueries)
        for_each_query([&](Index i) { weights[at + i] *= kept[at + i]; });
    }
    float* y_t = block_;
    multiply_block({values_, 1, size_}, size_, keys, weights, y_t);
    for (Index at = 0; at < size_ * kQueries; at += kQueries)
      for_each_query([&](Index i) { y_t[at + i] /= sum[i]; });
    detail::transpose(y_t, kQueries, size_, queries.count,
                      p_.y.floats().data() + p_.in_y(number_, queries.first), p_.width());
    for (Index i = 0; i < queries.count && !p_.log_sums.empty(); ++i)
      p_.log_sums.data()[number_ * p_.length + queries.first + i] = largest[i] + logarithm(sum[i]);
  }

  void backward() const {
    std::fill_n(grad_keys_, panels_ * p_.length * kQueries, 0.0F);
    std::fill_n(grad_values_, panels_ * p_.length * kQueries, 0.0F);
    for (const Range queries : Range{0, p_.length}.blocks(kQueries)) backward(queries);
    for (Index panel = 0; panel < panels_; ++panel) {
      const Range columns = Range{0, size_}.block(panel, kQueries);
      for (Index key = 0; key < p_.length; ++key) {
        store_gradient(key, 1, columns, grad_keys_ + (panel * p_.length + key) * kQueries);
        store_gradient(key, 2, columns, grad_values_ + (panel * p_.length + key) * kQueries);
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
    multiply_block({of_keys, size_, 1}, queries.end(), size_, block_, result_t);
  }

  void compute_scores(Range queries) const {
    multiply_pairs(keys_, qkv(queries.first, 0), 3 * p_.width(), queries, weights_t_);
    const float scale = scale_;
    for (Index key = 0; key < queries.end(); ++key) {
      float* scores = weights_t_ + key * kQueries;
      const auto first_to_see = static_cast<int>(key - queries.first);
      for_each_query([&](Index i) {
        const float score = scores[i] * scale;
        scores[i] = static_cast<int>(i) < first_to_see ? -INFINITY : score;
      });
    }
  }

  /// sums[panel, key, column] += the sum over the queries of factors_t[key, query] · of_queries[query,
  /// column].
  void add_for_keys(const float* factors_t, const float* of_queries, Index stride, Range queries,
                    float* sums) const {
    for (Index panel = 0; panel < panels_; ++panel) {
      const Range columns = Range{0, size_}.block(panel, kQueries);
      if (columns.count < kQueries) std::fill_n(block_, kQueries * kQueries, 0.0F);
      copy_block(of_queries + columns.first, stride, queries.count, columns.count, block_, kQueries);
      multiply_block({factors_t, kQueries, 1}, queries.end(), queries.count, block_,
                     sums + panel * p_.length * kQueries, true);
    }
  }

  __attribute__((flatten)) void backward(Range queries) const {
    const Index keys = queries.end(), width = p_.width();
    const float* grad_y = p_.grad_y.floats().data() + p_.in_y(number_, queries.first);
    float *weights = weights_t_, *grads = grads_t_;
    compute_scores(queries);
    multiply_pairs(values_, grad_y, width, queries, grads);
    std::array<float, kQueries> log_sum{}, mean{};
    std::copy_n(p_.log_sums.data() + number_ * p_.length + queries.first, queries.count, log_sum.begin());
    const float* kept = draw_dropout(dropout_, dropout_head_, queries, kept_t_);
    for (Index at = 0; at < keys * kQueries; at += kQueries) {
      if (kept != nullptr) for_each_query([&](Index i) { grads[at + i] *= kept[at + i]; });
      for_each_query([&](Index i) {
        weights[at + i] = exponential(weights[at + i] - log_sum[i]);
        mean[i] += weights[at + i] * grads[at + i];
      });
    }
    const float scale = scale_;
    for (Index at = 0; at < keys * kQueries; at += kQueries) {
      for_each_query([&](Index i) { grads[at + i] = scale * weights[at + i] * (grads[at + i] - mean[i]); });
      if (kept != nullptr) for_each_query([&](Index i) { weights[at + i] *= kept[at + i]; });
    }
    add_for_keys(weights, grad_y, width, queries, grad_values_);
    add_for_keys(grads, qkv(queries.first, 0), 3 * width, queries, grad_keys_);
    multiply_block({keys_, 1, size_}, size_, keys, grads, block_);
    for (Index i = 0; i < queries.count; ++i)
      store_gradient(queries.first + i, 0, {0, size_}, block_ + i, kQueries);
  }

  void store_gradient(Index position, int part, Range columns, const float* from, Index stride = 1) const {
    float* to = p_.grad_qkv.floats().data() + p_.in_qkv(number_, position, part) + columns.first;
    for (Index c = 0; c < columns.count; ++c) to[c] = from[c * stride] + (p_.accumulate ? to[c] : 0);
  }

  const Attention& p_;
  Index number_, size_, panels_;
  float scale_;
  AttentionDropout dropout_;
  Index dropout_head_;
  float *keys_ = nullptr, *values_ = nullptr;  ///< [length, head_size]
  float *grad_keys_ = nullptr,
        *grad_values_ = nullptr;  ///< [panels, length, kQueries]: their columns, in panels.
  float *weights_t_ = nullptr, *grads_t_ = nullptr, *kept_t_ = nullptr;  ///< [keys, kQueries]
  float* block_ = nullptr;  ///< An operand or a result that has the block's queries along one side.
};

/// Without instructions for bfloat16, a head is copied to float32, as a problem of its own.
void attend_widened(const Attention& p, Index number) {
  thread_local std::vector<Lanes> scratch;
  const Index size = p.head_size, values = p.length * size;
  float *qkv = nullptr, *y = nullptr, *grad_qkv = nullptr;  // The backward pass has grad_y in `y`.
  carve(scratch, {{&qkv, 3 * values}, {&y, values}, {&grad_qkv, 3 * values}});
  const bool is_backward = !p.grad_qkv.empty();
  Attention one{.batch = 1, .length = p.length, .heads = 1, .head_size = size, .accumulate = p.accumulate};
  one.qkv = Floats(qkv, 3 * values);
  one.grad_y = one.y = Floats(y, values);
  if (!p.log_sums.empty()) one.log_sums = p.log_sums.subspan({number * p.length, p.length});
  if (is_backward) one.grad_qkv = Floats(grad_qkv, 3 * values);

  // Row r is part r % 3 of position r / 3.
  const auto in_qkv = [&](auto span, Index row) {
    return span.template as<BFloat16>().data() + p.in_qkv(number, row / 3, row % 3);
  };
  const auto in_y = [&](auto span, Index row) {
    return span.template as<BFloat16>().data() + p.in_y(number, row);
  };
  for (Index row = 0; row < 3 * p.length; ++row) {
    std::copy_n(in_qkv(p.qkv, row), size, qkv + row * size);
    if (is_backward && p.accumulate) std::copy_n(in_qkv(p.grad_qkv, row), size, grad_qkv + row * size);
    if (is_backward && row < p.length) std::copy_n(in_y(p.grad_y, row), size, y + row * size);
  }
  Head(one, 0, AttentionDropout(p), number).run();
  for (Index row = 0; row < (is_backward ? 3 : 1) * p.length; ++row)
    std::copy_n((is_backward ? grad_qkv : y) + row * size, size,
                is_backward ? in_qkv(p.grad_qkv, row) : in_y(p.y, row));
}

}  // namespace

bool try_tuned_attention(const Attention& p) {
  if (!p.is_usual()) return false;
  if (p.dtype == DType::bfloat16 && try_pair_attention(p)) return true;
  launch("attention", p.batch * p.heads, [&](Index number) {
    p.dtype == DType::bfloat16 ? attend_widened(p, number)
                               : Head(p, number, AttentionDropout(p), number).run();
  });
  return true;
}

}  // namespace codistill::detail
