#include "codistill/data/formats/data_files.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/byte_file.hpp"
#include "codistill/data/formats/usual_names.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

bool says(const std::string& path, const char* word) {
  return lower_case(file_name(path)).find(word) != std::string::npos;
}

bool is_idx_name(const std::string& name) {
  const bool has_split = says(name, "train") || says(name, "t10k") || says(name, "test");
  return says(name, "idx") && has_split && (says(name, "images") || says(name, "labels"));
}

bool is_hidden(const std::string& path) {
  return path.starts_with('.') || path.find("/.") != std::string::npos ||
         path.find("__MACOSX") != std::string::npos;
}

/// MATLAB and others put a block of their own in front, of 512 bytes or a power of two times that.
bool is_hdf5(ByteFile& file) {
  for (Index at = 0; at < file.size_on_disk() && !file.is_gzipped(); at = std::max<Index>(512, 2 * at)) {
    if (file.text_at(at, 8) == "\x89HDF\r\n\x1a\n") return true;
  }
  return false;
}

void sort_naturally(DataFiles& files) {
  std::ranges::sort(files, [](const auto& a, const auto& b) { return is_naturally_before(a.name, b.name); });
}

std::vector<std::string> names_of(const DataFiles& files) {
  std::vector<std::string> names;
  for (const DataFile& file : files) names.push_back(file.name);
  return names;
}

/// A list of classes or an index often lies beside the data, as text or as a NumPy file.
DataFiles best_kind_of(const DataFiles& all) {
  DataFiles files;
  std::ranges::copy_if(all, std::back_inserter(files),
                       [](const auto& file) { return is_idx_name(file.name); });
  for (const FileKind kind : {FileKind::hdf5, FileKind::zip, FileKind::npy, FileKind::text}) {
    if (!files.empty()) break;
    std::ranges::copy_if(all, std::back_inserter(files), [&](const DataFile& file) {
      const FileKind named = kind_by_name(file.name);
      const auto path = file.location.local_path();
      if (named != FileKind::other || kind != FileKind::hdf5 || !path) return named == kind;
      try {
        ByteFile content(*path, *path);
        return is_hdf5(content);
      } catch (const Error&) {
        return false;
      }
    });
  }
  return files;
}

void add_matches(const DataFile& at, std::span<const std::string> parts, DataFiles& found) {
  if (parts.front() == "**") add_matches(at, parts.subspan(1), found);
  for (const FileInfo& entry : at.location.list()) {
    const DataFile inner{joined(at.name, entry.name), at.location / entry.name};
    if (fnmatch(parts.front().c_str(), entry.name.c_str(), FNM_PERIOD) != 0) continue;
    if (parts.front() == "**") {
      if (entry.is_folder && !entry.is_link) add_matches(inner, parts, found);
    } else if (parts.size() > 1) {
      if (entry.is_folder) add_matches(inner, parts.subspan(1), found);
    } else if (!entry.is_folder) {
      found.push_back(inner);
    }
  }
}

/// A gzipped file counts only if it has not been unpacked beside it.
DataFiles idx_files(const DataFiles& files, Split split, const char* kind) {
  DataFiles found;
  for (const DataFile& file : files) {
    const std::string& name = file.name;
    const bool in_split =
        split == Split::training ? says(name, "train") : says(name, "t10k") || says(name, "test");
    const bool is_unpacked = !found.empty() && found.back().name + ".gz" == name;
    if (in_split && says(name, kind) && !is_unpacked) found.push_back(file);
  }
  return found;
}

}  // namespace

FileKind kind_by_name(const std::string& name) {
  const std::string lower = lower_case(name);
  const auto ends_in = [&](std::initializer_list<const char*> endings) {
    return std::ranges::any_of(endings, [&](const char* ending) { return lower.ends_with(ending); });
  };
  if (ends_in({".h5", ".hdf5", ".hdf", ".he5", ".mat"})) return FileKind::hdf5;
  if (ends_in({".npz", ".zip"})) return FileKind::zip;
  if (ends_in({".npy"})) return FileKind::npy;
  return ends_in({".csv", ".tsv", ".csv.gz", ".tsv.gz"}) ? FileKind::text : FileKind::other;
}

