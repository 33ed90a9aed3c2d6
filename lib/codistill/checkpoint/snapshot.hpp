#pragma once

#include <vector>

#include "codistill/checkpoint/format.hpp"
#include "codistill/core/pinned_buffer.hpp"

namespace codistill {

/// The share of a State that this rank writes. With a copy on the host, training can go on while it is
/// written. Without one, the writer reads the state itself, in pieces, so that must not change until it is
/// done.
class Snapshot {
 public:
  struct Piece {
    /// The bytes of some of its elements, as the file has them. They may lie in `scratch`.
    const void* read(Range some, std::vector<float>& scratch) const;

    DatasetInfo dataset;
    Range elements;  ///< Of the dataset.
    ConstTypedSpan values;
    Memory memory = Memory::host;
    const double* counter = nullptr;  ///< In place of the values.
  };

  Snapshot(const State& state, WriterRank writer);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  /// What a copy takes on the host.
  Index copy_bytes() const;
  /// Allocates it now, so that capture() only copies.
  void keep_a_copy();

  /// Starts any copy, behind the kernels launched so far. The pieces can be read once wait() has returned.
  void capture();
  void wait() const { copied_.wait(); }

  /// The datasets that this rank declares: a team's come from its leader, so teams may have different models.
  const std::vector<DatasetInfo>& datasets() const { return datasets_; }
  const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  struct Copy {
    DeviceSpan<const std::uint8_t> source;
    Memory source_memory;
    std::uint8_t* target;
  };

  void add_tensor(const State::Array& tensor, WriterRank writer);

  std::vector<DatasetInfo> datasets_;
  std::vector<Piece> pieces_;
  std::vector<Copy> copies_;
  PinnedBuffer<std::uint8_t> memory_;
  Marker copied_;
  std::vector<const double*> counter_sources_;
  std::vector<double> counters_;
};

}  // namespace codistill
