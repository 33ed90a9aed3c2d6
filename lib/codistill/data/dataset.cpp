#include "codistill/data/dataset.hpp"

#include <utility>

#include "codistill/core/device.hpp"
#include "codistill/data/row_store.hpp"

namespace codistill {

struct Dataset::Stores {
  std::optional<RowStore<std::uint8_t>> bytes;
  std::optional<RowStore<float>> floats;
  std::optional<RowStore<std::int32_t>> classes;
  std::optional<RowStore<float>> targets;
  std::optional<RowStore<float>> weights;
  // Only where labels are weighted or ignored. The host adds those weights up, so that no step waits for the
  // device.
  std::optional<HostRows> on_host;
  LabelWeights label_weights;
  DeviceBuffer<float> class_weights_on_device;
};

Dataset::Dataset(const HostRows& rows, Normalization normalization, DataDevice device, LabelWeights weights)
    : width_(rows.width),
      target_width_(rows.targets),
      positions_(std::max<Index>(rows.classes, 1)),
      normalization_(std::move(normalization)),
      stores_(std::make_shared<Stores>()) {
  const auto keep = [&](auto& store, auto* values, Index width) {
    store.emplace(rows.memory, values, rows.rows, width, device);
  };
  if (rows.holds_bytes) {
    keep(stores_->bytes, std::get<std::uint8_t*>(rows.features_at(0)), width_);
  } else {
    keep(stores_->floats, std::get<float*>(rows.features_at(0)), width_);
  }
  if (rows.classes > 0) keep(stores_->classes, rows.classes_at(0), positions_);
  if (rows.targets > 0) keep(stores_->targets, rows.targets_at(0), target_width_);
  if (rows.has_weights) keep(stores_->weights, rows.weight_at(0), 1);
  if (rows.has_weights || !weights.of_classes.empty() || weights.are_some_ignored) stores_->on_host = rows;
  if (!weights.of_classes.empty())
    stores_->class_weights_on_device = DeviceBuffer<float>::adopt("class weights", weights.of_classes);
  stores_->label_weights = std::move(weights);
}

Dataset Dataset::of_changing(const HostRows& rows, Normalization normalization, LabelWeights weights) {
  return {rows, std::move(normalization), Device::gpu() ? DataDevice::host : DataDevice::device,
          std::move(weights)};
}

BatchBuffers Dataset::make_buffers(Index rows) const {
  return {{"batch inputs", rows * width_},
          {"batch targets", rows * target_width_},
          {"batch classes", rows * positions_},
          {"batch weights", stores_->weights ? rows : 0}};
}

Batch Dataset::gather(Rows rows, const BatchBuffers& buffers, const Augmentation* augmentation) const {
  using Indices = DeviceSpan<const Index>;
  Batch batch{rows.size(), {buffers.inputs.first(rows.size() * width_)}};
  const auto gather_inputs = [&](const auto& table, Indices indices) {
    const ConstFloats scale = normalization_.changes_values ? normalization_.scale : ConstFloats();
    if (augmentation != nullptr)
      return gather_augmented(table, indices, width_, *augmentation, normalization_.offset, scale,
                              buffers.inputs);
    gather_rows(table, indices, width_, normalization_.offset, scale, buffers.inputs);
  };
  if (stores_->bytes) stores_->bytes->gather(rows, gather_inputs);
  if (stores_->floats) stores_->floats->gather(rows, gather_inputs);
  const bool moves_labels = augmentation != nullptr && augmentation->labels;
  if (stores_->classes) {
    stores_->classes->gather(rows, [&](const auto& table, Indices indices) {
      if (moves_labels) return gather_moved_labels(table, indices, *augmentation, buffers.classes);
      gather_classes(table, indices, positions_, buffers.classes);
    });
    batch.classes = buffers.classes.first(rows.size() * positions_);
    batch.positions = positions_;
  }
  if (stores_->targets) {
    stores_->targets->gather(rows, [&](const auto& table, Indices indices) {
      if (moves_labels) return gather_moved_labels(table, indices, *augmentation, buffers.targets);
      gather_rows(table, indices, target_width_, {}, {}, buffers.targets);
    });
    batch.targets = buffers.targets.first(rows.size() * target_width_);
  }
  if (stores_->weights) {
    stores_->weights->gather(rows, [&](const auto& table, Indices indices) {
      gather_rows(table, indices, 1, {}, {}, buffers.weights);
    });
    batch.weights = buffers.weights.first(rows.size());
  }
  batch.class_weights = stores_->class_weights_on_device;
  return batch;
}

LabelCount Dataset::count_labels(Rows rows, const Augmentation* augmentation) const {
  const LabelWeights& weights = stores_->label_weights;
  const auto samples = static_cast<double>(rows.size()),
             positions = samples * static_cast<double>(positions_);
  if (!stores_->on_host) return {positions, positions, weights.are_by_sample ? samples : positions};
  const HostRows& all = *stores_->on_host;
  LabelCount count{positions};
  for (Index r = 0; r < rows.size(); ++r) {
    const Index row = rows.on_host[r];
    double labels = 0, of_classes = 0;
    const auto add = [&](Range some) {
      labels += static_cast<double>(all.count_labels(row, some));
      for (Index i = some.first; i < some.end() && all.classes > 0 && !weights.of_classes.empty(); ++i) {
        if (const std::int32_t label = all.classes_at(row)[i]; label != kNoTarget)
          of_classes += weights.of_classes[label];
      }
    };
    augmentation != nullptr && augmentation->labels ? for_each_kept_run(*augmentation, r, add)
                                                    : add({0, all.classes + all.targets});
    labels /= static_cast<double>(std::max<Index>(all.targets, 1));
    const double own = weights.are_by_sample                            ? (labels > 0 ? 1 : 0)
                       : all.classes > 0 && !weights.of_classes.empty() ? of_classes
                                                                        : labels;
    count.counted += labels;
    count.weight += (all.has_weights ? *all.weight_at(row) : 1) * own;
  }
  return count;
}

}  // namespace codistill
