#include "codistill/checkpoint/parallel_file.hpp"

#include <fcntl.h>

#include <utility>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"

namespace codistill {

ParallelFile::ParallelFile(Group group, std::string path, std::string shown_as)
    : group_(std::move(group)), path_(std::move(path)), shown_as_(std::move(shown_as)) {}

void lay_out_file(const std::string& path, const std::string& shown_as, Index bytes,
                  const std::function<void(const hdf5::File&)>& describe) {
  const OpenFile raw(path, O_WRONLY | O_CREAT | O_EXCL);
  raw.reserve(bytes);  // HDF5 does not recover from failing to create a file, so find out first.
  hdf5::File file = hdf5::File::create(path, shown_as);
  raw.reserve(bytes);  // Creating it gave the space back.
  describe(file);
  file.close();
}

void ParallelFile::lay_out(Index bytes, const std::function<void(const hdf5::File&)>& describe) const {
  on_first_rank(group_, [&] { lay_out_file(path_, shown_as_, bytes, describe); });
}

void ParallelFile::fill(const std::function<void()>& write) {
  run_collectively(group_, [&] { writes_.emplace(path_, path_); });
  // ROMIO takes what precedes a colon for the name of a file system.
  const std::string for_mpi = path_.find(':') == std::string::npos
                                  ? path_
                                  : fmt::format("/proc/self/fd/{}", writes_->file().descriptor());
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
  propagate_error(group_, failure ? failure : failure_of([&] { writes_->file().sync(); }));
  run_collectively(group_, [&] { writes_->read_back(); });
}

void ParallelFile::write(const std::string& dataset, Range bytes, std::uint32_t checksum,
                         const std::function<void(const hdf5::Dataset&)>& transfer) {
  const hdf5::Dataset stored = file_->dataset(dataset);
  transfer(stored);
  writes_->add(dataset, {stored.offset() + bytes.first, bytes.count}, checksum);
}

}  // namespace codistill
