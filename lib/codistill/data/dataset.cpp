#include "codistill/data/dataset.hpp"

#include <utility>

#include "codistill/data/labels.hpp"

namespace codistill {

Dataset::Dataset(Table table, const std::vector<double>& classes, Normalization normalization)
    : rows_(table.rows),
      width_(table.width),
      target_width_(table.label_width),
      normalization_(std::move(normalization)) {
  if (classes.empty()) {
    targets_ = DeviceBuffer<float>::adopt("targets", {table.labels.begin(), table.labels.end()});
  } else {
    classes_ = DeviceBuffer<std::int32_t>::adopt("classes", encode_labels(table, classes));
  }
  const auto move_to_device = [this]<class T>(std::vector<T>& values) {
    features_ = DeviceBuffer<T>::adopt("features", std::move(values));
  };
  std::visit(move_to_device, table.features);
}

Batch Dataset::gather(DeviceSpan<const Index> rows, const BatchRoom& room) const {
  Batch batch{rows.size(), room.inputs.first(rows.size() * width_)};
  const ConstFloats scale = normalization_.changes_values ? normalization_.scale : ConstFloats();
  std::visit(
      [&](const auto& table) { gather_rows(table, rows, width_, normalization_.offset, scale, room.inputs); },
      features_);
  if (classes_.empty()) {
    gather_rows(targets_, rows, target_width_, {}, {}, room.targets);
    batch.targets = room.targets.first(rows.size() * target_width_);
  } else {
    gather_classes(classes_, rows, room.classes);
    batch.classes = room.classes.first(rows.size());
  }
  return batch;
}

}  // namespace codistill
