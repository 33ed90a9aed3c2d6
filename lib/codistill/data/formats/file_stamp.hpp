#pragma once

#include <array>
#include <string>
#include <type_traits>

#include "codistill/core/index.hpp"

namespace codistill {

/// A data file's identity, size and time of change when it was opened. Data is read many times and for days,
/// and a file that has changed meanwhile gives other rows without an error: HDF5 reads zeros past its end.
class FileStamp {
 public:
  FileStamp(std::string path, std::string shown_as);

  /// Call it after a read, whether that has failed or not. A write sets the time before it changes a byte.
  void require_unchanged() const;

 private:
  enum Fact { inode, bytes, seconds, nanoseconds };
  using Facts = std::array<Index, 4>;

  /// All -1 if the file cannot be reached.
  Facts facts_now() const;

  std::string path_;
  std::string shown_as_;
  Facts facts_;
};

/// Returns what `read` does, unless one of the files has changed.
template <class Stamps, class Read>
auto read_unchanged(const Stamps& stamps, Read read) {
  const auto check = [&] {
    for (const FileStamp& stamp : stamps) stamp.require_unchanged();
  };
  try {
    if constexpr (std::is_void_v<std::invoke_result_t<Read>>) {
      read();
      check();
    } else {
      auto result = read();
      check();
      return result;
    }
  } catch (...) {
    check();  // That is the cause, and the library's error only its effect.
    throw;
  }
}

}  // namespace codistill
