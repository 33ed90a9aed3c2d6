#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <memory>
#include <utility>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/readers.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

/// One array in MNIST's format: two zero bytes, a type code, a dimension count, big-endian extents, the
/// values.
class IdxFile {
 public:
  // zlib reads a file that is not gzipped as it is.
  explicit IdxFile(const std::string& path) : file_(gzopen(path.c_str(), "rb"), gzclose), header_{path, {}} {
    if (!file_) throw bad_input("cannot read {}: {}.", path, system_message(errno));
    gzbuffer(file_.get(), 1 << 18);
    std::array<std::uint8_t, 4> magic{};
    read_bytes(magic.data(), magic.size());
    type_ = magic[2];
    if (magic[0] != 0 || magic[1] != 0 || type_ < kUnsignedByte || type_ > 0x0E || type_ == 0x0A) {
      throw bad_input("{} is not an IDX file: it starts with the bytes {:02x} {:02x} {:02x}.", path, magic[0],
                      magic[1], magic[2]);
    }
    for (int d = 0; d < magic[3]; ++d) header_.shape.push_back(read_values<std::uint32_t>(1).front());
  }

  const ArrayHeader& header() const { return header_; }
  bool holds_bytes() const { return type_ == kUnsignedByte; }

  template <class T>
  void read_all(std::vector<T>& values, Pulse& pulse) {
    constexpr Index kBlock = 1 << 20;
    for (Index block = 0; block < divide_up(std::ssize(values), kBlock); ++block) {
      const Range range = Range{0, std::ssize(values)}.block(block, kBlock);
      read_block(values.data() + range.first, range.count);
      pulse.beat();
    }
    // Reading on to the end also makes zlib compare the gzip checksum.
    char surplus = 0;
    if (read_some(&surplus, 1) > 0) {
      throw bad_input("{} holds more than the shape {} in its header.", header_.place,
                      format_shape(header_.shape));
    }
  }

 private:
  static constexpr std::uint8_t kUnsignedByte = 0x08;

  template <class T>
  void read_block(T* out, Index count) {
    const auto convert = [&](const auto& stored) { std::copy(stored.begin(), stored.end(), out); };
    if constexpr (sizeof(T) == 1) return read_bytes(out, count);
    switch (type_) {
      case kUnsignedByte: return convert(read_values<std::uint8_t>(count));
      case 0x09: return convert(read_values<std::int8_t>(count));
      case 0x0B: return convert(read_values<std::int16_t>(count));
      case 0x0C: return convert(read_values<std::int32_t>(count));
      case 0x0D: return convert(read_values<float>(count));
      default: return convert(read_values<double>(count));
    }
  }

  template <class T>
  std::vector<T> read_values(Index count) {
    std::vector<T> values(count);
    read_bytes(values.data(), count * sizeof(T));
    if constexpr (std::endian::native == std::endian::little) {
      for (T& value : values) {
        std::reverse(reinterpret_cast<char*>(&value), reinterpret_cast<char*>(&value + 1));
      }
    }
    return values;
  }

  void read_bytes(void* out, std::size_t bytes) {
    if (read_some(out, bytes) < bytes) {
      throw bad_input("{} ends too early: the file is truncated.", header_.place);
    }
  }

  std::size_t read_some(void* out, std::size_t bytes) {
    const std::size_t count = gzfread(out, 1, bytes, file_.get());
    int status = Z_OK;
    const char* message = gzerror(file_.get(), &status);
    if (status != Z_OK) throw bad_input("cannot read {}. The file is damaged or truncated.", message);
    return count;
  }

  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  ArrayHeader header_;
  std::uint8_t type_ = 0;
};

/// The files of one split with `kind` in their name. A gzipped file counts only if it has not been unpacked
/// beside it.
std::vector<std::string> find_files(const std::string& folder, Split split, const char* kind) {
  const std::vector<std::string> names = list_folder(folder);
  std::vector<std::string> found;
  for (const std::string& name : names) {
    const auto says = [&](const char* word) { return lower_case(name).find(word) != std::string::npos; };
    const bool in_split = split == Split::train ? says("train") : says("t10k") || says("test");
    const bool unpacked = name.ends_with(".gz") && !found.empty() && found.back() + ".gz" == name;
    const bool is_file = !name.starts_with('.') && !is_folder(fmt::format("{}/{}", folder, name));
    if (in_split && says(kind) && says("idx") && is_file && !unpacked) found.push_back(name);
  }
  return found;
}

std::string only_file(const std::string& folder, Split split, const char* kind, int dimensions) {
  const auto found = find_files(folder, split, kind);
  if (found.size() == 1) return fmt::format("{}/{}", folder, found.front());
  if (found.size() > 1) {
    throw bad_input("{} holds {}. Keep one data set in a folder.", folder, format_list(found));
  }
  throw bad_input(
      "{} has no file like {}-{}-idx{}-ubyte(.gz). It holds {}. Give a folder of IDX files or an HDF5 file.",
      folder, split == Split::train ? "train" : "t10k", kind, dimensions,
      format_list(list_folder(folder), 8));
}

}  // namespace

bool has_idx_files(const std::string& folder, Split split) {
  return !find_files(folder, split, "images").empty() || !find_files(folder, split, "labels").empty();
}

Table read_idx_table(const TableSource& source, Pulse& pulse) {
  IdxFile images(only_file(source.path, source.split, "images", 3));
  IdxFile labels(only_file(source.path, source.split, "labels", 1));
  Table table = empty_table(images.header(), images.holds_bytes(), labels.header(), source.memory);
  std::visit([&](auto& values) { images.read_all(values, pulse); }, table.features);
  labels.read_all(table.labels, pulse);
  return table;
}

}  // namespace codistill
