#include "codistill/compute/attention.hpp"
#include "codistill/compute/cast.hpp"
#include "codistill/compute/detail/attention_dropout.hpp"
#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/detail/reductions.hpp"

namespace codistill {
namespace {

constexpr Index kQueriesAtOnce = 32;

Index block_size(const Attention& p) {
  return p.batch * p.heads * std::min(kQueriesAtOnce, p.length) * p.length;
}

template <class T>
KOKKOS_FORCEINLINE_FUNCTION float dot(const T* a, const T* b, Index count) {
  float sum = 0;
  for (Index i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

/// Some queries of every head. Their weights are a matrix [batch · heads · queries, length] in the workspace.
template <class T>
struct QueryBlock {
  KOKKOS_FORCEINLINE_FUNCTION Index head_of(Index row) const { return row / queries.count; }
  KOKKOS_FORCEINLINE_FUNCTION Index query_of(Index row) const { return queries.first + row % queries.count; }
  /// A short document lacks the last queries.
  KOKKOS_FORCEINLINE_FUNCTION bool has(Index row) const {
    return query_of(row) < p.tokens_of(head_of(row) / p.heads).count;
  }

  /// The sum over the keys that this row's query sees of factors[row, key] · (that part of qkv)[key, d].
  KOKKOS_FORCEINLINE_FUNCTION float sum_over_keys(const float* factors, Index row, int part, Index d) const {
    float sum = 0;
    const Range keys = p.keys_seen(head_of(row), query_of(row));
    for (Index key = keys.first; key < keys.end(); ++key)
      sum += factors[row * p.length + key] * qkv[p.in_qkv(head_of(row), key, part) + d];
    return sum;
  }

  KOKKOS_FORCEINLINE_FUNCTION float score(Index row, Index key) const {
    return p.scale * dot(qkv + p.in_qkv(head_of(row), query_of(row), 0), qkv + p.in_qkv(head_of(row), key, 1),
                         p.head_size);
  }

  Attention p;
  Range queries;
  const T* qkv = p.qkv.data().template as<T>();
  Index rows = p.batch * p.heads * queries.count;
  detail::AttentionDropout dropout{p};
};

template <class T>
void attend_forward(const QueryBlock<T>& block) {
  const Attention& p = block.p;
  float* weights = p.workspace.data();
  T* y = p.y.data().as<T>();
  float* log_sums = p.log_sums.empty() ? nullptr : p.log_sums.data();
  detail::for_each_row(
      "attention weights", block.rows, p.keys_for(block.queries), KOKKOS_LAMBDA(const detail::Row& all) {
        const Index row = all.index(), head = block.head_of(row), query = block.query_of(row);
        if (!block.has(row)) return;
        const Range seen = block.p.keys_seen(head, query);
        const detail::Row keys = all.first(seen.count);
        float* own = weights + row * block.p.length + seen.first;
        keys.for_each([&](Index key) { own[key] = block.score(row, seen.first + key); });
        const float largest = keys.max([&](Index key) { return own[key]; });
        const double sum = keys.sum([&](Index key) { return detail::exponential(own[key] - largest); });
        const float log_sum = largest + detail::logarithm(static_cast<float>(sum));
        keys.for_each([&](Index key) {
          own[key] =
              detail::exponential(own[key] - log_sum) * block.dropout.factor(head, query, seen.first + key);
        });
        if (log_sums != nullptr) keys.once([&] { log_sums[block.p.in_log_sums(head, query)] = log_sum; });
      });
  detail::for_each(
      "attention outputs", block.rows, p.head_size, KOKKOS_LAMBDA(Index row, Index d) {
        if (!block.has(row)) return;
        y[block.p.in_y(block.head_of(row), block.query_of(row)) + d] =
            block.sum_over_keys(weights, row, 2, d);
      });
}

template <class T>
void attend_backward(const QueryBlock<T>& block, float* grad_qkv) {
  const Attention& p = block.p;
  float *weights = p.workspace.data(), *grad_scores = weights + block_size(p);
  const T *y = p.y.data().as<T>(), *grad_y = p.grad_y.data().as<T>();
  const float* log_sums = p.log_sums.data();
  detail::for_each_row(
      "attention score gradients", block.rows, p.keys_for(block.queries),
      KOKKOS_LAMBDA(const detail::Row& all) {
        const Attention& a = block.p;
        const Index row = all.index(), head = block.head_of(row), query = block.query_of(row);
        if (!block.has(row)) return;
        const T* own_grad = grad_y + a.in_y(head, query);
        const float mean = dot(own_grad, y + a.in_y(head, query), a.head_size);
        const Range seen = a.keys_seen(head, query);
        all.first(seen.count).for_each([&](Index i) {
          const Index key = seen.first + i;
          const float weight =
              detail::exponential(block.score(row, key) - log_sums[a.in_log_sums(head, query)]);
          const float kept = block.dropout.factor(head, query, key);
          const float grad_weight = kept * dot(own_grad, block.qkv + a.in_qkv(head, key, 2), a.head_size);
          weights[row * a.length + key] = weight * kept;
          grad_scores[row * a.length + key] = a.scale * weight * (grad_weight - mean);
        });
      });
  detail::for_each(
      "attention query gradients", block.rows, p.head_size, KOKKOS_LAMBDA(Index row, Index d) {
        if (!block.has(row)) return;
        grad_qkv[block.p.in_qkv(block.head_of(row), block.query_of(row), 0) + d] +=
            block.sum_over_keys(grad_scores, row, 1, d);
      });
  const Index keys = p.keys_for(block.queries);
  detail::for_each(
      "attention key and value gradients", p.batch * p.kv_heads * keys, p.head_size,
      KOKKOS_LAMBDA(Index item, Index d) {
        const Attention& a = block.p;
        const Range group{item / keys * a.group_of(1), a.group_of(1)};
        const Index key = item % keys, tokens = a.tokens_of(group.first / a.heads).count;
        if (key >= tokens) return;
        const Range queries = block.queries.overlap({0, tokens})
                                  .overlap({a.is_causal ? key : 0, a.window > 0 ? a.window : tokens});
        float of_key = 0, of_value = 0;
        for (Index head = group.first; head < group.end(); ++head) {
          for (Index query = queries.first; query < queries.end(); ++query) {
            const Index at = (head * block.queries.count + query - block.queries.first) * a.length + key;
            of_key += grad_scores[at] * block.qkv[a.in_qkv(head, query, 0) + d];
            of_value += weights[at] * grad_y[a.in_y(head, query) + d];
          }
        }
        grad_qkv[a.in_qkv(group.first, key, 1) + d] += of_key;
        grad_qkv[a.in_qkv(group.first, key, 2) + d] += of_value;
      });
}

/// Each block of queries adds to the gradient, so in bfloat16 that is first summed in the workspace.
Index separate_gradient(const Attention& p) {
  return p.dtype == DType::bfloat16 ? p.batch * p.length * p.qkv_width() : 0;
}

template <class T>
void attend_to_each_block(const Attention& p, float* grad_qkv) {
  for (const Range queries : Range{0, p.length}.blocks(kQueriesAtOnce))
    p.grad_qkv.empty() ? attend_forward<T>({p, queries}) : attend_backward<T>({p, queries}, grad_qkv);
}

}  // namespace

Index plain_attention_workspace(const Attention& p, bool with_backward) {
  return with_backward ? 2 * block_size(p) + separate_gradient(p) : block_size(p);
}

void plain_attend(const Attention& p) {
  if (p.dtype == DType::float32) {
    if (!p.accumulate) zero(p.grad_qkv);
    return attend_to_each_block<float>(p, p.grad_qkv.floats().data());
  }
  const Floats sums =
      p.grad_qkv.empty() ? Floats() : p.workspace.subspan({2 * block_size(p), p.grad_qkv.size()});
  zero(sums);
  attend_to_each_block<BFloat16>(p, sums.data());
  if (!sums.empty()) cast(sums, p.grad_qkv, p.accumulate);
}

}  // namespace codistill
