#pragma once

#include <string>
#include <vector>

#include "codistill/checkpoint/format.hpp"
#include "codistill/storage/hdf5_file.hpp"
#include "codistill/storage/local_copy.hpp"

namespace codistill {

/// An open checkpoint with valid metadata. Damage throws a storage error; a newer format is bad input.
class CheckpointReader {
 public:
  explicit CheckpointReader(const std::string& path) : CheckpointReader(LocalCopy::borrowed(path, path)) {}
  /// Its path() and its errors name the copy's source.
  explicit CheckpointReader(const LocalCopy& file);

  const LocalCopy& file() const { return copy_; }
  const hdf5::File& hdf5_file() const { return file_; }
  const std::string& path() const { return file_.source(); }
  const hdf5::Attributes& attributes() const { return attributes_; }
  Index number(const std::string& attribute) const;
  const std::string& text(const std::string& attribute) const;
  const std::vector<DatasetInfo>& datasets() const { return datasets_; }
  hdf5::Dataset dataset(const std::string& name) const { return file_.dataset(name); }

  /// Compares the data with its checksums. Ranks share the work as part `part` of `parts`.
  void verify(int part = 0, int parts = 1) const;
  void verify(const DatasetInfo& dataset) const;

  void restore(const State& state, int team) const;

 private:
  LocalCopy copy_;
  hdf5::File file_;
  hdf5::Attributes attributes_;
  std::vector<DatasetInfo> datasets_;
};

}  // namespace codistill
