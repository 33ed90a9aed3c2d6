#include "codistill/compute/token_kernels.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/sites.hpp"
#include "codistill/compute/detail/softmax.hpp"
#include "codistill/compute/scratch.hpp"

namespace codistill {
namespace {

using detail::Run;

/// An imported model may compute its tokens, so the checks of the data cannot cover them all.
KOKKOS_FORCEINLINE_FUNCTION bool is_row(std::int32_t token, Index rows) { return token >= 0 && token < rows; }

template <class T>
void look_up_rows(Tokens tokens, DeviceSpan<const T> table, Index width, float* to) {
  const std::int32_t* token = tokens.data();
  const T* from = table.data();
  const Index rows = table.size() / width;
  detail::for_each_run(
      "look up embeddings", tokens.size(), width, KOKKOS_LAMBDA(const Run& run) {
        const bool exists = is_row(token[run.row], rows);
        run.for_each([&](Index, float& result, float value) { result = exists ? value : NAN; },
                     detail::written(to), detail::per_column(from + (exists ? token[run.row] : 0) * width));
      });
}

/// A column belongs to one thread.
void add_by_column(Tokens tokens, const float* from, Index width, Floats grad_table, Index padding) {
  const std::int32_t* token = tokens.data();
  float* to = grad_table.data();
  const Index count = tokens.size(), rows = grad_table.size() / width;
  detail::for_each_site(
      "add embedding gradients", {0, 1}, {}, width, KOKKOS_LAMBDA(const detail::Site& site) {
        for (Index i = 0; i < count; ++i) {
          if (!is_row(token[i], rows) || token[i] == padding) continue;
          float* row = to + token[i] * width + site.first_channel;
          site.for_each([&](Index c) { row[c] += from[i * width + site.first_channel + c]; });
        }
      });
}

/// Sorts the positions by their tokens, by counting. Each element of the table then belongs to one thread.
void add_by_token(Tokens tokens, const float* from, Index width, Floats grad_table, Index padding) {
  const std::int32_t* token = tokens.data();
  float* to = grad_table.data();
  const Index count = tokens.size(), rows = grad_table.size() / width;
  std::int32_t* sorted = detail::scratch<std::int32_t>(2 * count);
  std::int32_t* repeats = sorted + count;  // At the first of equal tokens, their number. Elsewhere 0.
  constexpr Index kColumnsOfAThread = 8;   // In packs.
  detail::for_each_row(
      "sort tokens", count, count / kColumnsOfAThread, KOKKOS_LAMBDA(const detail::Row& part) {
        const detail::Row all = part.first(count);
        const Index i = all.index();
        const std::int32_t own = token[i];
        const auto number_of = [&](const auto& holds) {
          return static_cast<std::int32_t>(
              all.sum([&](Index j, std::int32_t other) { return holds(j, other) ? 1.0F : 0.0F; }, token));
        };
        const std::int32_t lower = number_of([&](Index, std::int32_t other) { return other < own; });
        const std::int32_t before =
            number_of([&](Index j, std::int32_t other) { return other == own && j < i; });
        const std::int32_t equal = number_of([&](Index, std::int32_t other) { return other == own; });
        all.once([&] {
          sorted[lower + before] = static_cast<std::int32_t>(i);
          repeats[lower + before] = before == 0 && is_row(own, rows) && own != padding ? equal : 0;
        });
      });
  detail::for_each(
      "add embedding gradients", count, width, KOKKOS_LAMBDA(Index first, Index c) {
        const Index end = first + repeats[first];
        if (end == first) return;
        float& element = to[token[sorted[first]] * width + c];
        float sum = element;
        for (Index i = first; i < end; ++i) sum += from[sorted[i] * width + c];
        element = sum;
      });
}

}  // namespace

void split_texts(Tokens texts, DeviceSpan<const Index> rows, Index length, DeviceSpan<std::int32_t> inputs,
                 DeviceSpan<std::int32_t> targets) {
  const std::int32_t* text = texts.data();
  const Index* row = rows.data();
  std::int32_t* input = inputs.data();
  std::int32_t* target = targets.data();
  detail::for_each(
      "split texts", rows.size(), length, KOKKOS_LAMBDA(Index r, Index i) {
        const std::int32_t* token = text + row[r] * (length + 1) + i;
        input[r * length + i] = token[0] < 0 ? 0 : token[0];
        target[r * length + i] = token[1];
      });
}

void look_up_embeddings(Tokens tokens, ConstTypedSpan table, Index width, Floats y) {
  table.visit([&](auto typed) { look_up_rows(tokens, typed, width, y.data()); });
}

// No addition is atomic, so their order is fixed.
void add_embedding_gradients(Tokens tokens, ConstFloats grad_y, Index width, Floats grad_table,
                             Index padding) {
  if (detail::kDeviceIsHost) return add_by_column(tokens, grad_y.data(), width, grad_table, padding);
  constexpr Index kSortedAtOnce = 4096;  // The sort takes the square of this.
  for (const Range block : Range{0, tokens.size()}.blocks(kSortedAtOnce))
    add_by_token(tokens.subspan(block), grad_y.data() + block.first * width, width, grad_table, padding);
}

void add_position_embeddings(const Documents& documents, ConstFloats x, ConstFloats table, Index width,
                             Floats y) {
  const float *from = x.data(), *rows = table.data();
  float* to = y.data();
  const Index length = table.size() / width;
  detail::for_each_run(
      "add position embeddings", x.size() / width, width, KOKKOS_LAMBDA(const Run& run) {
        run.for_each([](Index, float& sum, float a, float b) { sum = a + b; }, detail::written(to), from,
                     detail::per_column(rows + documents.position_of(run.row, length) * width));
      });
}

void add_position_gradients(const Documents& documents, ConstFloats grad_y, Index width, Floats grad_table) {
  const float* from = grad_y.data();
  float* to = grad_table.data();
  detail::for_each_run(
      "add position gradients", grad_table.size() / width, width, KOKKOS_LAMBDA(const Run& run) {
        for (Index document = 0; document < documents.count; ++document) {
          const Range tokens = documents.tokens_of(document);
          if (run.row >= tokens.count) continue;
          run.for_each([](Index, float& sum, float grad) { sum += grad; }, to, from + tokens.first * width);
        }
      });
}

void target_log_probabilities(ConstFloats logits, DeviceSpan<const std::int32_t> targets, Index width,
                              Floats log_p) {
  const float* z = logits.data();
  const std::int32_t* target = targets.data();
  float* to = log_p.data();
  detail::for_each_row(
      "target log-probabilities", targets.size(), width, KOKKOS_LAMBDA(const detail::Row& row) {
        const Index i = row.index();
        const detail::Softmax p(row, z + i * width, 1);
        row.once([&] { to[i] = target[i] < 0 ? 0 : p.log_probability(target[i]); });
      });
}

void sum_negated(ConstFloats log_p, DeviceSpan<double> total) {
  const float* value = log_p.data();
  detail::sum_into(
      "sum negated", log_p.size(), total.data(), KOKKOS_LAMBDA(Index i) { return -value[i]; });
}

}  // namespace codistill
