#include "codistill/storage/backends/remote/remote_file_system.hpp"

#include "codistill/core/error.hpp"

namespace codistill {

std::shared_ptr<FileSystem> remote_file_system(const std::string& scheme, const std::string& authority) {
  return scheme == "s3" ? s3_file_system(authority) : webhdfs_file_system(scheme == "swebhdfs", authority);
}

RemoteInput::RemoteInput(std::string url, const std::optional<FileInfo>& found, Fetch fetch)
    : url_(std::move(url)), size_(found ? found->bytes : 0), fetch_(std::move(fetch)) {
  if (!found) throw MissingFile(storage_error("cannot open {}: it does not exist.", url_));
  if (found->is_folder) throw storage_error("{} is not a regular file.", url_);
}

void RemoteInput::read(Index offset, std::span<std::byte> to) {
  // A broken connection then costs one piece.
  constexpr Index kRequestBytes = 32 << 20;
  require_within(*this, {offset, std::ssize(to)}, url_);
  for (const Range piece : Range{0, std::ssize(to)}.blocks(kRequestBytes)) {
    fetch_(offset + piece.first, to.subspan(piece.first, piece.count));
  }
}

bool is_entry_name(const std::string& name) {
  return !name.empty() && name != "." && name != ".." && name.find('/') == std::string::npos;
}

}  // namespace codistill
