#pragma once

#include <vector>

#include "codistill/compute/batch.hpp"
#include "codistill/data/feature_store.hpp"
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

/// A data set, ready for the device. Its labels are always there.
class Dataset {
 public:
  /// Without classes, the labels are a regression's targets.
  Dataset(Table table, const std::vector<double>& classes, Normalization normalization,
          Residence residence = Residence::device);

  Index rows() const { return rows_; }
  Batch gather(Rows rows, const BatchRoom& room) const;

 private:
  Index rows_;
  Index width_;
  Index target_width_;
  Normalization normalization_;
  std::unique_ptr<FeatureStore> features_;
  DeviceBuffer<std::int32_t> classes_;
  DeviceBuffer<float> targets_;
};

}  // namespace codistill
