#include "codistill/data/dataset.hpp"

#include <utility>

#include "codistill/data/labels.hpp"

namespace codistill {

Dataset::Dataset(Table table, const std::vector<double>& classes, Normalization normalization,
                 Residence residence)
    : rows_(table.rows),
      width_(table.width),
      target_width_(table.label_width),
      normalization_(std::move(normalization)),
      features_(make_feature_store(table, residence)) {
  if (classes.empty()) {
    targets_ = DeviceBuffer<float>::adopt("targets", {table.labels.begin(), table.labels.end()});
  } else {
    classes_ = DeviceBuffer<std::int32_t>::adopt("classes", encode_labels(table, classes));
  }
}

Batch Dataset::gather(Rows rows, const BatchRoom& room) const {
  Batch batch{rows.size(), room.inputs.first(rows.size() * width_)};
  const ConstFloats scale = normalization_.changes_values ? normalization_.scale : ConstFloats();
  features_->gather(rows, normalization_.offset, scale, room.inputs);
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
