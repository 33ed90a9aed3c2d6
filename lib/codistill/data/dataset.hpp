#pragma once

#include <vector>

#include "codistill/compute/batch.hpp"
#include "codistill/data/normalization.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

/// Room for one batch. Each gather into it replaces the last.
struct BatchRoom {
  BatchRoom(Index rows, Index input_width, Index output_width)
      : inputs("batch inputs", rows * input_width),
        targets("batch targets", rows * output_width),
        classes("batch classes", rows) {}

  DeviceBuffer<float> inputs;
  DeviceBuffer<float> targets;
  DeviceBuffer<std::int32_t> classes;
};

/// A data set on the device. Bytes stay bytes until a batch is gathered.
class Dataset {
 public:
  /// Without classes, the labels are a regression's targets.
  Dataset(Table table, const std::vector<double>& classes, Normalization normalization);

  Index rows() const { return rows_; }
  Batch gather(DeviceSpan<const Index> rows, const BatchRoom& room) const;

 private:
  Index rows_;
  Index width_;
  Index target_width_;
  Normalization normalization_;
  std::variant<DeviceBuffer<std::uint8_t>, DeviceBuffer<float>> features_;
  DeviceBuffer<std::int32_t> classes_;
  DeviceBuffer<float> targets_;
};

}  // namespace codistill
