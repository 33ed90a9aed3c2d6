#pragma once

#include "codistill/data/table.hpp"
#include "codistill/storage/hdf5_file.hpp"
#include "codistill/storage/output_file.hpp"

namespace codistill {

/// The names in a file of `codistill pack`. A test or validation split has the datasets of its rows in a
/// group.
namespace packed {
/// Version 2 has categories, missing values or weights, which a reader of version 1 would misread. Version 3
/// holds tokens.
constexpr Index kNewestVersion = 2;
constexpr const char* kVersionAttribute = "pack_version";
constexpr const char* kLabelColumn = "label_column";
constexpr const char* kLabelColumns = "label_columns";
constexpr const char* kSampleShape = "sample_shape";
constexpr const char* kLabelShape = "label_shape";
constexpr const char* kTask = "task";
constexpr const char* kMissing = "missing";
constexpr const char* kMissingTargets = "missing_targets";
constexpr const char* kArrays = "arrays";
constexpr const char* kColumns = "columns";
constexpr const char* kCategories = "categories";
constexpr const char* kUnits = "column_units";
constexpr const char* kClasses = "classes";
constexpr const char* kClassNumbers = "class_numbers";
constexpr const char* kWeights = "sample_weight";
constexpr const char* kKeptGroup = "kept/";
constexpr const char* kTestGroup = "test/";
constexpr const char* kValidationGroup = "validation/";

/// The group that serves a split, of those that a file `has`. The training rows are in none.
std::string group_for(Split split, const std::function<bool(const std::string& group)>& has);
}  // namespace packed

/// Writes a packed file of at most so many bytes, which `fill` gives its content.
void write_packed_file(const OutputFile& output, Index bytes, Index version,
                       const std::function<void(const hdf5::File&)>& fill);

/// For the file at `path`, whose root has these attributes.
std::unique_ptr<Table> open_packed(const hdf5::File& file, const hdf5::Attributes& attributes,
                                   const std::string& path, const TableSource& source);

}  // namespace codistill
