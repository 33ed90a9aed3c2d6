#include "codistill/data/loading/data_loader.hpp"

#include <cmath>

#include "codistill/data/loading/document_batches.hpp"
#include "codistill/data/loading/prefetcher.hpp"
#include "codistill/data/loading/text_batches.hpp"
#include "codistill/data/row_reader.hpp"

namespace codistill {
namespace {

/// A streamed set has windows of one batch. Blocks of sqrt(rows) keep the lookup of a batch at O(sqrt(rows)).
BlockOrder windows_for(const LoadedSet& set, Index batch_size) {
  return !set.streamed ? BlockOrder() : BlockOrder{1 + static_cast<Index>(std::sqrt(set.rows)), batch_size};
}

}  // namespace

DataLoader::DataLoader(const LoadedSet& set, Sampler sampler, Index max_rows,
                       const std::optional<PrefetchOptions>& prefetch, Augmentation augmentation)
    : set_(set),
      sampler_(std::move(sampler)),
      augmentation_(std::move(augmentation)),
      dataset_(set.in_memory ? &*set.in_memory : nullptr) {
  if (set.text.documents) {
    text_ = std::make_unique<DocumentBatches>(*set.text.documents, max_rows);
    return;
  }
  if (set.text.format) {
    text_ = std::make_unique<TextBatches>(set, sampler_, max_rows);
    return;
  }
  if (set.streamed && prefetch) {
    prefetcher_ = std::make_unique<Prefetcher>(set, sampler_, *prefetch);
    dataset_ = &prefetcher_->dataset();
  } else if (set.streamed) {
    read_rows_ = set.streamed->buffer_for(sampler_.max_window_rows());
    read_rows_.allocate();
    dataset_ = &read_dataset_.emplace(Dataset::of_changing(read_rows_, set.normalization, set.label_weights));
  }
  buffers_ = dataset_->make_buffers(max_rows);
}

DataLoader::DataLoader(const LoadedSet& set, const RowSelection& rows, Index batch_size, Index max_rows)
    : DataLoader(set, Sampler(rows, batch_size, std::nullopt, windows_for(set, batch_size)), max_rows) {}

DataLoader::~DataLoader() = default;

LabelCount DataLoader::count_labels() {
  augmentation_.first_row = 0;
  if (!text_) return dataset_->count_labels(rows_, augmentation_.is_on() ? &augmentation_ : nullptr);
  const auto targets = static_cast<double>(text_->count_targets(rows_));
  return {static_cast<double>(rows_.size() * set_.text.format.context), targets, targets};
}

Batch DataLoader::batch(Range rows) { return gather(rows_.subspan(rows), rows.first); }

Batch DataLoader::gather(Rows rows, Index index) {
  if (text_) return text_->gather(rows, rows_.subspan({0, rows.on_host - rows_.on_host}));
  augmentation_.first_row = index;
  return dataset_->gather(rows, buffers_, augmentation_.is_on() ? &augmentation_ : nullptr);
}

Batch DataLoader::consecutive(Range steps, Index step, Index index) {
  seek(steps.first);
  rows_ = order_.all().subspan({steps.first - steps_.first, steps.overlap(steps_).count});
  augmentation_.step = step;
  return gather(rows_, index);
}

Index DataLoader::seek(Index step) {
  augmentation_.step = step;
  if (text_) text_->seek(step);
  if (prefetcher_) {
    rows_ = prefetcher_->seek(step);
    dataset_ = &prefetcher_->dataset();
    return rows_.size();
  }
  if (!steps_.contains(step)) {
    Sampler::Window window = sampler_.window_at(step);
    const Range span{window.rows.front(), window.rows.back() + 1 - window.rows.front()};
    // Consecutive rows are read at once, which suits compressed chunks.
    if (read_dataset_ && span.count == std::ssize(window.rows)) {
      set_.streamed->read(span, read_rows_, 0);
    } else if (read_dataset_) {
      set_.streamed->read(window.rows, read_rows_, 0);
    }
    steps_ = window.steps;
    order_.assign(read_dataset_ ? std::move(window.order) : std::move(window).rows_in_order());
  }
  rows_ = order_.all().subspan(sampler_.batch_in(steps_, order_.size(), step));
  return rows_.size();
}

}  // namespace codistill
