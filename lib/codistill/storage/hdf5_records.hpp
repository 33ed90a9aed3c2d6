#pragma once

#include "codistill/storage/hdf5_dataset.hpp"

namespace codistill::hdf5 {

/// A one-dimensional dataset of a compound type. It keeps the records that were read last, since their fields
/// are asked for one after another.
class Records : public Dataset {
 public:
  struct Field {
    std::string name;
    Shape shape;  ///< Empty for a single value.
    Stored stored;
    std::map<double, std::string> enum_names;

    bool is_readable() const { return stored != Stored::other && stored != Stored::record; }
  };

  explicit Records(Dataset dataset);

  const std::vector<Field>& fields() const { return fields_; }
  /// Only these are read. They must be readable, and their texts no longer than `longest`.
  void choose(const std::vector<Index>& fields, Index longest);
  /// Each gives [rows, the field's shape]. T is uint8_t, int64_t, float or double.
  template <class T>
  void read_field(Index field, Range rows, T* values);
  std::vector<std::string> read_field_texts(Index field, Range rows);

 private:
  struct Slot {
    Index offset, value_bytes;
    bool is_pointer;
  };

  Handle value_type(Index field) const;
  /// visit(address) for each value.
  template <class Visit>
  void for_each_value(Index field, Range rows, Visit visit);
  void load(Range rows);

  std::vector<Field> fields_;
  std::map<Index, Slot> slots_;  ///< In a record in memory.
  Handle memory_type_;
  Index record_bytes_ = 0;
  Range loaded_;
  std::vector<char> records_;
  std::vector<std::string> texts_;  ///< Of variable length. The records hold their numbers.
};

}  // namespace codistill::hdf5
