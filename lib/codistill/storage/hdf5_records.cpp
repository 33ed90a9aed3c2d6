#include "codistill/storage/hdf5_records.hpp"

#include <hdf5.h>

#include <cstring>

namespace codistill::hdf5 {
namespace {

template <class T>
T value_at(const char* address) {
  T value{};
  std::memcpy(static_cast<void*>(&value), address, sizeof(T));
  return value;
}

hid_t number_type_for(Stored stored) {
  if (stored == Stored::bits) return H5T_NATIVE_B8;
  if (stored == Stored::uint8) return H5T_NATIVE_UINT8;
  if (stored == Stored::integer) return H5T_NATIVE_INT64;
  return stored == Stored::float32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE;
}

}  // namespace

Records::Records(Dataset dataset) : Dataset(std::move(dataset)) {
  const Lock lock;
  const Handle type = checker_.own(H5Dget_type(handle_), "read");
  for (int number = 0; number < H5Tget_nmembers(type); ++number) {
    const Handle member = checker_.own(H5Tget_member_type(type, number), "read");
    std::vector<hsize_t> extents(H5Tget_class(member) == H5T_ARRAY ? H5Tget_array_ndims(member) : 0);
    if (!extents.empty()) checker_.check(H5Tget_array_dims2(member, extents.data()), "read");
    char* name = H5Tget_member_name(type, number);
    const Handle value = value_type(number);
    fields_.push_back({name != nullptr ? name : "",
                       {extents.begin(), extents.end()},
                       stored_as(value),
                       enum_names_of(value)});
    H5free_memory(name);
  }
}

Handle Records::value_type(Index field) const {
  const Handle type = checker_.own(H5Dget_type(handle_), "read");
  Handle member = checker_.own(H5Tget_member_type(type, field), "read");
  return H5Tget_class(member) == H5T_ARRAY ? checker_.own(H5Tget_super(member), "read") : std::move(member);
}

void Records::choose(const std::vector<Index>& fields, Index longest) {
  const Lock lock;
  std::map<Index, Handle> types;
  for (const Index number : fields) {
    const Field& field = fields_.at(number);
    const bool is_text = field.stored == Stored::text;
    Handle type = is_text ? value_type(number) : checker_.own(H5Tcopy(number_type_for(field.stored)), "read");
    const auto bytes = static_cast<Index>(H5Tget_size(type));
    if (bytes > longest)
      throw Error(checker_.code, "{} holds a text of {} bytes, but the limit is {}.", source(), bytes,
                  longest);
    slots_[number] = {record_bytes_, bytes, is_text && H5Tis_variable_str(type) > 0};
    record_bytes_ += bytes * element_count(field.shape);
    const std::vector<hsize_t> extents(field.shape.begin(), field.shape.end());
    types[number] = extents.empty()
                        ? std::move(type)
                        : checker_.own(H5Tarray_create2(type, extents.size(), extents.data()), "read");
  }
  memory_type_ = checker_.own(H5Tcreate(H5T_COMPOUND, record_bytes_), "read");
  for (const auto& [number, type] : types)
    checker_.check(H5Tinsert(memory_type_, fields_[number].name.c_str(), slots_[number].offset, type),
                   "read");
}

void Records::load(Range rows) {
  if (loaded_.contains(rows.first) && rows.end() <= loaded_.end()) return;
  const Lock lock;
  loaded_ = {};
  texts_.clear();
  records_.assign(rows.count * record_bytes_, 0);
  read_as(rows, memory_type_, records_.data());
  for (const auto& [number, slot] : slots_) {
    const Index width = slot.is_pointer ? element_count(fields_[number].shape) : 0;
    for (Index i = 0; i < rows.count * width; ++i) {
      char* address = &records_[i / width * record_bytes_ + slot.offset + i % width * slot.value_bytes];
      char* text = value_at<char*>(address);
      const std::size_t own = texts_.size();
      texts_.emplace_back(text != nullptr ? text : "");
      H5free_memory(text);
      std::memcpy(address, &own, sizeof(own));
    }
  }
  loaded_ = rows;
}

template <class Visit>
void Records::for_each_value(Index field, Range rows, Visit visit) {
  const Slot slot = slots_.at(field);
  const Index width = element_count(fields_[field].shape);
  for (const Range some : rows.blocks(divide_up(kPieceBytes, record_bytes_))) {
    load(some);
    for (Index row = some.first - loaded_.first; row < some.end() - loaded_.first; ++row) {
      for (Index i = 0; i < width; ++i)
        visit(&records_[row * record_bytes_ + slot.offset + i * slot.value_bytes]);
    }
  }
}

template <class T>
void Records::read_field(Index field, Range rows, T* values) {
  const auto copy = [&]<class Value>(Value) {
    for_each_value(field, rows,
                   [&](const char* address) { *values++ = static_cast<T>(value_at<Value>(address)); });
  };
  const Stored stored = fields_[field].stored;
  if (stored == Stored::uint8 || stored == Stored::bits) return copy(std::uint8_t());
  if (stored == Stored::integer) return copy(std::int64_t());
  if (stored == Stored::float32) return copy(0.0F);
  copy(0.0);
}

template void Records::read_field(Index, Range, std::uint8_t*);
template void Records::read_field(Index, Range, std::int64_t*);
template void Records::read_field(Index, Range, float*);
template void Records::read_field(Index, Range, double*);

std::vector<std::string> Records::read_field_texts(Index field, Range rows) {
  const Slot slot = slots_.at(field);
  std::vector<std::string> texts;
  for_each_value(field, rows, [&](const char* address) {
    std::string& text =
        texts.emplace_back(slot.is_pointer ? texts_[value_at<std::size_t>(address)]
                                           : std::string(address, strnlen(address, slot.value_bytes)));
    text.erase(text.find_last_not_of(' ') + 1);  // Fortran pads with spaces.
  });
  return texts;
}

}  // namespace codistill::hdf5
