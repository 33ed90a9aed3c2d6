#include <array>
#include <vector>

#include "codistill/compute/attention.hpp"
#include "codistill/compute/backends/tiles.hpp"
#include "codistill/compute/detail/attention_dropout.hpp"
#include "codistill/compute/detail/launch.hpp"
#include "codistill/compute/detail/math.hpp"

// Attention on a CPU, one head at a time. The queries of a block are the lanes of two vectors, so the softmax
// needs no reduction across lanes, and all seven matrix multiplications are one small kernel.
namespace codistill::detail {
namespace {

constexpr Index kBlock = 2 * kLanes;

/// A matrix whose element [r, k] is at r · row_stride + k · k_stride.
struct Strided {
  const float* values;
  Index row_stride, k_stride;
};

template <Index Rows>
void multiply_rows(Strided a, Index depth, const float* b, float* c, bool accumulate) {
  std::array<Lanes, 2 * Rows> sums{};
  for (Index k = 0; k < depth; ++k) {
    const Lanes left = load_lanes(b + k * kBlock), right = load_lanes(b + k * kBlock + kLanes);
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

/// c[rows, kBlock] = (or +=) a[rows, depth] · b[depth, kBlock].
void multiply_block(Strided a, Index rows, Index depth, const float* b, float* c, bool accumulate = false) {
  while (rows > 0) {
    // Fewer than four rows cannot hide the latency of an addition, so eight are cut in halves.
    const Index count = rows >= 6 && rows != 8 ? 6 : rows >= 4 ? 4 : 1;
    (count == 6   ? multiply_rows<6>
     : count == 4 ? multiply_rows<4>
                  : multiply_rows<1>)(a, depth, b, c, accumulate);
    a.values += count * a.row_stride;
    c += count * kBlock;
    rows -= count;
  }
}

template <class Body>
KOKKOS_FORCEINLINE_FUNCTION void for_each_lane(const Body& body) {
#pragma omp simd
  for (Index i = 0; i < kBlock; ++i) body(i);
}

/// One head of one sample. Matrices named `_t` are transposed: they have a column for each query of the
/// block.
class Head {
 public:
  Head(const Attention& p, Index number)
      : p_(p),
        number_(number),
        size_(p.head_size),
        panels_(divide_up(size_, kBlock)),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        dropout_(p) {
    // Rows of qkv lie a multiple of the cache's stride apart, so keys and values are copied side by side.
    thread_local std::vector<Lanes> scratch;
    const Index rows = divide_up(p.length, 4) * 4, of_keys = rows * panels_ * kBlock;
    const std::array parts{std::pair{&keys_, of_keys},
                           std::pair{&values_, of_keys},
                           std::pair{&grad_keys_, of_keys},
                           std::pair{&grad_values_, of_keys},
                           std::pair{&weights_t_, rows * kBlock},
                           std::pair{&grads_t_, rows * kBlock},
                           std::pair{&kept_t_, rows * kBlock},
                           std::pair{&block_, panels_ * kBlock * kBlock}};
    Index floats = 0;
    for (const auto& [start, count] : parts) floats += count;
    scratch.resize(std::max<std::size_t>(scratch.size(), floats / kLanes));
    for (auto* next = reinterpret_cast<float*>(scratch.data()); const auto& [start, count] : parts)
      *start = std::exchange(next, next + count);
    copy_block(qkv(0, 1), 3 * p.width(), p.length, size_, keys_, size_);
    copy_block(qkv(0, 2), 3 * p.width(), p.length, size_, values_, size_);
  }

  __attribute__((flatten)) void forward(Range queries) const {
    const Index keys = queries.end();
    compute_scores(queries);
    float* weights = weights_t_;
    std::array<float, kBlock> largest{}, sum{};
    largest.fill(-INFINITY);
    for (Index at = 0; at < keys * kBlock; at += kBlock)
      for_each_lane(
          [&](Index i) { largest[i] = weights[at + i] > largest[i] ? weights[at + i] : largest[i]; });
    for (Index at = 0; at < keys * kBlock; at += kBlock)
      for_each_lane([&](Index i) { sum[i] += weights[at + i] = exponential(weights[at + i] - largest[i]); });
    if (const float* kept = draw_dropout(queries)) {
      for (Index at = 0; at < keys * kBlock; at += kBlock)
        for_each_lane([&](Index i) { weights[at + i] *= kept[at + i]; });
    }
    float* y_t = block_;
    multiply_block({values_, 1, size_}, size_, keys, weights, y_t);
    for (Index at = 0; at < size_ * kBlock; at += kBlock)
      for_each_lane([&](Index i) { y_t[at + i] /= sum[i]; });
    detail::transpose(y_t, kBlock, size_, queries.count, p_.y.data() + p_.in_y(number_, queries.first),
                      p_.width());
    for (Index i = 0; i < queries.count && !p_.log_sums.empty(); ++i)
      p_.log_sums.data()[number_ * p_.length + queries.first + i] = largest[i] + logarithm(sum[i]);
  }

  void backward() const {
    std::fill_n(grad_keys_, panels_ * p_.length * kBlock, 0.0F);
    std::fill_n(grad_values_, panels_ * p_.length * kBlock, 0.0F);
    for (const Range queries : Range{0, p_.length}.blocks(kBlock)) backward(queries);
    for (Index panel = 0; panel < panels_; ++panel) {
      const Range columns = Range{0, size_}.block(panel, kBlock);
      for (Index key = 0; key < p_.length; ++key) {
        store_gradient(key, 1, columns, grad_keys_ + (panel * p_.length + key) * kBlock);
        store_gradient(key, 2, columns, grad_values_ + (panel * p_.length + key) * kBlock);
      }
    }
  }

 private:
  const float* qkv(Index position, int part) const {
    return p_.qkv.data() + p_.in_qkv(number_, position, part);
  }

  /// result_t[key, query] = of_keys[key] · of_queries[query]. The lanes beyond the last query get 0.
  void multiply_pairs(const float* of_keys, const float* of_queries, Index stride, Range queries,
                      float* result_t) const {
    if (queries.count < kBlock) std::fill_n(block_, size_ * kBlock, 0.0F);
    detail::transpose(of_queries, stride, queries.count, size_, block_, kBlock);
    multiply_block({of_keys, size_, 1}, queries.end(), size_, block_, result_t);
  }

  void compute_scores(Range queries) const {
    multiply_pairs(keys_, qkv(queries.first, 0), 3 * p_.width(), queries, weights_t_);
    const float scale = scale_;
    for (Index key = 0; key < queries.end(); ++key) {
      float* scores = weights_t_ + key * kBlock;
      const auto first_to_see = static_cast<int>(key - queries.first);
      for_each_lane([&](Index i) {
        const float score = scores[i] * scale;
        scores[i] = static_cast<int>(i) < first_to_see ? -INFINITY : score;
      });
    }
  }

  /// The factor of each weight, or null without dropout.
  const float* draw_dropout(Range queries) const {
    if (p_.dropout == 0) return nullptr;
    const AttentionDropout dropout = dropout_;
    for (Index quad = 0, head = number_; 4 * quad < queries.end(); ++quad) {
      float* kept = kept_t_ + 4 * quad * kBlock;
      for_each_lane([&](Index i) {
        const auto drawn = dropout.words(head, queries.first + i, quad);
        kept[i] = dropout.factor(drawn.v[0]);
        kept[kBlock + i] = dropout.factor(drawn.v[1]);
        kept[2 * kBlock + i] = dropout.factor(drawn.v[2]);
        kept[3 * kBlock + i] = dropout.factor(drawn.v[3]);
      });
    }
    return kept_t_;
  }

  /// sums[panel, key, column] += the sum over the queries of factors_t[key, query] · of_queries[query,
  /// column].
  void add_for_keys(const float* factors_t, const float* of_queries, Index stride, Range queries,
                    float* sums) const {
    for (Index panel = 0; panel < panels_; ++panel) {
      const Range columns = Range{0, size_}.block(panel, kBlock);
      if (columns.count < kBlock) std::fill_n(block_, kBlock * kBlock, 0.0F);
      copy_block(of_queries + columns.first, stride, queries.count, columns.count, block_, kBlock);
      multiply_block({factors_t, kBlock, 1}, queries.end(), queries.count, block_,
                     sums + panel * p_.length * kBlock, true);
    }
  }

  __attribute__((flatten)) void backward(Range queries) const {
    const Index keys = queries.end(), width = p_.width();
    const float* grad_y = p_.grad_y.data() + p_.in_y(number_, queries.first);
    float *weights = weights_t_, *grads = grads_t_;
    compute_scores(queries);
    multiply_pairs(values_, grad_y, width, queries, grads);
    std::array<float, kBlock> log_sum{}, mean{};
    std::copy_n(p_.log_sums.data() + number_ * p_.length + queries.first, queries.count, log_sum.begin());
    const float* kept = draw_dropout(queries);
    for (Index at = 0; at < keys * kBlock; at += kBlock) {
      if (kept != nullptr) for_each_lane([&](Index i) { grads[at + i] *= kept[at + i]; });
      for_each_lane([&](Index i) {
        weights[at + i] = exponential(weights[at + i] - log_sum[i]);
        mean[i] += weights[at + i] * grads[at + i];
      });
    }
    const float scale = scale_;
    for (Index at = 0; at < keys * kBlock; at += kBlock) {
      for_each_lane([&](Index i) { grads[at + i] = scale * weights[at + i] * (grads[at + i] - mean[i]); });
      if (kept != nullptr) for_each_lane([&](Index i) { weights[at + i] *= kept[at + i]; });
    }
    add_for_keys(weights, grad_y, width, queries, grad_values_);
    add_for_keys(grads, qkv(queries.first, 0), 3 * width, queries, grad_keys_);
    multiply_block({keys_, 1, size_}, size_, keys, grads, block_);
    for (Index i = 0; i < queries.count; ++i)
      store_gradient(queries.first + i, 0, {0, size_}, block_ + i, kBlock);
  }

  void store_gradient(Index position, int part, Range columns, const float* from, Index stride = 1) const {
    float* to = p_.grad_qkv.data() + p_.in_qkv(number_, position, part) + columns.first;
    for (Index c = 0; c < columns.count; ++c) to[c] = from[c * stride] + (p_.accumulate ? to[c] : 0);
  }

  const Attention& p_;
  Index number_, size_, panels_;
  float scale_;
  AttentionDropout dropout_;
  float *keys_ = nullptr, *values_ = nullptr;  ///< [length, head_size]
  float *grad_keys_ = nullptr,
        *grad_values_ = nullptr;  ///< [panels, length, kBlock]: their columns, in panels.
  float *weights_t_ = nullptr, *grads_t_ = nullptr, *kept_t_ = nullptr;  ///< [keys, kBlock]
  float* block_ = nullptr;  ///< An operand or a result that has the block's queries along one side.
};

}  // namespace

bool try_tuned_attention(const Attention& p) {
  launch("attention", p.batch * p.heads, [&](Index number) {
    const Head head(p, number);
    if (!p.grad_qkv.empty()) return head.backward();
    for (const Range queries : Range{0, p.length}.blocks(kBlock)) head.forward(queries);
  });
  return true;
}

}  // namespace codistill::detail
