#include "codistill/checkpoint/checked_writes.hpp"

#include <fcntl.h>

#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/storage/direct_reader.hpp"

namespace codistill {

CheckedWrites::CheckedWrites(const std::string& path, const std::string& shown_as)
    : path_(path), file_(path, O_WRONLY, shown_as) {}

void CheckedWrites::add(const std::string& dataset, Range bytes, std::uint32_t checksum) {
  // Enough is under way that the disk never idles, and so little that the final sync cannot look like a hang.
  constexpr std::size_t kPartsUnderWay = 4;
  constexpr Index kLargeBytes = 1 << 20;
  extents_.push_back({dataset, bytes, checksum});
  heartbeat();
  if (bytes.count < kLargeBytes) return;
  sent_.push_back(bytes);
  file_.write_back(bytes, false);
  if (sent_.size() > kPartsUnderWay) file_.write_back(sent_[sent_.size() - 1 - kPartsUnderWay], true);
}

void CheckedWrites::read_back() const {
  DirectReader disk(path_);
  for (const Extent& extent : extents_) {
    if (disk.checksum(extent.bytes) != extent.checksum) {
      throw storage_error(
          "/{} reads back differently from what was written. The disk may be full or failing.",
          extent.dataset);
    }
    heartbeat();
  }
}

}  // namespace codistill
