#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codistill/comm/group.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/hdf5_file.hpp"

namespace codistill {

/// An HDF5 file that the ranks of a group fill together, in a way that notices a full or failing disk. The
/// caller renames or removes it. What is collective fails with a SharedError.
class ParallelFile {
 public:
  /// Errors name `shown_as`, the file's future name.
  ParallelFile(Group group, std::string path, std::string shown_as);

  /// Collective. The first rank reserves `bytes`, creates the file, and makes all its datasets in `describe`.
  void lay_out(Index bytes, const std::function<void(const hdf5::File&)>& describe) const;

  /// Collective. Each rank writes its parts in `write`. Then they are synced, and read back from the disk.
  void fill(const std::function<void()>& write);

  /// Within fill(): `transfer` writes these bytes of a dataset, which have this CRC-32.
  void write(const std::string& dataset, Range bytes, std::uint32_t checksum,
             const std::function<void(const hdf5::Dataset&)>& transfer);

 private:
  struct Extent {
    std::string dataset;
    Range bytes;  ///< In the file.
    std::uint32_t checksum;
  };

  void read_back() const;

  Group group_;
  std::string path_;
  std::string shown_as_;
  std::optional<OpenFile> on_disk_;
  std::optional<hdf5::File> file_;
  std::vector<Extent> extents_;
  std::vector<Range> sent_;  ///< The large ones' ranges in the file.
};

}  // namespace codistill
