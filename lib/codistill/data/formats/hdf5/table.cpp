#include "codistill/data/formats/hdf5/table.hpp"

#include <set>

#include "codistill/core/text.hpp"
#include "codistill/data/formats/hdf5/array.hpp"
#include "codistill/data/formats/hdf5/frames.hpp"
#include "codistill/data/formats/hdf5/packed.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

/// What a file holds. It is listed only once, and only when that is needed.
class Contents {
 public:
  Contents(const hdf5::File& file, const std::string& path) : file_(file), path_(path) {}

  const std::vector<std::string>& arrays() { return list().arrays_; }
  const std::vector<Frame>& frames() { return list().frames_; }

  bool has_array(const std::string& name) const {
    bool has_records = false;
    failure_of(
        [&] { has_records = file_.has(name) && file_.dataset(name).stored() == hdf5::Stored::record; });
    return file_.has(name) && !has_records;
  }

  /// NetCDF's dimensions, and what its variables list as their coordinates. Labels may be stored as the
  /// latter.
  bool is_coordinate(const std::string& name) {
    bool is_dimension = false;
    failure_of([&] {
      const hdf5::Object array = file_.object(name);
      is_dimension =
          array.text("CLASS") == "DIMENSION_SCALE" && (array.has_attribute("_Netcdf4Dimid") || name == "x");
    });
    return is_dimension || (list().coordinates_.contains(file_name(name)) &&
                            (name == "y" || NameSense(name).role != NameSense::labels));
  }

 private:
  Contents& list() {
    if (std::exchange(is_listed_, true)) return *this;
    arrays_ = file_.dataset_names();
    std::erase_if(arrays_, [&](const std::string& name) {
      bool is_only_a_length = false;
      failure_of([&] {
        const hdf5::Object array = file_.object(name);
        is_only_a_length =
            array.text("NAME").starts_with("This is a netCDF dimension but not a netCDF variable");
        for (const std::string& listed : split(array.text("coordinates"), ' ')) coordinates_.insert(listed);
      });
      return is_only_a_length || name.starts_with("#refs#");  // MATLAB's own.
    });
    frames_ = take_frames(file_, path_, arrays_);
    return *this;
  }

  const hdf5::File& file_;
  const std::string& path_;
  bool is_listed_ = false;
  std::vector<std::string> arrays_;
  std::vector<Frame> frames_;
  std::set<std::string> coordinates_;
};

}  // namespace

std::unique_ptr<Table> open_hdf5_table(const std::string& path, const std::string& shown_as,
                                       const TableSource& source) {
  const auto file = hdf5::File::open(path, ExitCode::bad_input, shown_as);
  const bool names_another =
      !source.features.empty() && file_name(source.features) != "x" && file.has(source.features);
  const hdf5::Attributes attributes =
      file.has("x") && !names_another ? file.attributes() : hdf5::Attributes();
  if (attributes.contains(packed::kVersionAttribute)) return open_packed(file, attributes, path, source);
  Contents contents(file, path);
  const auto describe = [&](const std::string& name) {
    std::string shape = "(which cannot be opened)";
    failure_of([&] { shape = format_shape(file.dataset(name).shape()); });
    return name + " " + shape;
  };
  return table_of_catalog(
      {.source_name = shown_as,
       .has = [&](const std::string& name) { return contents.has_array(name); },
       .names = [&] { return contents.arrays(); },
       .describe = describe,
       .open = [&](const std::string& name) { return std::make_unique<Hdf5Array>(file, path, name); },
       .is_coordinate = [&](const std::string& name) { return contents.is_coordinate(name); },
       .frames = [&] { return contents.frames(); },
       .keeps_names = true},
      source);
}

}  // namespace codistill
