#include <cmath>
#include <thread>

#include "codistill/checkpoint/parallel_file.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/train/inference/prediction_files.hpp"

namespace codistill {
namespace {

template <class T>
void write_numbers(ParallelFile& file, const char* dataset, hdf5::Type type, Index first,
                   const std::vector<T>& values) {
  hdf5::Dataset::for_each_piece({0, std::ssize(values)}, type, [&](Range piece) {
    const auto part = std::span(values).subspan(piece.first, piece.count);
    const Range elements{first + piece.first, piece.count};
    file.write(dataset, {elements.first * size_of(type), elements.count * size_of(type)},
               crc32_of(std::as_bytes(part)),
               [&](const hdf5::Dataset& stored) { stored.write(elements, type, part.data()); });
  });
}

/// Writes classes as the labels were: int64, or UTF-8 text. The text has a fixed length, because no other can
/// be written in parallel.
class ClassWriter {
 public:
  explicit ClassWriter(const ClassList& classes) : names_(classes.names), numbers_(classes.numbers()) {
    for (const std::string& name : names_) bytes_ = std::max(bytes_, std::ssize(name));
    if (numbers_) bytes_ = sizeof(Index);
  }

  Index bytes() const { return bytes_; }

  void create(const hdf5::File& file, const char* dataset, Index count) const {
    if (numbers_) {
      file.create_dataset(dataset, hdf5::Type::int64, {count});
    } else {
      file.create_texts(dataset, count, bytes_);
    }
  }

  void write(ParallelFile& file, const char* dataset, Index first,
             const std::vector<std::int32_t>& choices) const {
    if (numbers_) return write_numbers(file, dataset, hdf5::Type::int64, first, chosen(*numbers_, choices));
    const std::vector<std::string> texts = chosen(names_, choices);
    std::string padded(texts.size() * bytes_, '\0');
    for (std::size_t i = 0; i < texts.size(); ++i) texts[i].copy(&padded[i * bytes_], bytes_);
    file.write(dataset, {first * bytes_, std::ssize(padded)}, crc32_of(bytes_of(padded)),
               [&](const hdf5::Dataset& stored) { stored.write_texts(first, texts); });
  }

 private:
  template <class T>
  static std::vector<T> chosen(const std::vector<T>& all, const std::vector<std::int32_t>& choices) {
    std::vector<T> values(choices.size());
    std::transform(choices.begin(), choices.end(), values.begin(), [&](auto choice) { return all[choice]; });
    return values;
  }

  const std::vector<std::string>& names_;
  std::optional<std::vector<Index>> numbers_;
  Index bytes_ = 1;
};

void describe_predictions(const hdf5::File& file, const Inference& inference, const ClassWriter& classes) {
  const Index rows = inference.rows();
  const Index width = inference.outputs();
  file.set_attribute("checkpoint", inference.model().reader.path());
  file.set_attribute("step", inference.model().reader.number("step"));
  if (const auto team = inference.model().team) file.set_attribute("team", *team);
  if (inference.classes().empty()) {
    file.create_dataset("prediction", hdf5::Type::float32, width == 1 ? Shape{rows} : Shape{rows, width});
    return;
  }
  classes.create(file, "classes", width);
  classes.create(file, "prediction", rows);
  file.create_dataset("probability", hdf5::Type::float32, {rows, width});
}

void require_shared_folder(const std::string& path, Pulse& pulse) {
  // A network file system may take a moment to show what another node has made.
  constexpr double kPatienceSeconds = 5;
  for (const Stopwatch waited; !path_exists(path); pulse.beat()) {
    if (waited.seconds() > kPatienceSeconds) {
      throw bad_input(
          "cannot see the folder {} that rank 0 uses. All ranks write an HDF5 file together, so put --output "
          "on a "
          "file system that every node shares, or write a .csv.",
          parent_of(path));
    }
    std::this_thread::sleep_for(Seconds(0.1));
  }
}

}  // namespace

void write_hdf5_predictions(Inference& inference, const std::string& path) {
  const Group world = inference.world().during("write predictions");
  const Index width = inference.outputs();
  const ClassWriter classes(inference.classes());
  ParallelFile file(world, path, path, inference.pulse());
  constexpr Index kMetadataBytes = 16 << 10;
  file.lay_out(kMetadataBytes + inference.rows() * width * 4 + (inference.rows() + width) * classes.bytes(),
               [&](const hdf5::File& empty) { describe_predictions(empty, inference, classes); });
  together(world, [&] { require_shared_folder(path, inference.pulse()); });

  const auto write = [&](const Answers& answers) {
    const Index first = answers.rows.first;
    if (answers.choices.empty()) {
      return write_numbers(file, "prediction", hdf5::Type::float32, first * width, answers.values);
    }
    std::vector<float> probabilities = answers.values;
    for (float& value : probabilities) value = std::exp(value);
    write_numbers(file, "probability", hdf5::Type::float32, first * width, probabilities);
    classes.write(file, "prediction", first, answers.choices);
    if (first == 0) classes.write(file, "classes", 0, rank_range(0, static_cast<int>(width)));
  };
  file.fill([&] {
    inference.for_each_round([&](const Answers& answers) { together(world, [&] { write(answers); }); });
  });
}

}  // namespace codistill
