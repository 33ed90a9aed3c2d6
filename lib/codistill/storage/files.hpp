#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codistill/core/index.hpp"

// Local files. Every failure is an Error with the path, the cause and the exit code for storage.
namespace codistill {

class OpenFile {
 public:
  /// `flags` as for open(2). Errors name `shown_as`, if it is given.
  OpenFile(const std::string& path, int flags, const std::string& shown_as = "");
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  int descriptor() const { return descriptor_; }
  void write(std::string_view text) const;
  /// As they lie in memory.
  template <class Values>
  void write_values(const Values& values) const {
    write({reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()});
  }
  void write_at(Index offset, std::string_view text) const;
  /// For a file that other nodes write at the same time. `writer` differs for each.
  void share_with_other_writers(int writer) const;
  void truncate(Index bytes) const;
  /// Claims the disk's blocks now, so that no later write can find it full.
  void reserve(Index bytes) const;
  /// Starts these bytes on their way to the disk; with `wait`, returns when they are there.
  void write_back(Range bytes, bool wait) const;
  /// Appends to a large file that it alone has written, without letting unwritten pages pile up. The final
  /// sync could otherwise take so long that it looks like a hang.
  void write_steadily(std::string_view text) const;
  void sync() const;

 private:
  void check(bool succeeded, const char* action) const;

  std::string path_;
  int descriptor_;
  mutable Range last_written_;
};

bool path_exists(const std::string& path);
bool is_folder(const std::string& path);
bool is_regular_file(const std::string& path);
std::string absolute_path(const std::string& path);
std::string parent_of(const std::string& path);
/// The last part of a path or URL.
std::string file_name(std::string_view path);
Index file_size(const std::string& path);
double seconds_since_modified(const std::string& path);

/// A network file system may take a moment to show what another node has made, so this asks for some seconds.
bool wait_until_visible(const std::function<bool()>& is_visible);

/// The names in a folder, sorted; none if it does not exist.
std::vector<std::string> list_folder(const std::string& path);
std::optional<std::string> read_file(const std::string& path);
void make_folders(const std::string& path);
void remove_file(const std::string& path);

/// A hidden name beside `path`, which no other process will choose.
std::string temporary_name_for(const std::string& path);
bool is_temporary_name(std::string_view name);
void remove_temporary_files(const std::string& folder);

/// Renames, and syncs the folder so that the new name outlives a power cut.
void rename_durably(const std::string& from, const std::string& to);

/// Readers see the old content or the new, never a part.
void replace_file(const std::string& path, std::string_view content);

}  // namespace codistill
