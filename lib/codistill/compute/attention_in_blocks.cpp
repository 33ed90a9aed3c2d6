#include <array>

#include "codistill/compute/attention.hpp"
#include "codistill/compute/detail/attention_dropout.hpp"
#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/detail/reductions.hpp"
#include "codistill/compute/strided_gemm.hpp"

// A batched product needs one stride from each matrix to the next, so each head is first copied to a matrix
// [length, head_size] of its own. Under a causal mask, a block of queries meets only the keys up to its end.
namespace codistill::detail {
namespace {

constexpr Index kQueriesInBlock = 256;

/// The heads of q, k, v or y, as they lie in the rows of a tensor [tokens, stride].
struct HeadColumns {
  Index stride, first;
  Index group;  ///< So many of q's heads share each.
};

/// to[head, position, d]. Beyond a document's end it is 0, and so adds to no gradient.
template <class T>
void split_heads(const Attention& p, const T* from, HeadColumns columns, T* to) {
  for_each_run(
      "split heads", p.batch * p.heads * p.length, p.head_size, KOKKOS_LAMBDA(const Run& run) {
        const Index head = run.row / p.length, position = run.row - head * p.length, sample = head / p.heads;
        const Range tokens = p.tokens_of(sample);
        const bool exists = position < tokens.count;
        const T* row = from + (tokens.first + (exists ? position : 0)) * columns.stride + columns.first +
                       (head - sample * p.heads) / columns.group * p.head_size;
        run.for_each([&](Index, T& result, float value) { result = exactly<T>(exists ? value : 0); },
                     written(to), per_column(row));
      });
}

/// The reverse, which sums each group.
template <class From, class T>
void join_heads(const Attention& p, const From* from, HeadColumns columns, T* to, bool accumulate) {
  const Index joined = p.heads / columns.group, matrix = p.length * p.head_size;
  for_each(
      "join heads", p.batch * joined * p.length, p.head_size, KOKKOS_LAMBDA(Index row, Index d) {
        const Index head = row / p.length, position = row - head * p.length, sample = head / joined;
        const Range tokens = p.tokens_of(sample);
        if (position >= tokens.count) return;
        T& result = to[(tokens.first + position) * columns.stride + columns.first +
                       (head - sample * joined) * p.head_size + d];
        float sum = accumulate ? static_cast<float>(result) : 0;
        for (Index i = 0; i < columns.group; ++i)
          sum += from[(head * columns.group + i) * matrix + position * p.head_size + d];
        result = sum;
      });
}

/// Of one sample, in elements.
struct BlockSizes {
  explicit BlockSizes(const Attention& p)
      : stride(divide_up(p.length, kPack) * kPack),
        heads(p.heads * p.length * p.head_size),
        scores(p.heads * std::min(kQueriesInBlock, p.length) * stride) {}

  Index stride;  ///< Between the scores of two queries.
  Index heads, scores;
};

Index workspace_for(const Attention& p, Index samples, bool is_backward) {
  const BlockSizes sizes(p);
  const auto floats = [&](Index size, DType dtype) { return Workspace::floats_for(samples * size, dtype); };
  const Index of_scores = floats(sizes.scores, DType::float32) + floats(sizes.scores, p.dtype);
  if (!is_backward) return 4 * floats(sizes.heads, p.dtype) + of_scores;
  return 5 * floats(sizes.heads, p.dtype) + 3 * floats(sizes.heads, DType::float32) + 2 * of_scores;
}

/// The queries of a block, as the kernels between the products see them. Scores are [heads, queries, stride].
struct ScoreRows {
  KOKKOS_FORCEINLINE_FUNCTION Index head_of(const Row& row) const { return row.index() / queries.count; }
  KOKKOS_FORCEINLINE_FUNCTION Index query_of(const Row& row) const {
    return queries.first + row.index() % queries.count;
  }
  /// A short document lacks the last queries.
  KOKKOS_FORCEINLINE_FUNCTION bool exists(const Row& row) const {
    return query_of(row) < p.tokens_of(head_of(row) / p.heads).count;
  }