FileKind kind_by_content(const std::string& path, const std::string& shown_as) {
  ByteFile file(path, shown_as);
  if (is_hdf5(file)) return FileKind::hdf5;
  const std::string start = file.text_at(0, 512);
  if (start.starts_with("\x93NUMPY")) return FileKind::npy;
  refuse_foreign_format(start, shown_as);
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) return FileKind::zip;
  if (is_idx_name(shown_as) && start.starts_with('\0')) {
    throw bad_input("{} is one IDX file. Give the folder that holds it and its partner.", shown_as);
  }
  const FileKind named = kind_by_name(shown_as);
  if (named == FileKind::text || named == FileKind::other) return FileKind::text;
  throw bad_input("cannot read {}: it is {}.", shown_as,
                  start.empty()             ? "empty"
                  : named == FileKind::hdf5 ? "not an HDF5 file"
                  : named == FileKind::npy  ? "not a NumPy file"
                                            : "not a zip archive");
}

bool has_wildcards(const std::string& path) { return path.find_first_of("*?[") != std::string::npos; }

std::optional<FileInfo> status_of_data(const std::string& path) {
  const Location location(path);
  const auto local = location.local_path();
  const bool is_readable = !local || access(local->c_str(), R_OK) == 0;
  const int cause = is_readable ? ENOENT : errno;
  auto found = is_readable ? location.status() : std::nullopt;
  if (!found && !has_wildcards(path))
    throw bad_input("cannot read {}: {}.", location.url(), system_message(cause));
  return found;
}

DataFiles visible_files_in(const Location& folder, Depth depth) {
  DataFiles files;
  for (const FileInfo& entry : folder.list(depth)) {
    if (!entry.is_folder && !is_hidden(entry.name)) files.push_back({entry.name, folder / entry.name});
  }
  sort_naturally(files);
  return files;
}

DataFiles files_matching(const std::string& pattern) {
  // A folder such as "run[1]" stands for itself.
  std::size_t start = pattern.rfind('/', pattern.find_first_of("*?[")) + 1;
  const auto folder = [&](std::size_t end) { return Location(end == 0 ? "." : pattern.substr(0, end)); };
  for (auto slash = pattern.find('/', start); slash != std::string::npos && folder(slash + 1).is_folder();
       slash = pattern.find('/', start)) {
    start = slash + 1;
  }
  std::vector<std::string> parts = split(pattern.substr(start), '/');
  std::erase(parts, "");
  if (parts.back() == "**") parts.emplace_back("*");
  DataFiles files;
  add_matches({"", folder(start)}, parts, files);
  if (files.empty()) throw bad_input("no file matches {}.", pattern);
  sort_naturally(files);
  return files;
}

DataFiles data_files_in(const Location& folder) {
  DataFiles all;
  for (const Depth depth : {Depth::one_level, Depth::recursive}) {
    all = visible_files_in(folder, depth);
    if (DataFiles files = best_kind_of(all); !files.empty()) return files;
  }
  if (const auto path = all.empty() ? std::nullopt : all.back().location.local_path())
    refuse_foreign_format(ByteFile(*path, *path).text_at(0, 512), all.back().location.url());
  throw bad_input(
      "{} has no HDF5, NumPy or CSV file, and no file like train-images-idx3-ubyte(.gz). It holds {}.",
      folder.url(), format_list(names_of(all), 8));
}

