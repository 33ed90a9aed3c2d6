#include "codistill/storage/hdf5_dataset.hpp"

#include <hdf5.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

namespace codistill::hdf5 {

std::int64_t native(Type type) {
  if (type == Type::uint8) return H5T_NATIVE_UINT8;
  if (type == Type::int64) return H5T_NATIVE_INT64;
  if (type == Type::int32) return H5T_NATIVE_INT32;
  return type == Type::float32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE;
}

Dataset::Dataset(Handle handle, Checker checker) : Object(std::move(handle), std::move(checker)) {
  const Handle space = checker_.own(H5Dget_space(handle_), "read");
  std::vector<hsize_t> extents(checker_.check(H5Sget_simple_extent_ndims(space), "read"));
  checker_.check(H5Sget_simple_extent_dims(space, extents.data(), nullptr), "read");
  shape_.assign(extents.begin(), extents.end());
}

Stored Dataset::stored() const {
  const Lock lock;
  return stored_as(checker_.own(H5Dget_type(handle_), "read"));
}

Stored Dataset::stored_as(const Handle& type) {
  const auto bytes = H5Tget_size(type);
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
      return bytes == 1 && H5Tget_sign(type) == H5T_SGN_NONE ? Stored::uint8 : Stored::integer;
    case H5T_ENUM: return Stored::integer;
    case H5T_BITFIELD: return bytes == 1 ? Stored::bits : Stored::other;
    case H5T_COMPOUND: return Stored::record;
    case H5T_STRING: return Stored::text;
    case H5T_FLOAT:
      if (bytes == 4) return Stored::float32;
      return bytes == 8 ? Stored::float64 : Stored::other_float;
    default: return Stored::other;
  }
}

Index Dataset::value_bytes() const {
  const Lock lock;
  return static_cast<Index>(H5Tget_size(checker_.own(H5Dget_type(handle_), "read")));
}

bool Dataset::is_signed() const {
  const Lock lock;
  return H5Tget_sign(checker_.own(H5Dget_type(handle_), "read")) == H5T_SGN_2;
}

Index Dataset::offset() const {
  const Lock lock;
  return checker_.check(static_cast<Index>(H5Dget_offset(handle_)), "locate");
}

std::optional<Index> Dataset::stored_bytes() const {
  const Lock lock;
  const Handle properties = checker_.own(H5Dget_create_plist(handle_), "read");
  if (H5Pget_layout(properties) == H5D_VIRTUAL || H5Pget_external_count(properties) > 0) return std::nullopt;
  return static_cast<Index>(H5Dget_storage_size(handle_));
}

Shape Dataset::chunk_shape() const {
  const Lock lock;
  const Handle properties = checker_.own(H5Dget_create_plist(handle_), "read");
  if (H5Pget_layout(properties) != H5D_CHUNKED) return {};
  std::vector<hsize_t> extents(shape_.size());
  checker_.check(H5Pget_chunk(properties, static_cast<int>(extents.size()), extents.data()), "read");
  return {extents.begin(), extents.end()};
}

bool Dataset::needs_whole_chunks() const {
  const Lock lock;
  const Shape chunk = chunk_shape();
  if (!chunk.empty() && !std::equal(chunk.begin() + 1, chunk.end(), shape_.begin() + 1)) return true;
  return H5Pget_nfilters(checker_.own(H5Dget_create_plist(handle_), "read")) > 0;
}

std::map<double, std::string> Dataset::enum_names() const {
  const Lock lock;
  return enum_names_of(checker_.own(H5Dget_type(handle_), "read"));
}

std::map<double, std::string> Dataset::enum_names_of(const Handle& type) const {
  std::map<double, std::string> names;
  if (H5Tget_class(type) != H5T_ENUM || H5Tget_size(type) > sizeof(double)) return names;
  const Handle base = checker_.own(H5Tget_super(type), "read");
  for (int member = 0; member < H5Tget_nmembers(type); ++member) {
    double value = 0;
    checker_.check(H5Tget_member_value(type, member, &value), "read");
    checker_.check(H5Tconvert(base, H5T_NATIVE_DOUBLE, 1, &value, nullptr, H5P_DEFAULT), "read");
    char* name = H5Tget_member_name(type, member);
    names[value] = name != nullptr ? name : "";
    H5free_memory(name);
  }
  return names;
}

// A run of elements is a few boxes: the rest of a row, whole rows, the start of a row, and so on for more
// dimensions.
template <class Transfer>
void Dataset::for_each_box(Range elements, Transfer transfer) const {
  const auto dimensions = static_cast<int>(shape_.size());
  const Handle in_file = checker_.own(H5Dget_space(handle_), "select from");
  for (Index at = elements.first; at < elements.end();) {
    std::vector<hsize_t> start(dimensions);
    std::vector<hsize_t> count(dimensions, 1);
    Index covered = 1;
    Index stride = 1;
    for (int d = dimensions - 1; d >= 0; stride *= shape_[d--]) {
      const Index position = at / stride % shape_[d];
      start[d] = position;
      if (covered < stride || elements.end() - at < stride) continue;
      const Index steps = std::min(shape_[d] - position, (elements.end() - at) / stride);
      count[d] = steps;
      covered = steps * stride;
    }
    if (dimensions > 0) {
      checker_.check(
          H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr),
          "select from");
    }
    errno = 0;
    transfer(checker_.own(H5Screate_simple(dimensions, count.data(), nullptr), "select from"), in_file,
             at - elements.first);
    at += covered;
  }
}