  Attention p;
  Range queries;
  Index count, stride;
  AttentionDropout dropout{p};
};

template <class T>
void weights_of_scores(const ScoreRows& rows, const float* scores, T* weights, float* log_sums) {
  for_each_row(
      "attention weights", rows.count, rows.p.keys_for(rows.queries), KOKKOS_LAMBDA(const Row& row) {
        const Index head = rows.head_of(row), query = rows.query_of(row), at = row.index() * rows.stride;
        const Range seen = rows.p.keys_seen(head, query);
        const Row::LogSum normalizer =
            row.first(seen.count).log_sum_exp(scores + at + seen.first, rows.p.scale);
        const float log_sum = normalizer.largest + normalizer.of_rest;
        rows.dropout.with_factors(head, query, [&](const auto& kept) {
          row.for_each(
              [&](Index key, T& result, float score) {
                const float weight = exponential(score * rows.p.scale - log_sum) * kept(key);
                result = seen.contains(key) ? weight : 0;
              },
              written(weights + at), scores + at);
        });
        if (log_sums != nullptr && rows.exists(row))
          row.once([&] { log_sums[rows.p.in_log_sums(head, query)] = log_sum; });
      });
}

template <class T>
struct ScoreGradients {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Row& row) const {
    const Index head = rows.head_of(row), query = rows.query_of(row), at = row.index() * rows.stride;
    const Range seen = rows.exists(row) ? rows.p.keys_seen(head, query) : Range{};
    const Index own = head * rows.p.length + query, head_size = rows.p.head_size;
    const auto mean = static_cast<float>(row.first(head_size).sum(
        [](Index, float a, float b) { return a * b; }, y + own * head_size, grad_y + own * head_size));
    const float log_sum = seen.count > 0 ? log_sums[rows.p.in_log_sums(head, query)] : 0;
    rows.dropout.with_factors(head, query, [&](const auto& kept) {
      row.for_each(
          [&](Index key, T& kept_weight, T& grad_score, float score, float grad_weight) {
            const float weight = exponential(score * rows.p.scale - log_sum), factor = kept(key);
            const float gradient = rows.p.scale * weight * (factor * grad_weight - mean);
            kept_weight = seen.contains(key) ? weight * factor : 0;
            grad_score = seen.contains(key) ? gradient : 0;
          },
          written(weights + at), written(grad_scores + at), scores + at, grad_weights + at);
    });
  }

  ScoreRows rows;
  const T *y, *grad_y;
  const float *log_sums, *scores, *grad_weights;
  T *weights, *grad_scores;
};

/// One pass over some samples.
template <class T>
class BlockPass {
 public:
  explicit BlockPass(const Attention& p)
      : p_(p),
        sizes_(p),
        workspace_(p.workspace),
        q_(split(p.qkv, in_qkv(0))),
        k_(split(p.qkv, in_qkv(1))),
        v_(split(p.qkv, in_qkv(2))) {}

  void forward() {
    T *y = take<T>(sizes_.heads), *weights = take<T>(sizes_.scores);
    auto* scores = take<float>(sizes_.scores);
    for (const Range queries : Range{0, p_.length}.blocks(kQueriesInBlock)) {
      with_keys(queries, q_, k_, scores);
      weights_of_scores(rows_of(queries), scores, weights,
                        p_.log_sums.empty() ? nullptr : p_.log_sums.data());
      sum_over_keys(queries, weights, v_, y);
    }
    join_heads(p_, y, in_y(), p_.y.data().template as<T>(), false);
  }

  void backward() {
    const T *y = split(p_.y, in_y()), *grad_y = split(p_.grad_y, in_y());
    T *weights = take<T>(sizes_.scores), *grad_scores = take<T>(sizes_.scores);
    auto *scores = take<float>(sizes_.scores), *grad_weights = take<float>(sizes_.scores);
    const std::array grads{take<float>(sizes_.heads), take<float>(sizes_.heads), take<float>(sizes_.heads)};
    // The last block sees all keys, so it comes first, and the others add to its sums.
    for (Index block = divide_up(p_.length, kQueriesInBlock) - 1; block >= 0; --block) {
      const Range queries = Range{0, p_.length}.block(block, kQueriesInBlock);
      with_keys(queries, q_, k_, scores);
      with_keys(queries, grad_y, v_, grad_weights);
      const ScoreRows rows = rows_of(queries);
      for_each_row(
          "attention score gradients", rows.count, p_.keys_for(queries),
          ScoreGradients<T>{rows, y, grad_y, p_.log_sums.data(), scores, grad_weights, weights, grad_scores});
      sum_over_keys(queries, grad_scores, k_, grads[0]);
      sum_over_queries(queries, grad_scores, q_, grads[1]);
      sum_over_queries(queries, weights, grad_y, grads[2]);
    }
    for (int part = 0; part < 3; ++part)
      join_heads(p_, grads.at(part), in_qkv(part), p_.grad_qkv.data().template as<T>(), p_.accumulate);
  }

