#include "codistill/compute/token_kernels.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/sites.hpp"
#include "codistill/compute/detail/softmax.hpp"

namespace codistill {
namespace {

/// An imported model may compute its tokens, so the checks of the data cannot cover them all.
KOKKOS_FORCEINLINE_FUNCTION bool is_row(std::int32_t token, Index rows) { return token >= 0 && token < rows; }

template <class T>
void look_up_rows(Tokens tokens, DeviceSpan<const T> table, Index width, float* to) {
  const std::int32_t* token = tokens.data();
  const T* from = table.data();
  const Index rows = table.size() / width;
  detail::for_each(
      "look up embeddings", tokens.size(), width, KOKKOS_LAMBDA(Index i, Index c) {
        const bool exists = is_row(token[i], rows);
        const float value = from[(exists ? token[i] : 0) * width + c];
        to[i * width + c] = exists ? value : NAN;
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

// A column belongs to one thread, so no addition is atomic, and their order is fixed.
void add_embedding_gradients(Tokens tokens, ConstFloats grad_y, Index width, Floats grad_table) {
  const std::int32_t* token = tokens.data();
  const float* from = grad_y.data();
  float* to = grad_table.data();
  const Index count = tokens.size(), rows = grad_table.size() / width;
  detail::for_each_site(
      "add embedding gradients", {0, 1}, {}, width, KOKKOS_LAMBDA(const detail::Site& site) {
        for (Index i = 0; i < count; ++i) {
          if (!is_row(token[i], rows)) continue;
          float* row = to + token[i] * width + site.first_channel;
          site.for_each([&](Index c) { row[c] += from[i * width + site.first_channel + c]; });
        }
      });
}

void add_to_each_row(ConstFloats x, ConstFloats row, Floats y) {
  const float *from = x.data(), *added = row.data();
  float* to = y.data();
  const Index width = row.size();
  detail::for_each(
      "add to each row", x.size() / width, width,
      KOKKOS_LAMBDA(Index r, Index c) { to[r * width + c] = from[r * width + c] + added[c]; });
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
