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

/// Rows in memory, ready for the device. Bytes stay bytes until a batch is gathered.
class Dataset {
 public:
  Dataset(const HostRows& rows, Normalization normalization, DataDevice device,
          std::vector<float> class_weights = {});
  /// For rows that are replaced between gathers.
  static Dataset of_changing(const HostRows& rows, Normalization normalization,
                             std::vector<float> class_weights);

  BatchBuffers make_buffers(Index rows) const;
  Batch gather(Rows rows, const BatchBuffers& buffers, const Augmentation* augmentation = nullptr) const;

  /// The sum of the weights of these rows' losses. Nothing where all weights are 1.
  std::optional<double> total_weight(Rows rows) const;

 private:
  struct Stores;

  Index width_;
  Index target_width_;
  Index positions_;  ///< Classes in a row.
  Normalization normalization_;
  std::shared_ptr<Stores> stores_;
};

}  // namespace codistill
