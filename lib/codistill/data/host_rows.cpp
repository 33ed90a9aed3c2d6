#include "codistill/data/host_rows.hpp"

#include <sys/mman.h>

#include <cmath>
#include <cstring>

#include "codistill/compute/batch.hpp"
#include "codistill/core/system.hpp"

namespace codistill {

RowFormat::RowFormat(const Schema& schema, const LabelForm& labels, Index capacity)
    : rows(capacity),
      width(schema.width),
      holds_bytes(schema.holds_bytes),
      classes(labels.task == TaskKind::classify ? labels.encoded_width(schema) : 0),
      targets(labels.task == TaskKind::classify ? 0 : labels.encoded_width(schema)),
      has_weights(schema.has_weights) {}

void HostRows::allocate() {
  const Index size = std::max<Index>(bytes(), 1);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  prefer_huge_pages(start, size);
  memory.reset(start, [size](void* mapped) { munmap(mapped, size); });
}

Destination HostRows::features_at(Index row) const {
  if (holds_bytes) return static_cast<std::uint8_t*>(memory.get()) + row * width;
  return static_cast<float*>(memory.get()) + row * width;
}

Index HostRows::count_labels(Index row, Range some) const {
  if (classes > 0)
    return some.count - std::count(classes_at(row) + some.first, classes_at(row) + some.end(), kNoTarget);
  return std::count_if(targets_at(row) + some.first, targets_at(row) + some.end(),
                       [](float target) { return !std::isnan(target); });
}

void HostRows::copy_row(Index row, const HostRows& to, Index to_row) const {
  const Index size = feature_bytes();
  std::memcpy(static_cast<std::byte*>(to.memory.get()) + to_row * size,
              static_cast<const std::byte*>(memory.get()) + row * size, size);
  std::memcpy(to.labels_at(to_row), labels_at(row), label_bytes());
  if (has_weights) *to.weight_at(to_row) = *weight_at(row);
}

}  // namespace codistill
