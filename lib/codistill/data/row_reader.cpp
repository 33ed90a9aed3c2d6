#include "codistill/data/row_reader.hpp"

#include <fmt/core.h>

#include <cmath>

#include "codistill/core/error.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/model_inputs.hpp"
#include "codistill/data/normalization.hpp"

namespace codistill {

RowReader::RowReader(std::shared_ptr<Table> table, const DataSpec& spec)
    : table_(std::move(table)),
      form_(spec.label_form()),
      index_limit_(spec.index_limit),
      targets_(spec.targets) {
  if (!spec.tokens) require_same_shapes(*table_, spec.schema, "the training data");
  if (spec.own_loss && !spec.own_loss.masks_labels) unmasked_label_ = spec.ignored_value();
  if (spec.task == TaskKind::classify || spec.task == TaskKind::multi_label) {
    coder_.emplace(*table_, form_);
  } else {
    require_quantities(*table_);
  }
}

std::shared_ptr<RowReader> RowReader::checking(const std::shared_ptr<Table>& table, const DataSpec& spec) {
  if (spec.tokens) return std::make_shared<RowReader>(table, spec);  // Its table checks them.
  const Schema& trained = spec.schema;
  if (table->width != trained.width) {
    throw bad_input("{} has {} in each row, but the model takes {}.", table->features_source,
                    counted(table->width, "feature"), trained.width);
  }
  if (!spec.layout.axes.empty()) require_layout(*table, spec.layout);
  if (table->label_width > 0 && trained.label_width > 0 && table->label_width != trained.label_width) {
    throw bad_input("{} has {}, but the training data had {}.", table->labels_source,
                    counted(table->label_width, "label column"), trained.label_width);
  }
  const bool divides_bytes = spec.normalize == Normalize::automatic;
  if (divides_bytes && table->holds_bytes && !trained.holds_bytes) {
    throw bad_input(
        "{} holds uint8, but the training data did not, and was not divided by 255. Store it as "
        "floats on the scale of the training data.",
        table->features_source);
  }
  auto reader = std::make_shared<RowReader>(table, spec);
  reader->checks_features_ = !table->holds_bytes;
  reader->needs_byte_values_ = divides_bytes && trained.holds_bytes;
  return reader;
}

Index RowReader::rows_in_a_piece() const {
  return std::max<Index>(1, (1 << 20) / (table_->feature_bytes() +
                                         8 * std::max(table_->label_width, form_.encoded_width(*table_))));
}

void RowReader::read(Range rows, const HostRows& to, Index first) {
  const std::lock_guard lock(mutex_);
  read_run(rows, to, first);
}

void RowReader::read(std::span<const Index> rows, const HostRows& to, Index first) {
  const Index widest_step = 1 + (32 << 10) / to.row_bytes();
  const Index most = rows_in_a_piece();
  for (Index start = 0, end = 0; start < std::ssize(rows); start = end) {
    for (++end; end < std::ssize(rows); ++end) {
      if (rows[end] - rows[end - 1] > widest_step || rows[end] - rows[start] >= most) break;
    }
    const Range run{rows[start], rows[end - 1] + 1 - rows[start]};
    const std::lock_guard lock(mutex_);
    if (run.count == end - start) {
      read_run(run, to, first + start);
      continue;
    }
    if (with_gaps_.rows == 0) {
      with_gaps_ = buffer_for(most);
      with_gaps_.allocate();
    }
    read_run(run, with_gaps_, 0);
    for (Index i = start; i < end; ++i) with_gaps_.copy_row(rows[i] - run.first, to, first + i);
  }
}

void RowReader::read_run(Range rows, const HostRows& to, Index first) {
  table_->read_features(rows, to.features_at(first));
  if (checks_features_) check_features(rows, std::get<float*>(to.features_at(first)));
  if (index_limit_ > 0) require_indices(*table_, rows, to.features_at(first), {0, to.width}, index_limit_);
  if (to.has_weights) std::ranges::copy(checked_weights(*table_, rows), to.weight_at(first));
  if (table_->label_width == 0) return;
  labels_.resize(rows.count * table_->label_width);
  table_->read_labels(rows, labels_.data());
  require_finite(labels_, rows, *table_);
  if (coder_) {
    to.classes > 0 ? coder_->encode(rows, labels_, to.classes_at(first))
                   : coder_->encode(rows, labels_, to.targets_at(first));
  } else {
    for (Index i = 0; targets_ && i < std::ssize(labels_); ++i)
      labels_[i] = (labels_[i] - targets_.offset(i % to.targets)) / targets_.scale(i % to.targets);
    std::copy(labels_.begin(), labels_.end(), to.targets_at(first));
  }
  if (unmasked_label_) require_whole_samples(rows, to, first);
}

void RowReader::require_whole_samples(Range rows, const HostRows& to, Index first) const {
  for (Index r = 0, all = to.classes + to.targets; r < rows.count; ++r) {
    const Index counted = to.count_labels(first + r, {0, all});
    if (counted == 0 || counted == all) continue;
    throw bad_input(
        "some labels of {0} do not count. The graph of --loss gets those as {1}, but does not leave them out "
        "of all its terms. Mask them there, as with {2}.",
        table_->source_of(rows.first + r, true), *unmasked_label_,
        std::isnan(*unmasked_label_) ? "(outputs - targets.nan_to_num()) * ~targets.isnan()"
                                     : fmt::format("targets != {}", *unmasked_label_));
  }
}

void RowReader::check_features(Range rows, const float* features) const {
  const std::span values(features, rows.count * table_->width);
  require_finite(values, rows, *table_);
  if (!needs_byte_values_) return;
  // Pixels in a CSV file are fine. Ones that have been divided by 255 already are not.
  const auto odd = std::ranges::find_if(
      values, [](float value) { return value < 0 || value > 255 || value != std::trunc(value); });
  if (odd == values.end()) return;
  throw bad_input(
      "{} holds {}, but the model was trained on uint8, which it divides by 255. Give it whole numbers from "
      "0 to 255.",
      table_->source_of(rows.first + (odd - values.begin()) / table_->width, false), *odd);
}

ScanResult scan_table(const std::shared_ptr<Table>& table, RowReader& reader, const HostRows& keep,
                      const RowSelection& measured, Index share_min_rows) {
  // Fewer, larger reads suit compressed chunks and the columns of a transposed array.
  const Index most = std::min(table->rows, reader.rows_in_a_piece() * (table->is_compressed ? 8 : 1));
  HostRows reused = reader.buffer_for(most);
  if (!keep.memory) reused.allocate();

  Hasher hasher, of_weights;
  bool has_weight = !table->has_weights;
  hasher.add(bytes_of(fmt::format("{} {} {}", table->rows, table->width, table->label_width)));
  Moments moments(measured.empty() ? 0 : table->width, share_min_rows);
  for (const Range rows : Range{0, table->rows}.blocks(most)) {
    const HostRows& buffer = keep.memory ? keep : reused;
    const Index first = keep.memory ? rows.first : 0;
    reader.read(rows, buffer, first);
    const auto examine = [&]<class T>(const T* start) {
      const std::span<const T> values(start, rows.count * table->width);
      if constexpr (std::is_same_v<T, float>) require_finite(values, rows, *table);
      hasher.add(std::as_bytes(values));
      for (Index r = 0; !measured.empty() && r < rows.count; ++r) {
        if (measured.contains(rows.first + r)) moments.add(start + r * table->width);
      }
    };
    std::visit(examine, buffer.features_at(first));
    const std::span<const float> weights(buffer.weight_at(first), buffer.has_weights ? rows.count : 0);
    of_weights.add(std::as_bytes(weights));
    has_weight = has_weight || std::ranges::any_of(weights, [](float weight) { return weight > 0; });
    heartbeat();
  }
  if (!has_weight)
    throw bad_input("all sample weights of {} are 0, so there is nothing to train on.",
                    table->features_source);
  if (table->has_weights) hasher.add(bytes_of(format_hash(of_weights.value())));
  if (table->tokens > 0) return {hasher.add(bytes_of(std::to_string(table->tokens))).value()};
  if (table->label_width == 0) return {hasher.value()};
  scan_labels(*table, [&](Range, std::span<const double> labels) { hasher.add(std::as_bytes(labels)); });
  for (const auto& [number, name] : table->label_names) {
    if (table->has_text_labels) hasher.add(bytes_of(name + '\0'));
  }
  return {hasher.value(), measured.empty() ? std::vector<double>() : std::move(moments).shared()};
}

}  // namespace codistill