void Dataset::read(Range elements, Type type, void* values) const {
  const Lock lock;
  if (transfer_ < 0) {
    // To convert even a few values, the library would clear a buffer of 1 MB.
    transfer_ = checker_.own(H5Pcreate(H5P_DATASET_XFER), "read");
    checker_.check(H5Pset_buffer(transfer_, 64 << 10, nullptr, nullptr), "read");
  }
  for_each_box(elements, [&](hid_t in_memory, hid_t in_file, Index offset) {
    void* to = static_cast<std::byte*>(values) + offset * size_of(type);
    check_read(H5Dread(handle_, native(type), in_memory, in_file, transfer_, to));
  });
}

void Dataset::read_as(Range elements, std::int64_t memory_type, void* values) const {
  const Lock lock;
  for_each_box(elements, [&](hid_t in_memory, hid_t in_file, Index offset) {
    void* to = static_cast<std::byte*>(values) + offset * H5Tget_size(memory_type);
    check_read(H5Dread(handle_, memory_type, in_memory, in_file, H5P_DEFAULT, to));
  });
}

void Dataset::read_bits(Range elements, std::uint8_t* values) const {
  const Lock lock;
  read_as(elements, H5T_NATIVE_B8, values);
}

void Dataset::read_columns(Range columns, Type type, void* values) const {
  const Lock lock;
  std::vector<hsize_t> start(shape_.size());
  std::vector<hsize_t> count(shape_.begin(), shape_.end());
  start.back() = columns.first;
  count.back() = columns.count;
  const Handle in_file = checker_.own(H5Dget_space(handle_), "select from");
  checker_.check(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr),
                 "select from");
  const Handle in_memory =
      checker_.own(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr), "select from");
  errno = 0;
  check_read(H5Dread(handle_, native(type), in_memory, in_file, H5P_DEFAULT, values));
}

std::vector<std::string> Dataset::read_texts(Range elements, Index longest) const {
  const Lock lock;
  const Handle type = checker_.own(H5Dget_type(handle_), "read");
  const bool varies = H5Tis_variable_str(type) > 0;
  const auto size = static_cast<Index>(H5Tget_size(type));
  const auto require_short = [&](Index bytes) {
    if (bytes <= longest) return;
    throw Error(checker_.code, "{} holds a text of {} bytes, but the limit is {}.", source(), bytes, longest);
  };
  if (!varies) require_short(size);
  std::vector<std::string> texts;
  for_each_box(elements, [&](hid_t in_memory, hid_t in_file, Index) {
    const Index count = H5Sget_simple_extent_npoints(in_memory);
    if (varies) {
      std::vector<char*> pointers(count);
      check_read(H5Dread(handle_, type, in_memory, in_file, H5P_DEFAULT, pointers.data()));
      for (char* text : pointers) {
        texts.emplace_back(text != nullptr ? text : "");
        H5free_memory(text);
      }
      return;
    }
    std::string padded(count * size, '\0');
    check_read(H5Dread(handle_, type, in_memory, in_file, H5P_DEFAULT, padded.data()));
    const bool has_spaces = H5Tget_strpad(type) == H5T_STR_SPACEPAD;
    for (Index i = 0; i < count; ++i) {
      std::string& text = texts.emplace_back(&padded[i * size], strnlen(&padded[i * size], size));
      if (has_spaces) text.erase(text.find_last_not_of(' ') + 1);
    }
  });
  for (const std::string& text : texts) require_short(std::ssize(text));
  return texts;
}

void Dataset::write_texts(Index first, std::span<const std::string> texts) const {
  const Lock lock;
  const Handle type = checker_.own(H5Dget_type(handle_), "write");
  const std::size_t size = H5Tget_size(type);
  std::string padded(texts.size() * size, '\0');
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i].copy(&padded[i * size], size);
  for_each_box({first, std::ssize(texts)}, [&](hid_t in_memory, hid_t in_file, Index offset) {
    checker_.check(H5Dwrite(handle_, type, in_memory, in_file, H5P_DEFAULT, &padded[offset * size]), "write");
  });
}

// A filter is missed only when a read fails, because writers skip an optional one where it gains nothing.
void Dataset::check_read(int status) const {
  if (status >= 0) return;
  try {
    checker_.fail("read");
  } catch (const Error&) {
    const Handle properties = checker_.own(H5Dget_create_plist(handle_), "read");
    for (int i = 0; i < H5Pget_nfilters(properties); ++i) {
      std::array<char, 64> name{};
      std::size_t parameters = 0;
      const H5Z_filter_t filter =
          H5Pget_filter2(properties, i, nullptr, &parameters, nullptr, name.size() - 1, name.data(), nullptr);
      if (filter < 0 || H5Zfilter_avail(filter) > 0) continue;
      throw Error(
          checker_.code,
          "{} is compressed with the filter \"{}\" (number {}), which this HDF5 lacks. Save it again with "
          "compression=\"gzip\" or without compression, or set HDF5_PLUGIN_PATH to a folder that holds "
          "the filter's plugin.",
          source(), name.data(), filter);
    }
    throw;
  }
}

// Independent transfers, which are the default: a collective one can report success on a full disk.
void Dataset::write(Range elements, Type type, const void* values) const {
  const Lock lock;
  for_each_box(elements, [&](hid_t in_memory, hid_t in_file, Index offset) {
    const void* from = static_cast<const std::byte*>(values) + offset * size_of(type);
    checker_.check(H5Dwrite(handle_, native(type), in_memory, in_file, H5P_DEFAULT, from), "write");
  });
}

}  // namespace codistill::hdf5
