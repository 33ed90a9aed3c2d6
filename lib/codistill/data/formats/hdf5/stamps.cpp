#include <filesystem>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/hdf5/array.hpp"
#include "codistill/storage/file_system.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

/// The folders in one of HDF5's variables, where ${ORIGIN} is that of the file that refers to another.
std::vector<std::string> folders_in(const char* variable, const std::string& origin) {
  constexpr std::string_view kOrigin = "${ORIGIN}";
  std::vector<std::string> folders = split(environment(variable).value_or(""), ':');
  std::erase(folders, "");
  for (std::string& folder : folders) {
    if (folder.starts_with(kOrigin)) folder.replace(0, kOrigin.size(), origin);
  }
  return folders;
}

/// Where HDF5 finds a virtual dataset's source: under an absolute name, and else in these folders in turn.
std::optional<std::string> find_source(std::string name, const std::string& holder) {
  if (name == ".") return holder;
  if (name.starts_with('/') && path_exists(name)) return name;
  if (name.starts_with('/')) name = file_name(name);
  std::error_code ignored;
  std::vector<std::string> folders = folders_in("HDF5_VDS_PREFIX", parent_of(holder));
  folders.insert(folders.end(),
                 {parent_of(holder), ".", parent_of(std::filesystem::canonical(holder, ignored))});
  for (const std::string& folder : folders) {
    if (std::string path = joined(folder, name); path_exists(path)) return path;
  }
  return std::nullopt;
}

class Stamps {
 public:
  void add_file(const std::string& path, const std::string& shown_as) {
    if (files_.insert(path).second) all.emplace_back(path, shown_as);
  }

  void add_dataset(const hdf5::Dataset& dataset) {
    const std::string holder = dataset.file_path();
    add_file(holder, holder);
    const std::vector<std::string> prefix = folders_in("HDF5_EXTFILE_PREFIX", parent_of(holder));
    for (const std::string& name : dataset.raw_files()) {
      const std::string path = prefix.empty() || name.starts_with('/') ? name : joined(prefix.front(), name);
      add_file(path, path);
    }
    for (const auto& [file, name] : dataset.sources()) {
      const std::optional<std::string> path = find_source(file, holder);
      if (!path)
        throw bad_input("{} is virtual, and takes its values from {}, which is missing.", dataset.source(),
                        file);
      add_file(*path, *path);
      if (datasets_.emplace(absolute_path(*path), name).second && name.find('%') == std::string::npos)
        add_dataset(hdf5::File::open(*path, ExitCode::bad_input).dataset(name));
      heartbeat();
    }
  }

  std::vector<FileStamp> all;

 private:
  std::set<std::string> files_;
  std::set<std::pair<std::string, std::string>> datasets_;  ///< Sources may refer to each other.
};

}  // namespace

std::vector<FileStamp> stamps_of(const hdf5::Dataset& dataset, const std::string& path,
                                 const std::string& shown_as) {
  Stamps stamps;
  stamps.add_file(path, shown_as);
  stamps.add_dataset(dataset);
  return std::move(stamps.all);
}

}  // namespace codistill
