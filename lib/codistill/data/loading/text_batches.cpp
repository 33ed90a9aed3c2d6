#include "codistill/data/loading/text_batches.hpp"

#include <numeric>

#include "codistill/compute/token_kernels.hpp"
#include "codistill/core/random.hpp"
#include "codistill/data/row_reader.hpp"

namespace codistill {
namespace {

HostRows allocated(HostRows rows) {
  rows.allocate();
  return rows;
}

/// It visits every offset before it repeats one, and takes wide steps.
Index offset_of_epoch(Index epoch, Index context, std::uint64_t seed) {
  Index stride = context * 618 / 1000;
  while (std::gcd(stride, context) != 1) ++stride;
  return (random_words(seed, Draw::shuffle, 2, 0, 0).v[0] + epoch % context * stride) % context;
}

}  // namespace

TextBatches::TextBatches(const LoadedSet& set, const Sampler& sampler, Index max_rows)
    : set_(set),
      sampler_(sampler),
      context_(set.text.format.context),
      part_(set.targets_in(sampler.span())),
      two_rows_(set.streamed ? allocated(set.streamed->buffer_for(2)) : HostRows()),
      texts_(std::make_shared<std::vector<std::int32_t>>(max_rows * (context_ + 1))),
      store_(texts_, texts_->data(), max_rows, context_ + 1,
             Device::gpu() ? DataDevice::host : DataDevice::device),
      in_order_(all_rows(max_rows)),
      inputs_("batch inputs", max_rows * context_),
      targets_("batch targets", max_rows * context_) {}

void TextBatches::seek(Index step) {
  if (const auto seed = sampler_.seed())
    offset_ = offset_of_epoch(step / sampler_.steps_per_epoch(), context_, *seed);
}

Range TextBatches::inputs_of(Index sample) const {
  const Index first = sample * context_ + offset_;
  return Range{sampler_.seed() ? std::min(first, part_.end() - context_) : first, context_}.overlap(part_);
}

Index TextBatches::count_targets(Rows samples) const {
  Index count = 0;
  for (const Index sample : std::span(samples.on_host, samples.size())) count += inputs_of(sample).count;
  return count;
}

void TextBatches::read_text(Range tokens, std::int32_t* to) {
  const TokenFormat& format = set_.text.format;
  const Index first_row = tokens.first / context_, last_row = (tokens.end() - 2) / context_;
  if (set_.streamed) set_.streamed->read(Range{first_row, last_row + 1 - first_row}, two_rows_, 0);
  const std::uint8_t* rows = std::get<std::uint8_t*>(set_.streamed ? two_rows_.features_at(0)
                                                                   : set_.text.rows.features_at(first_row));
  for (Index i = 0, position = tokens.first % context_; i < tokens.count; ++i, ++position) {
    // The second row begins with the last token of the first.
    to[i] = static_cast<std::int32_t>(
        format.load(rows + (position + (position > context_ ? 1 : 0)) * format.token_bytes()));
  }
  std::fill(to + tokens.count, to + context_ + 1, kNoTarget);
}

Batch TextBatches::gather(Rows samples, Rows /*before*/) {
  for (Index r = 0; r < samples.size(); ++r) {
    const Range inputs = inputs_of(samples.on_host[r]);
    read_text({inputs.first, inputs.count + 1}, texts_->data() + r * (context_ + 1));
  }
  store_.gather(in_order_.all().subspan({0, samples.size()}),
                [&](Tokens texts, DeviceSpan<const Index> rows) {
                  split_texts(texts, rows, context_, inputs_, targets_);
                });
  const Index size = samples.size() * context_;
  return {.rows = samples.size(),
          .inputs = {inputs_.first(size)},
          .classes = targets_.first(size),
          .positions = context_};
}

}  // namespace codistill