KeptSplit keep_split(DataFiles& files, Split wanted) {
  std::map<NameSense::NamedSplit, DataFiles> splits;
  for (DataFile& file : files) splits[NameSense(file.name).split].push_back(std::move(file));
  const std::vector<NameSense::NamedSplit> order = splits_for(wanted);
  const auto chosen = *std::ranges::find_if(order, [&](auto split) { return splits.contains(split); });
  KeptSplit kept{splits.contains(NameSense::test) &&
                     (splits.contains(NameSense::training) || splits.contains(NameSense::unsaid)),
                 {},
                 {}};
  for (const auto& [split, others] : splits) {
    for (std::size_t i = 0; split != chosen && i < others.size(); ++i)
      kept.left_out.push_back(others[i].name);
  }
  if (wanted == Split::training && splits.contains(NameSense::unsaid) && splits.size() > 1) {
    kept.warning = fmt::format(
        "only some of the names say what a file is for, and training leaves out {}. If that "
        "is wrong, rename the files.",
        format_list(kept.left_out, 4));
  }
  if (chosen <= NameSense::training && splits.contains(NameSense::validation))
    kept.validation_split = splits[NameSense::validation].front().name;
  files = std::move(splits[chosen]);
  return kept;
}

void KeptSplit::report(TableInfo& table, const DataFiles& kept, const std::string& source) const {
  table.has_test_split = table.has_test_split || has_test_split;
  if (!validation_split.empty()) table.validation_split = validation_split;
  if (!warning.empty()) table.warnings.emplace_back(source + ": " + warning);
  if (kept.size() + left_out.size() == 1) return;
  table.notes.insert(table.notes.begin(),
                     fmt::format("{}: reading {}{}.", source, describe_files(kept),
                                 left_out.empty() ? "" : ", and not " + format_list(left_out, 4)));
}

std::string describe_files(const DataFiles& files) {
  if (files.size() == 1) return files.front().name;
  return fmt::format("{}, from {} to {}", counted(std::ssize(files), "file"), files.front().name,
                     files.back().name);
}

std::optional<IdxFiles> choose_idx_files(const DataFiles& files, Split split, const std::string& source) {
  if (!is_idx_name(files.front().name)) return std::nullopt;
  const bool has_test_split =
      !idx_files(files, Split::test, "images").empty() || !idx_files(files, Split::test, "labels").empty();
  if (!has_test_split) split = Split::training;
  const auto only = [&](const char* kind, int dimensions) {
    const DataFiles found = idx_files(files, split, kind);
    if (found.size() == 1) return found.front().location;
    if (found.size() > 1)
      throw bad_input("{} holds {}. Keep one data set in a folder.", source, format_list(names_of(found)));
    throw bad_input("{} has no file like {}-{}-idx{}-ubyte(.gz). It holds {}.", source,
                    split == Split::training ? "train" : "t10k", kind, dimensions,
                    format_list(names_of(files), 8));
  };
  return IdxFiles{only("images", 3), only("labels", 1), has_test_split};
}

std::optional<Location> labels_beside(const Location& features) {
  const auto ending_of = [](const std::string& name) {
    return name.substr(std::min(name.rfind('.'), name.size()));
  };
  const auto sense_of = [](const std::string& name) { return NameSense(name.substr(0, name.rfind('.'))); };
  const NameSense own = sense_of(features.name());
  std::vector<std::string> found;
  for (const FileInfo& entry : features.parent().list()) {
    const NameSense other = sense_of(entry.name);
    const bool is_partner =
        own.role == NameSense::features && other.role == NameSense::labels && other.split == own.split;
    if (is_partner && lower_case(ending_of(entry.name)) == lower_case(ending_of(features.name())))
      found.push_back(entry.name);
  }
  return found.size() == 1 ? std::optional(features.parent() / found.front()) : std::nullopt;
}

std::optional<NamedFile> file_named_by(const std::string& option) {
  const auto is_file = [](const std::string& name) {
    const std::string lower = lower_case(name);
    return kind_by_name(name) != FileKind::other || lower.ends_with(".txt") || lower.ends_with(".nc") ||
           lower.ends_with(".dat");
  };
  if (is_file(option)) return NamedFile{option, ""};
  for (std::size_t colon = option.find(':'); colon != std::string::npos;
       colon = option.find(':', colon + 1)) {
    if (is_file(option.substr(0, colon))) return NamedFile{option.substr(0, colon), option.substr(colon + 1)};
  }
  return std::nullopt;
}

}  // namespace codistill
