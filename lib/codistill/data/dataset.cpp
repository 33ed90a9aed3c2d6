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
  // Only where the loss is weighted. The host adds those weights up, so that no step waits for the device.
  std::optional<HostRows> on_host;
  std::vector<float> class_weights;
  DeviceBuffer<float> class_weights_on_device;
};

Dataset::Dataset(const HostRows& rows, Normalization normalization, DataDevice device,
                 std::vector<float> class_weights)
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
  if (rows.has_weights || !class_weights.empty()) stores_->on_host = rows;
  if (!class_weights.empty())
    stores_->class_weights_on_device = DeviceBuffer<float>::adopt("class weights", class_weights);
  stores_->class_weights = std::move(class_weights);
}

Dataset Dataset::of_changing(const HostRows& rows, Normalization normalization,
                             std::vector<float> class_weights) {
  return {rows, std::move(normalization), Device::gpu() ? DataDevice::host : DataDevice::device,
          std::move(class_weights)};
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
      return gather_augmented(table, indices, *augmentation, normalization_.offset, scale, buffers.inputs);
    gather_rows(table, indices, width_, normalization_.offset, scale, buffers.inputs);
  };
  if (stores_->bytes) stores_->bytes->gather(rows, gather_inputs);
  if (stores_->floats) stores_->floats->gather(rows, gather_inputs);
  if (stores_->classes) {
    stores_->classes->gather(rows, [&](const auto& table, Indices indices) {
      gather_classes(table, indices, positions_, buffers.classes);
    });
    batch.classes = buffers.classes.first(rows.size() * positions_);
    batch.positions = positions_;
  }
  if (stores_->targets) {
    stores_->targets->gather(rows, [&](const auto& table, Indices indices) {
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

std::optional<double> Dataset::total_weight(Rows rows) const {
  if (!stores_->on_host) return std::nullopt;
  const HostRows& all = *stores_->on_host;
  double total = 0;
  for (const Index row : std::span(rows.on_host, rows.size())) {
    double of_classes = 0;
    for (Index i = 0; i < positions_; ++i)
      of_classes += stores_->class_weights.empty() ? 1 : stores_->class_weights[all.classes_at(row)[i]];
    total += (all.has_weights ? *all.weight_at(row) : 1) * of_classes;
  }
  return total;
}

}  // namespace codistill
