#pragma once

#include "codistill/data/table.hpp"
#include "codistill/storage/location.hpp"

// Which files make up a data set.
namespace codistill {

enum class FileKind { hdf5, npy, zip, text, other };

struct DataFile {
  std::string name;  ///< Below the folder or the fixed start of the pattern.
  Location location;
};
/// In natural order.
using DataFiles = std::vector<DataFile>;

FileKind kind_by_name(const std::string& name);
/// Never FileKind::other: that is an error, which says what the file is where it can.
FileKind kind_by_content(const std::string& path, const std::string& shown_as);

bool has_wildcards(const std::string& path);
/// Nothing for a pattern. Any other path that cannot be read is bad input.
std::optional<FileInfo> status_of_data(const std::string& path);
DataFiles visible_files_in(const Location& folder, Depth depth);
/// At least one.
DataFiles files_matching(const std::string& pattern);
/// At least one, and all of one kind. Those of inner folders count only if it has none of its own.
DataFiles data_files_in(const Location& folder);

struct KeptSplit {
  bool has_test_split = false;
  std::vector<std::string> left_out;
  std::string warning;  ///< Where only some of the names say what they are for.

  std::string validation_split = {};

  /// Gives the table of the `kept` files its test split, and what the user should know.
  void report(TableInfo& table, const DataFiles& kept, const std::string& source) const;
};
/// Where names such as train-0.h5 and test.h5 tell splits apart, keeps one.
KeptSplit keep_split(DataFiles& files, Split wanted);
/// "a.h5", or "12 files, from a.h5 to l.h5".
std::string describe_files(const DataFiles& files);

struct IdxFiles {
  Location images;
  Location labels;
  bool has_test_split;
};
/// Nothing if these are no IDX files.
std::optional<IdxFiles> choose_idx_files(const DataFiles& files, Split split, const std::string& source);

/// y_train.npy for x_train.npy, and the like.
std::optional<Location> labels_beside(const Location& features);

struct NamedFile {
  std::string url;
  std::string names;  ///< Of columns or arrays in it, if any are given.
};
/// For the value of an option such as --labels: FILE, or FILE:NAMES.
std::optional<NamedFile> file_named_by(const std::string& option);

/// Names the format of a file that starts with these 512 bytes, and how to convert it, if we know it but do
/// not read it.
void refuse_foreign_format(const std::string& start, const std::string& shown_as);

}  // namespace codistill
