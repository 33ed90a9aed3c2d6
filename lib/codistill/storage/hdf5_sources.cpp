#include <hdf5.h>

#include <array>
#include <climits>

#include "codistill/storage/hdf5_dataset.hpp"

// The other files that a dataset's values may lie in.
namespace codistill::hdf5 {
namespace {

/// `get(buffer, size)` returns the name's length, as the library's functions do.
template <class Get>
std::string name_from(const Checker& checker, const Get& get) {
  std::string name(checker.check(get(nullptr, 0), "read"), '\0');
  get(name.data(), name.size() + 1);
  return name;
}

}  // namespace

std::string Dataset::file_path() const {
  const Lock lock;
  return name_from(checker_, [&](char* to, std::size_t size) { return H5Fget_name(handle_, to, size); });
}

std::set<std::pair<std::string, std::string>> Dataset::sources() const {
  const Lock lock;
  const Handle properties = checker_.own(H5Dget_create_plist(handle_), "read");
  std::size_t count = 0;
  if (H5Pget_layout(properties) == H5D_VIRTUAL)
    checker_.check(H5Pget_virtual_count(properties, &count), "read");
  std::set<std::pair<std::string, std::string>> found;
  for (std::size_t i = 0; i < count; ++i) {
    const auto name_by = [&](auto* get) {
      return name_from(checker_, [&](char* to, std::size_t size) { return get(properties, i, to, size); });
    };
    const std::string file = name_by(H5Pget_virtual_filename);
    if (file.find('%') == std::string::npos) found.emplace(file, name_by(H5Pget_virtual_dsetname));
  }
  return found;
}

std::vector<std::string> Dataset::raw_files() const {
  const Lock lock;
  const Handle properties = checker_.own(H5Dget_create_plist(handle_), "read");
  std::vector<std::string> files;
  for (int i = 0; i < H5Pget_external_count(properties); ++i) {
    std::array<char, PATH_MAX> name{};
    checker_.check(H5Pget_external(properties, i, name.size() - 1, name.data(), nullptr, nullptr), "read");
    files.emplace_back(name.data());
  }
  return files;
}

}  // namespace codistill::hdf5
