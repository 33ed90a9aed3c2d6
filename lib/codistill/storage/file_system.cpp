#include "codistill/storage/file_system.hpp"

#include "codistill/core/error.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/leftovers.hpp"

namespace codistill {

bool FileSystem::create(const std::string& path, InputFile& /*content*/) {
  throw RefusedRequest(storage_error("cannot write {}: it lies in an archive.", url_of(path)));
}

void FileSystem::remove_leftovers(const std::string& folder, const NameTest& is_ours) {
  for (const FileInfo& entry : list(folder)) {
    if (entry.is_folder || !is_temporary_name(entry.name)) continue;
    const auto target = target_of_temporary(entry.name);
    if (!target || is_ours(*target)) remove(joined(folder, entry.name), false);
  }
}

void TextInput::read(Index offset, std::span<std::byte> to) {
  require_within(*this, {offset, std::ssize(to)}, "a text");
  text_.copy(reinterpret_cast<char*>(to.data()), to.size(), offset);
}

void read_in_pieces(InputFile& file, const std::function<void(std::string_view)>& take) {
  for (const Range piece : Range{0, file.size()}.blocks(8 << 20)) take(file.text_at(piece));
}

void require_within(const InputFile& file, Range bytes, const std::string& url) {
  if (bytes.first < 0 || bytes.count > file.size() - bytes.first) {
    throw storage_error("cannot read {}: it ends after {} bytes.", url, file.size());
  }
}

std::string joined(const std::string& folder, const std::string& name) {
  return folder.empty() || name.empty() || folder.ends_with('/') ? folder + name : folder + "/" + name;
}

}  // namespace codistill
