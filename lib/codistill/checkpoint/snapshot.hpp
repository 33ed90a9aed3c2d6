#pragma once

#include <vector>

#include "codistill/checkpoint/format.hpp"
#include "codistill/core/pinned_buffer.hpp"

namespace codistill {

/// A copy, on the host, of the share of a State that this rank writes. Training goes on while it is written.
class Snapshot {
 public:
  struct Piece {
    DatasetInfo dataset;
    Range elements;
    const void* values;
  };

  /// Allocates now, so that capture() only copies.
  Snapshot(const State& state, WriterRank writer);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  /// Starts the copy, behind the kernels launched so far. The pieces hold it once wait() has returned.
  void capture();
  void wait() const { copied_.wait(); }

  /// The datasets that this rank declares: a team's come from its leader, so teams may have different models.
  const std::vector<DatasetInfo>& datasets() const { return datasets_; }
  const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  struct Copy {
    ConstFloats source;
    /// Only on a GPU. The next step waits for this fast copy, and not for the slow one to the host.
    DeviceBuffer<float> on_device;
    PinnedBuffer<float> on_host;
  };

  void add_tensor(const State::Array& tensor, WriterRank writer);

  std::vector<DatasetInfo> datasets_;
  std::vector<Piece> pieces_;
  std::vector<Copy> tensors_;
  Marker copied_;
  std::vector<const double*> counter_sources_;
  std::vector<double> counters_;
};

}  // namespace codistill
