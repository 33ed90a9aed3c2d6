#pragma once

#include <memory>

#include "codistill/data/table.hpp"

namespace codistill {

/// Room for rows in host memory: all their features, and then their classes or targets. Copies share it.
struct HostRows {
  HostRows() = default;
  /// Without memory so far.
  HostRows(const Schema& schema, Task task, Index capacity);

  Index answer_bytes() const { return has_classes ? 4 : 4 * targets; }
  Index row_bytes() const { return width * (holds_bytes ? 1 : 4) + answer_bytes(); }
  Index bytes() const { return answers_offset() + rows * answer_bytes(); }
  /// Gives it memory that only this process sees.
  void allocate();

  Destination features_at(Index row) const;
  std::int32_t* classes_at(Index row) const { return static_cast<std::int32_t*>(answers_at(row)); }
  float* targets_at(Index row) const { return static_cast<float*>(answers_at(row)); }
  void copy_row(Index row, const HostRows& to, Index to_row) const;

  Index rows = 0;
  Index width = 0;
  bool holds_bytes = false;
  bool has_classes = false;
  Index targets = 0;
  std::shared_ptr<void> memory;

 private:
  Index answers_offset() const { return divide_up(rows * (row_bytes() - answer_bytes()), 64) * 64; }
  void* answers_at(Index row) const {
    return static_cast<std::byte*>(memory.get()) + answers_offset() + row * answer_bytes();
  }
};

}  // namespace codistill
