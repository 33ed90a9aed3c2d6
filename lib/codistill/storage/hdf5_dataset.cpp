#include "codistill/storage/hdf5_dataset.hpp"

#include <hdf5.h>

#include <cerrno>
#include <vector>

namespace codistill::hdf5 {

std::int64_t native(Type type) {
  if (type == Type::uint8) return H5T_NATIVE_UINT8;
  return type == Type::float32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE;
}

Attributes Object::attributes() const {
  constexpr const char* kAction = "read the attributes of";
  std::vector<std::string> names;
  const auto collect = [](hid_t, const char* name, const H5A_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  // The library's own order needs no table, which version 1.10 frees twice when the file is damaged.
  checker_.check(H5Aiterate2(handle_, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &names), kAction);

  Attributes found;
  for (const std::string& name : names) {
    const Handle attribute = checker_.own(H5Aopen(handle_, name.c_str(), H5P_DEFAULT), kAction);
    const Handle type = checker_.own(H5Aget_type(attribute), kAction);
    if (H5Sget_simple_extent_npoints(checker_.own(H5Aget_space(attribute), kAction)) != 1) continue;
    if (H5Tget_class(type) == H5T_INTEGER) {
      Index number = 0;
      checker_.check(H5Aread(attribute, H5T_NATIVE_INT64, &number), kAction);
      found[name] = number;
    } else if (H5Tget_class(type) == H5T_STRING && H5Tis_variable_str(type) == 0) {
      std::string text(H5Tget_size(type), '\0');
      checker_.check(H5Aread(attribute, type, text.data()), kAction);
      found[name] = text.substr(0, text.find('\0'));
    }
  }
  return found;
}

void Object::set_attribute(const std::string& name, const Attribute& value) const {
  const auto* text = std::get_if<std::string>(&value);
  // Of fixed length, because HDF5 keeps other strings in a heap that has no checksum.
  const Handle type = checker_.own(H5Tcopy(text != nullptr ? H5T_C_S1 : H5T_NATIVE_INT64), "write");
  if (text != nullptr) {
    checker_.check(H5Tset_size(type, text->size() + 1), "write");
    checker_.check(H5Tset_cset(type, H5T_CSET_UTF8), "write");
  }
  const Handle scalar = checker_.own(H5Screate(H5S_SCALAR), "write");
  const Handle attribute =
      checker_.own(H5Acreate2(handle_, name.c_str(), type, scalar, H5P_DEFAULT, H5P_DEFAULT), "write");
  const void* data = text != nullptr ? static_cast<const void*>(text->c_str()) : &std::get<Index>(value);
  checker_.check(H5Awrite(attribute, type, data), "write");
}

Dataset::Dataset(Handle handle, Checker checker) : Object(std::move(handle), std::move(checker)) {
  const Handle space = checker_.own(H5Dget_space(handle_), "read");
  std::vector<hsize_t> extents(checker_.check(H5Sget_simple_extent_ndims(space), "read"));
  checker_.check(H5Sget_simple_extent_dims(space, extents.data(), nullptr), "read");
  shape_.assign(extents.begin(), extents.end());
}

Stored Dataset::stored() const {
  const Handle type = checker_.own(H5Dget_type(handle_), "read");
  const auto bytes = H5Tget_size(type);
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
      return bytes == 1 && H5Tget_sign(type) == H5T_SGN_NONE ? Stored::uint8 : Stored::integer;
    case H5T_ENUM: return Stored::integer;
    case H5T_STRING: return Stored::text;
    case H5T_FLOAT:
      if (bytes == 4) return Stored::float32;
      return bytes == 8 ? Stored::float64 : Stored::other_float;
    default: return Stored::other;
  }
}

Index Dataset::offset() const { return checker_.check(static_cast<Index>(H5Dget_offset(handle_)), "locate"); }

std::vector<std::string> Dataset::source_files() const {
  const Handle properties = checker_.own(H5Dget_create_plist(handle_), "read");
  std::size_t count = 0;
  if (H5Pget_layout(properties) == H5D_VIRTUAL) {
    checker_.check(H5Pget_virtual_count(properties, &count), "read");
  }
  std::vector<std::string> files;
  for (std::size_t i = 0; i < count; ++i) {
    std::string name(checker_.check(H5Pget_virtual_filename(properties, i, nullptr, 0), "read"), '\0');
    H5Pget_virtual_filename(properties, i, name.data(), name.size() + 1);
    const bool is_pattern = name.find('%') != std::string::npos;
    if (name != "." && !is_pattern) files.push_back(name);
  }
  return files;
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
  for_each_box(elements, [&](hid_t in_memory, hid_t in_file, Index offset) {
    void* to = static_cast<std::byte*>(values) + offset * size_of(type);
    checker_.check(H5Dread(handle_, native(type), in_memory, in_file, H5P_DEFAULT, to), "read");
  });
}

// Independent transfers, which are the default: a collective one can report success on a full disk.
void Dataset::write(Range elements, Type type, const void* values) const {
  for_each_box(elements, [&](hid_t in_memory, hid_t in_file, Index offset) {
    const void* from = static_cast<const std::byte*>(values) + offset * size_of(type);
    checker_.check(H5Dwrite(handle_, native(type), in_memory, in_file, H5P_DEFAULT, from), "write");
  });
}

}  // namespace codistill::hdf5
