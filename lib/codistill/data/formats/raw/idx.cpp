#include <array>

#include "codistill/core/error.hpp"
#include "codistill/data/formats/raw/raw_array.hpp"

namespace codistill {

// Two zero bytes, a type code, a dimension count, the extents, the values; all big-endian.
std::unique_ptr<Array> open_idx(const std::string& path, const std::string& shown_as) {
  auto file = std::make_unique<ByteFile>(path, shown_as);
  std::array<std::uint8_t, 4> bytes{};
  file->read(0, bytes.data(), 4);
  const std::map<int, std::pair<char, Index>> types{{0x08, {'u', 1}}, {0x09, {'i', 1}}, {0x0B, {'i', 2}},
                                                    {0x0C, {'i', 4}}, {0x0D, {'f', 4}}, {0x0E, {'f', 8}}};
  const auto type = types.find(bytes[2]);
  if (bytes[0] != 0 || bytes[1] != 0 || type == types.end()) {
    throw bad_input("{} is not an IDX file: it starts with the bytes {:02x} {:02x} {:02x}.", shown_as,
                    bytes[0], bytes[1], bytes[2]);
  }
  RawHeader header{
      .kind = type->second.first, .bytes = type->second.second, .is_big_endian = true, .offset = 4};
  header.shape.resize(bytes[3]);
  for (Index& extent : header.shape) {
    file->read(header.offset, bytes.data(), 4);
    header.offset += 4;
    for (const std::uint8_t byte : bytes) extent = extent << 8 | byte;
  }
  return raw_array(std::move(file), header);
}

}  // namespace codistill
