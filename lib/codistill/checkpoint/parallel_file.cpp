#include "codistill/checkpoint/parallel_file.hpp"

#include <fcntl.h>

#include <utility>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/storage/direct_reader.hpp"

namespace codistill {

ParallelFile::ParallelFile(Group group, std::string path, std::string shown_as)
    : group_(std::move(group)), path_(std::move(path)), shown_as_(std::move(shown_as)) {}

// One rank writes all the metadata, so that no collective call can fail on a full disk.
void ParallelFile::lay_out(Index bytes, const std::function<void(const hdf5::File&)>& describe) const {
  on_first_rank(group_, [&] {
    const OpenFile raw(path_, O_WRONLY | O_CREAT | O_EXCL);
    raw.reserve(bytes);  // HDF5 does not recover from failing to create a file, so find out first.
    hdf5::File file = hdf5::File::create(path_, shown_as_);
    raw.reserve(bytes);  // Creating it gave the space back.
    describe(file);
    file.close();
  });
}

void ParallelFile::fill(const std::function<void()>& write) {
  run_collectively(group_, [&] { on_disk_.emplace(path_, O_WRONLY); });
  // ROMIO takes what precedes a colon for the name of a file system.
  const std::string for_mpi =
      path_.find(':') == std::string::npos ? path_ : fmt::format("/proc/self/fd/{}", on_disk_->descriptor());
  std::optional<Error> failure;
  group_.with_communicator([&](int communicator) {
    failure = failure_of([&] { file_ = hdf5::File::open_in_parallel(for_mpi, shown_as_, communicator); });
  });
  if (reduced(group_, failure ? 1 : 0, Reduction::max) == 0) {
    failure = failure_of(write);
    group_.with_communicator([&](int) {
      const auto closing = failure_of([&] { file_->close(); });
      if (!failure) failure = closing;
    });
  } else if (file_) {
    file_->abandon();
  }
  propagate_error(group_, failure ? failure : failure_of([&] { on_disk_->sync(); }));
  run_collectively(group_, [&] { read_back(); });
}

void ParallelFile::write(const std::string& dataset, Range bytes, std::uint32_t checksum,
                         const std::function<void(const hdf5::Dataset&)>& transfer) {
  // Enough is under way that the disk never idles, and so little that the final sync cannot look like a hang.
  constexpr std::size_t kPartsUnderWay = 4;
  constexpr Index kLargeBytes = 1 << 20;
  const hdf5::Dataset stored = file_->dataset(dataset);
  transfer(stored);
  extents_.push_back({dataset, {stored.offset() + bytes.first, bytes.count}, checksum});
  heartbeat();
  if (bytes.count < kLargeBytes) return;
  sent_.push_back(extents_.back().bytes);
  on_disk_->write_back(sent_.back(), false);
  if (sent_.size() > kPartsUnderWay) on_disk_->write_back(sent_[sent_.size() - 1 - kPartsUnderWay], true);
}

void ParallelFile::read_back() const {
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
