#pragma once

#include <functional>
#include <optional>
#include <string>

#include "codistill/checkpoint/checked_writes.hpp"
#include "codistill/comm/group.hpp"
#include "codistill/storage/hdf5_file.hpp"

namespace codistill {

/// Reserves `bytes`, creates the file, and makes all its datasets in `describe`. One rank writes all the
/// metadata, so that no collective call can fail on a full disk. Errors name `shown_as`.
void lay_out_file(const std::string& path, const std::string& shown_as, Index bytes,
                  const std::function<void(const hdf5::File&)>& describe);

/// An HDF5 file that the ranks of a group fill together through MPI-IO, in a way that notices a full or
/// failing disk. The caller renames or removes it. What is collective fails with a SharedError.
class ParallelFile {
 public:
  /// Errors name `shown_as`, the file's future name.
  ParallelFile(Group group, std::string path, std::string shown_as);

  /// Collective. The first rank calls lay_out_file().
  void lay_out(Index bytes, const std::function<void(const hdf5::File&)>& describe) const;

  /// Collective. Each rank writes its parts in `write`. Then they are synced, and read back from the disk.
  void fill(const std::function<void()>& write);

  /// Within fill(): `transfer` writes these bytes of a dataset, which have this CRC-32.
  void write(const std::string& dataset, Range bytes, std::uint32_t checksum,
             const std::function<void(const hdf5::Dataset&)>& transfer);

 private:
  Group group_;
  std::string path_;
  std::string shown_as_;
  std::optional<CheckedWrites> writes_;
  std::optional<hdf5::File> file_;
};

}  // namespace codistill
