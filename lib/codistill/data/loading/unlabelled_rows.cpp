#include "codistill/data/loading/unlabelled_rows.hpp"

namespace codistill {
namespace {

/// One row for each step. The order is that of a streamed set, so that it stays the same when the set no
/// longer fits into memory.
Sampler sampler_of(const LoadedSet& set, const Sampler& labelled, Index input_size) {
  constexpr Index kWindowValues = 1 << 24;
  const Index window = divide_up(kWindowValues, input_size);
  // A text's last sample may be short.
  const Index rows = set.text.format ? (set.text.tokens - 1) / set.text.format.context : set.rows;
  // Another seed, or a set of as many rows would have the labelled rows' order.
  const auto seed = labelled.seed() ? std::optional(~*labelled.seed()) : std::nullopt;
  return {{set.rows, {0, rows}}, 1, seed, {divide_up(window, 256), window}};
}

}  // namespace

UnlabelledRows::UnlabelledRows(const LoadedSet& set, const Sampler& labelled, Index input_size,
                               Index max_rows, Augmentation augmentation)
    : labelled_(labelled),
      input_size_(input_size),
      loader_(set, sampler_of(set, labelled, input_size), max_rows, {}, std::move(augmentation)),
      inputs_("labelled and unlabelled inputs", 2 * max_rows * input_size,
              set.text.format ? DType::int32 : DType::float32) {}

Batch UnlabelledRows::interleave(Batch batch, Index step, Index first) {
  const Index steps = labelled_.steps_per_epoch();
  const Index used = step / steps * labelled_.rows() + step % steps * labelled_.batch_size();
  spread_rows(batch.inputs.front(), input_size_, inputs_);
  for (Index row = 0; row < batch.rows;) {
    const Batch more = loader_.consecutive({used + first + row, batch.rows - row}, step,
                                           labelled_.batch_size() + first + row);
    spread_rows(more.inputs.front(), input_size_,
                inputs_.subspan({(2 * row + 1) * input_size_, (2 * more.rows - 1) * input_size_}));
    row += more.rows;
  }
  batch.rows *= 2;
  batch.inputs.front() = inputs_.first(batch.rows * input_size_);
  batch.has_unlabelled = true;
  return batch;
}

}  // namespace codistill
