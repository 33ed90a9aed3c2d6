#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>

#include "codistill/core/index.hpp"
#include "codistill/storage/hdf5_handle.hpp"

namespace codistill::hdf5 {

/// No single transfer is larger: old MPI-IO fails at 2 GB, and the heartbeat is updated between pieces.
constexpr Index kPieceBytes = Index{16} << 20;

/// Types in memory.
enum class Type { uint8 = 1, float32 = 4, float64 = 8, int64, int32 };
constexpr Index size_of(Type type) {
  return type == Type::int64 ? 8 : type == Type::int32 ? 4 : static_cast<Index>(type);
}

constexpr Blocks pieces_of(Range elements, Type type) { return elements.blocks(kPieceBytes / size_of(type)); }

/// Types in a file. `bits` is a bit field of one byte, as PyTables stores booleans.
enum class Stored { uint8, integer, float32, float64, other_float, text, other, bits, record };

using Attribute = std::variant<Index, std::string>;
using Attributes = std::map<std::string, Attribute>;

/// Empty if there is no such attribute, or it is a number.
inline std::string text_in(const Attributes& attributes, const std::string& name) {
  const auto found = attributes.find(name);
  return found != attributes.end() && found->second.index() == 1 ? std::get<std::string>(found->second) : "";
}

/// A group or a dataset.
class Object {
 public:
  Object(Handle handle, Checker checker) : handle_(std::move(handle)), checker_(std::move(checker)) {}

  /// "file.h5" or "file.h5:/x".
  const std::string& source() const { return checker_.source; }

  /// Those that are one integer or one string of fixed length.
  Attributes attributes() const;
  bool has_attribute(const std::string& name) const;
  /// Each is empty unless there is an attribute of that name and kind.
  std::vector<double> numbers(const std::string& name) const;
  std::string text(const std::string& name) const;
  void set_attribute(const std::string& name, const Attribute& value) const;

 protected:
  Handle handle_;
  Checker checker_;
};

class Dataset : public Object {
 public:
  Dataset(Handle handle, Checker checker);

  const Shape& shape() const { return shape_; }
  Stored stored() const;
  Index value_bytes() const;
  bool is_signed() const;
  /// The file that holds it, which is another than was opened if an external link leads to it.
  std::string file_path() const;
  /// Where a virtual dataset takes its values from, as it names them: files, of which "." is its own, and
  /// datasets in those. Patterns are left out.
  std::set<std::pair<std::string, std::string>> sources() const;
  /// The plain files in which a dataset with external storage keeps its values, as it names them.
  std::vector<std::string> raw_files() const;
  /// Ranges of the first dimension for which the file has no storage, and no source if it is virtual.
  std::vector<Range> unwritten_rows() const;
  /// Only if its writer has set one.
  std::optional<double> fill_value() const;
  /// Where a contiguous dataset's values start in the file.
  Index offset() const;
  /// The bytes that the values take in this file; nothing if they lie in other files.
  std::optional<Index> stored_bytes() const;
  /// The shape of its chunks; empty if it has none.
  Shape chunk_shape() const;
  /// Whether its chunks are compressed, or cut through rows.
  bool needs_whole_chunks() const;
  /// The names of an enumeration's values; none for other types.
  std::map<double, std::string> enum_names() const;

  /// Elements are counted in row-major order, whatever the shape. The library converts between the types.
  void read(Range elements, Type type, void* values) const;
  void write(Range elements, Type type, const void* values) const;
  /// The library converts a bit field to nothing else.
  void read_bits(Range elements, std::uint8_t* values) const;
  /// A range of the last dimension with all of the others, in row-major order.
  void read_columns(Range columns, Type type, void* values) const;

  /// Of fixed or variable length, without their padding. One above `longest` bytes is an error.
  std::vector<std::string> read_texts(Range elements, Index longest) const;
  /// For a dataset of File::create_texts().
  void write_texts(Index first, std::span<const std::string> texts) const;

 protected:
  static Stored stored_as(const Handle& type);
  std::map<double, std::string> enum_names_of(const Handle& type) const;
  void read_as(Range elements, std::int64_t memory_type, void* values) const;

 private:
  template <class Transfer>
  void for_each_box(Range elements, Transfer transfer) const;
  void check_read(int status) const;

  Shape shape_;
  mutable Handle transfer_;
};

/// The library's identifier of a type.
std::int64_t native(Type type);

}  // namespace codistill::hdf5
