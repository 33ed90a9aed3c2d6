#pragma once

#include "codistill/compute/augment.hpp"
#include "codistill/compute/batch.hpp"
#include "codistill/data/host_rows.hpp"
#include "codistill/data/normalization.hpp"
#include "codistill/data/row_list.hpp"

namespace codistill {

enum class DataDevice { device, host };

/// Device memory for one batch. Each gather into it replaces the last.
struct BatchBuffers {
  DeviceBuffer<float> inputs;
  DeviceBuffer<float> targets;
  DeviceBuffer<std::int32_t> classes;
  DeviceBuffer<float> weights;
};

/// What the training loss of a batch is a mean over.
struct LabelWeights {
  std::vector<float> of_classes = {};  ///< Or for each target of a multi-label task, that of a 1.
  bool are_some_ignored = false;
  bool are_by_sample = false;  ///< A sample counts once if any of its labels does, as in an own loss.
};

/// The labels of a team's batch. A row's targets count as one together.
struct LabelCount {
  double all = 0, counted = 0;
  double weight = 0;  ///< What the task's loss is divided by.
};

/// Rows in memory, ready for the device. Bytes stay bytes until a batch is gathered.
class Dataset {
 public:
  Dataset(const HostRows& rows, Normalization normalization, DataDevice device, LabelWeights weights = {});
  /// For rows that are replaced between gathers.
  static Dataset of_changing(const HostRows& rows, Normalization normalization, LabelWeights weights);

  BatchBuffers make_buffers(Index rows) const;
  Batch gather(Rows rows, const BatchBuffers& buffers, const Augmentation* augmentation = nullptr) const;

  /// An augmentation's first row must be the first of these.
  LabelCount count_labels(Rows rows, const Augmentation* augmentation = nullptr) const;

 private:
  struct Stores;

  Index width_;
  Index target_width_;
  Index positions_;  ///< Classes in a row.
  Normalization normalization_;
  std::shared_ptr<Stores> stores_;
};

}  // namespace codistill
