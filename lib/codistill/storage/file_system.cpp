#include "codistill/storage/file_system.hpp"

#include "codistill/core/error.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {

void FileSystem::remove_leftovers(const std::string& folder, const NameTest& /*is_ours*/) {
  for (const FileInfo& entry : list(folder)) {
    if (!entry.is_folder && is_temporary_name(entry.name)) remove(joined(folder, entry.name), false);
  }
}

void TextInput::read(Index offset, std::span<std::byte> to) {
  require_within(*this, {offset, std::ssize(to)}, "a text");
  text_.copy(reinterpret_cast<char*>(to.data()), to.size(), offset);
}

void read_in_pieces(InputFile& file, Range bytes,
                    const std::function<void(std::span<const std::byte>)>& take) {
  constexpr Index kPieceBytes = 8 << 20;
  std::vector<std::byte> buffer;
  for (Index i = 0; i < divide_up(bytes.count, kPieceBytes); ++i) {
    const Range piece = bytes.block(i, kPieceBytes);
    buffer.resize(piece.count);
    file.read(piece.first, buffer);
    take(buffer);
  }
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
