#pragma once

#include <string>
#include <vector>

#include "codistill/storage/hdf5_dataset.hpp"

namespace codistill::hdf5 {

class File : public Object {
 public:
  /// Its errors carry `code`: what a bad file means depends on whose it is. They name `shown_as`, if given.
  static File open(const std::string& path, ExitCode code, const std::string& shown_as = "");

  /// In the format of HDF5 1.8, whose metadata has checksums. Errors name `shown_as`, the file's future name.
  static File create(const std::string& path, const std::string& shown_as);

  /// For writing through MPI-IO. This and close() are collective over the communicator, from MPI_Comm_c2f.
  static File open_in_parallel(const std::string& path, const std::string& shown_as, int communicator);

  /// Every dataset's path without the leading slash, sorted.
  std::vector<std::string> dataset_names() const;
  /// Reads also those of HDF5's own structures that reading the contents passes over, but other readers do
  /// not.
  void verify_structures() const;
  /// What cannot be opened counts as a dataset, so that dataset() can say why.
  bool has(const std::string& name) const;
  Object object(const std::string& name) const;
  Dataset dataset(const std::string& name) const;

  /// Contiguous, with its offset in the file fixed at once, so that any rank can write any part on its own.
  Dataset create_dataset(const std::string& name, Type type, const Shape& shape) const;
  /// The same for UTF-8 texts of up to `longest` bytes each.
  Dataset create_texts(const std::string& name, Index count, Index longest) const;

  /// Unlike the destructor, it reports a failure.
  void close();
  /// Leaves the file open for good, where a collective close would wait for ranks that never opened it.
  void abandon() { handle_.release(); }

 private:
  using Object::Object;
  Checker checker_for(const std::string& name) const;
  Dataset create_of_type(const std::string& name, std::int64_t type, const Shape& shape) const;
};

}  // namespace codistill::hdf5
