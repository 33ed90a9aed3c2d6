#pragma once

#include "codistill/data/formats/array.hpp"
#include "codistill/data/formats/file_stamp.hpp"
#include "codistill/storage/hdf5_file.hpp"

namespace codistill {

class Hdf5Array final : public Array {
 public:
  /// `file` is the one at `path`, and need not outlive the array.
  Hdf5Array(const hdf5::File& file, std::string path, std::string name);

  void reverse_dimensions() override;

  void read(Range rows, Destination to) override;
  std::vector<std::string> read_texts(Range rows) override;
  void close() override { dataset_.reset(); }

 private:
  const hdf5::Dataset& dataset();
  void require_content() const;

  void read_conventions();
  void read_stored(Range rows, Destination to);
  void read_elements(Range rows, Destination to);

  std::string path_;
  std::string shown_as_;
  std::string name_;
  std::optional<hdf5::Dataset> dataset_;
  std::vector<FileStamp> stamps_;
  bool holds_bits_ = false;
  // NetCDF's conventions.
  double scale_ = 1, offset_ = 0;
  double unsigned_range_ =
      0;  ///< What a negative value lacks, where signed integers stand for unsigned ones.
  std::vector<double> fill_values_;
  bool is_reversed_ = false;
};

hdf5::Type type_of(Destination values);
/// Of each file that the values come from: the one at `path`, and all to which links, virtual datasets and
/// external storage lead. Throws if a source is missing, for which HDF5 would read zeros.
std::vector<FileStamp> stamps_of(const hdf5::Dataset& dataset, const std::string& path,
                                 const std::string& shown_as);
/// One or none.
Warnings warnings_of_unwritten_rows(const hdf5::Dataset& dataset);
/// Sets what an array of this type holds.
void describe_values(Array& array, hdf5::Stored stored, LabelNames enum_names);

}  // namespace codistill
