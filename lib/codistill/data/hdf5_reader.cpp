#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/readers.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/hdf5_file.hpp"

namespace codistill {
namespace {

hdf5::Dataset find_numbers(const hdf5::File& file, const std::string& given, const char* usual,
                           const char* option) {
  const std::string name = given.empty() ? usual : given;
  if (!file.has(name)) {
    std::vector<std::string> contents;
    for (const std::string& other : file.dataset_names()) {
      contents.push_back(fmt::format("{} {}", other, format_shape(file.dataset(other).shape())));
    }
    throw bad_input("{} has no dataset \"{}\". It holds {}. Name the right one with {}.", file.place(), name,
                    format_list(contents), option);
  }
  hdf5::Dataset dataset = file.dataset(name);
  if (dataset.stored() == hdf5::Stored::text || dataset.stored() == hdf5::Stored::other) {
    throw bad_input("{} holds {}, but must hold integers or floats.", dataset.place(),
                    dataset.stored() == hdf5::Stored::text ? "text" : "records or arrays");
  }
  // HDF5 reads a missing source as zeros, without a word. It looks beside the file too, also for an absolute
  // name.
  for (const std::string& source : dataset.source_files()) {
    const std::string folder = parent_of(file.place()) + "/";
    if (path_exists(source) || path_exists(folder + source) ||
        path_exists(folder + source.substr(source.rfind('/') + 1)) || environment("HDF5_VDS_PREFIX"))
      continue;
    throw bad_input("{} is virtual, and takes its values from {}, which is missing.", dataset.place(),
                    source);
  }
  return dataset;
}

template <class T>
void read_all(const hdf5::Dataset& dataset, std::vector<T>& values, Pulse& pulse) {
  const auto type = static_cast<hdf5::Type>(sizeof(T));
  hdf5::Dataset::for_each_piece({0, std::ssize(values)}, type, [&](Range piece) {
    dataset.read(piece, type, values.data() + piece.first);
    pulse.beat();
  });
}

hdf5::File open_data(const std::string& path) {
  try {
    return hdf5::File::open(path, ExitCode::bad_input);
  } catch (const Error& error) {
    throw bad_input("{} A data set is an HDF5 file, or the folder that holds IDX files.", error.what());
  }
}

}  // namespace

Table read_hdf5_table(const TableSource& source, Pulse& pulse) {
  const hdf5::File file = open_data(source.path);
  const hdf5::Dataset features = find_numbers(file, source.features, "x", "--features");
  const hdf5::Dataset labels = find_numbers(file, source.labels, "y", "--labels");
  Table table = empty_table({features.place(), features.shape()}, features.stored() == hdf5::Stored::uint8,
                            {labels.place(), labels.shape()}, source.memory);
  std::visit([&](auto& values) { read_all(features, values, pulse); }, table.features);
  read_all(labels, table.labels, pulse);
  return table;
}

}  // namespace codistill
