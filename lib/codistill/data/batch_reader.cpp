#include "codistill/data/batch_reader.hpp"

#include <cmath>

#include "codistill/core/text.hpp"

namespace codistill {
namespace {

std::shared_ptr<RowReader> checked_reader(const std::shared_ptr<Table>& table, const Encoding& encoding) {
  const Schema& trained = encoding.schema;
  if (table->width != trained.width) {
    throw bad_input("{} has {} in each row, but the model takes {}.", table->features_place,
                    counted(table->width, "feature"), trained.width);
  }
  if (table->label_width > 0 && trained.label_width > 0 && table->label_width != trained.label_width) {
    throw bad_input("{} has {}, but the training data had {}.", table->labels_place,
                    counted(table->label_width, "label column"), trained.label_width);
  }
  if (encoding.normalize == Normalize::automatic && table->holds_bytes && !trained.holds_bytes) {
    throw bad_input(
        "{} holds uint8, but the training data did not, and was not divided by 255. Store it as "
        "floats on the scale of the training data.",
        table->features_place);
  }
  return std::make_shared<RowReader>(table, encoding.classes);
}

HostRows allocated(HostRows rows) {
  rows.allocate();
  return rows;
}

}  // namespace

BatchReader::BatchReader(const std::shared_ptr<Table>& table, const Encoding& encoding,
                         const Normalization& normalization, Index most_rows)
    : BatchReader(checked_reader(table, encoding), normalization, most_rows) {
  const bool needs_bytes = encoding.normalize == Normalize::automatic && encoding.schema.holds_bytes;
  if (needs_bytes && !table->holds_bytes) stands_in_for_bytes_ = table;
}

BatchReader::BatchReader(std::shared_ptr<RowReader> reader, const Normalization& normalization,
                         Index most_rows)
    : reader_(std::move(reader)),
      on_host_(allocated(reader_->room_for(most_rows))),
      dataset_(Dataset::of_changing(on_host_, normalization)),
      in_order_(all_rows(most_rows)),
      room_(most_rows, on_host_.width, on_host_.targets) {}

Batch BatchReader::read(Range rows) {
  if (rows.count > 0) {
    reader_->read(rows, on_host_, 0);
    reader_->require_finite_features(rows, on_host_);
    if (stands_in_for_bytes_) require_byte_values(rows);
  }
  return dataset_.gather(in_order_.all().window({0, rows.count}), room_);
}

Batch BatchReader::read(std::span<const Index> rows) {
  reader_->read(rows, on_host_, 0);
  return dataset_.gather(in_order_.all().window({0, std::ssize(rows)}), room_);
}

// Pixels in a CSV file are fine. Ones that have been divided by 255 already are not.
void BatchReader::require_byte_values(Range rows) const {
  const std::span values(std::get<float*>(on_host_.features_at(0)), rows.count * on_host_.width);
  const auto odd = std::find_if(values.begin(), values.end(), [](float value) {
    return value < 0 || value > 255 || value != std::trunc(value);
  });
  if (odd == values.end()) return;
  throw bad_input(
      "{} holds {}, but the model was trained on uint8, which it divides by 255. Give it whole "
      "numbers from 0 to 255.",
      stands_in_for_bytes_->place_of(rows.first + (odd - values.begin()) / on_host_.width, false), *odd);
}

}  // namespace codistill