 private:
  HeadColumns in_qkv(int part) const { return {p_.qkv_width(), p_.start_of(part), p_.group_of(part)}; }
  HeadColumns in_y() const { return {p_.width(), 0, 1}; }

  template <class U>
  U* take(Index of_sample) {
    return workspace_.take(p_.batch * of_sample, kDTypeOf<U>).data().template as<U>();
  }

  const T* split(ConstTypedSpan tensor, HeadColumns columns) {
    T* heads = take<T>(sizes_.heads);
    split_heads(p_, tensor.data().as<T>(), columns, heads);
    return heads;
  }

  ScoreRows rows_of(Range queries) const { return {p_, queries, matrices() * queries.count, sizes_.stride}; }

  Index matrices() const { return p_.batch * p_.heads; }
  Index of_head() const { return p_.length * p_.head_size; }

  /// scores[query, key] = of_queries[query] · of_keys[key]
  void with_keys(Range queries, const T* of_queries, const T* of_keys, float* scores) const {
    const Index d = p_.head_size;
    strided_gemm({queries.count,
                  p_.keys_for(queries),
                  d,
                  {of_queries + queries.first * d, d, of_head()},
                  {of_keys, d, of_head(), true},
                  {scores, sizes_.stride, queries.count * sizes_.stride},
                  false,
                  matrices()});
  }

  /// result[query] = the sum of factors[query, key] · of_keys[key]
  void sum_over_keys(Range queries, const T* factors, const T* of_keys, TypedPointer result) const {
    const Index d = p_.head_size;
    strided_gemm({queries.count,
                  d,
                  p_.keys_for(queries),
                  {factors, sizes_.stride, queries.count * sizes_.stride},
                  {of_keys, d, of_head()},
                  {result + queries.first * d, d, of_head()},
                  false,
                  matrices()});
  }

  /// result[key] += the sum of factors[query, key] · of_queries[query]
  void sum_over_queries(Range queries, const T* factors, const T* of_queries, float* result) const {
    const Index d = p_.head_size;
    strided_gemm({p_.keys_for(queries),
                  d,
                  queries.count,
                  {factors, sizes_.stride, queries.count * sizes_.stride, true},
                  {of_queries + queries.first * d, d, of_head()},
                  {result, d, of_head()},
                  queries.end() < p_.length,
                  matrices()});
  }

  const Attention& p_;
  BlockSizes sizes_;
  Workspace workspace_;
  const T *q_, *k_, *v_;
};

template <class T>
void run_pass(const Attention& p) {
  BlockPass<T> pass(p);
  p.grad_qkv.empty() ? pass.forward() : pass.backward();
}

Index samples_in_turn(const Attention& p, bool is_backward) {
  return samples_at_once(p.batch, workspace_for(p, 1, is_backward));
}

}  // namespace

Index attention_in_blocks_workspace(const Attention& p, bool with_backward) {
  const auto of_pass = [&](bool is_backward) {
    return workspace_for(p, samples_in_turn(p, is_backward), is_backward);
  };
  return std::max(of_pass(false), of_pass(with_backward));
}

void attend_in_blocks(const Attention& p) {
  use_form(Form::attention_in_blocks, p.dtype);
  for (const Range samples : Range{0, p.batch}.blocks(samples_in_turn(p, !p.grad_qkv.empty())))
    (p.dtype == DType::bfloat16 ? run_pass<BFloat16> : run_pass<float>)(p.of_samples(samples));
}

}  // namespace codistill::detail
