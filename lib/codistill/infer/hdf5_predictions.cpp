
#include "codistill/checkpoint/parallel_file.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/infer/inference.hpp"

namespace codistill {
namespace {

template <class T>
void write_numbers(ParallelFile& file, const char* dataset, hdf5::Type type, Index first,
                   const std::vector<T>& values) {
  for (const Range piece : hdf5::pieces_of({0, std::ssize(values)}, type)) {
    const auto part = std::span(values).subspan(piece.first, piece.count);
    const Range elements{first + piece.first, piece.count};
    file.write(dataset, {elements.first * size_of(type), elements.count * size_of(type)},
               crc32_of(std::as_bytes(part)),
               [&](const hdf5::Dataset& stored) { stored.write(elements, type, part.data()); });
  }
}

void write_texts(ParallelFile& file, const char* dataset, Index bytes, Index first,
                 const std::vector<std::string>& texts) {
  std::string padded(texts.size() * bytes, '\0');
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i].copy(&padded[i * bytes], bytes);
  file.write(dataset, {first * bytes, std::ssize(padded)}, crc32_of(bytes_of(padded)),
             [&](const hdf5::Dataset& stored) { stored.write_texts(first, texts); });
}

/// Writes each column of --keep-columns as int64 or float64 where that gives its cells back, and else as
/// text.
class KeptWriter {
 public:
  explicit KeptWriter(const Inference& inference)
      : inference_(inference), forms_(inference.kept_columns().size()) {
    const Group& world = inference.world();
    run_collectively(world, [&] {
      for (const Range rows :
           Range{0, forms_.empty() ? 0 : inference.rows()}.share(world.rank(), world.size()).blocks(4096)) {
        for (std::size_t i = 0; const std::string& cell : inference.kept(rows))
          forms_[i++ % forms_.size()].add(cell);
        heartbeat();
      }
    });
    for (Form& form : forms_)
      form = {static_cast<Form::Kind>(reduced(world, Index{form.kind}, Reduction::max)),
              reduced(world, form.longest, Reduction::max)};
  }

  Index bytes() const {
    Index total = 0;
    for (const Form& form : forms_) total += (1 << 10) + inference_.rows() * std::max<Index>(form.longest, 8);
    return total;
  }

  void create(const hdf5::File& file) const {
    for (std::size_t i = 0; i < forms_.size(); ++i) {
      if (forms_[i].kind == Form::text) {
        file.create_texts(name_of(i), inference_.rows(), forms_[i].longest);
      } else {
        file.create_dataset(name_of(i),
                            forms_[i].kind == Form::integer ? hdf5::Type::int64 : hdf5::Type::float64,
                            {inference_.rows()});
      }
    }
  }

  void write(ParallelFile& file, Range rows) const {
    const std::vector<std::string> all = inference_.kept(rows);
    for (std::size_t i = 0; i < forms_.size() && rows.count > 0; ++i) {
      const std::vector<std::string> cells = column_of(all, i, forms_.size());
      const std::string name = name_of(i);
      if (forms_[i].kind == Form::text) write_texts(file, name.c_str(), forms_[i].longest, rows.first, cells);
      if (forms_[i].kind == Form::integer)
        write_numbers(file, name.c_str(), hdf5::Type::int64, rows.first, parsed<Index>(cells));
      if (forms_[i].kind == Form::real)
        write_numbers(file, name.c_str(), hdf5::Type::float64, rows.first, parsed<double>(cells));
    }
  }

 private:
  struct Form {
    enum Kind { integer, real, text };

    void add(const std::string& cell) {
      const bool is_integer = std::to_string(parse_number<Index>(cell).value_or(0)) == cell;
      const bool is_real = cell.find('.') != std::string::npos && parse_number<double>(cell);
      kind = std::max(kind, is_integer ? integer : is_real ? real : text);
      longest = std::max(longest, std::ssize(cell));
    }

    Kind kind = integer;
    Index longest = 1;
  };

  template <class T>
  static std::vector<T> parsed(const std::vector<std::string>& cells) {
    std::vector<T> numbers(cells.size());
    std::ranges::transform(cells, numbers.begin(),
                           [](const std::string& cell) { return parse_number<T>(cell).value(); });
    return numbers;
  }

  /// A slash would make a group.
  std::string name_of(std::size_t column) const {
    std::string name = inference_.kept_columns()[column];
    std::ranges::replace(name, '/', '_');
    return name;
  }

  const Inference& inference_;
  std::vector<Form> forms_;
};

/// Writes classes as the labels were: int64, or UTF-8 text of a fixed length, as parallel HDF5 requires.
class ClassWriter {
 public:
  explicit ClassWriter(const ClassList& classes) : names_(classes.names), numbers_(classes.numbers()) {
    for (const std::string& name : names_) bytes_ = std::max(bytes_, std::ssize(name));
    if (numbers_) bytes_ = sizeof(Index);
  }

  Index bytes() const { return bytes_; }

  void create(const hdf5::File& file, const char* dataset, const Shape& shape) const {
    if (numbers_) {
      file.create_dataset(dataset, hdf5::Type::int64, shape);
    } else {
      file.create_texts(dataset, element_count(shape), bytes_);
    }
  }

  void write(ParallelFile& file, const char* dataset, Index first,
             const std::vector<std::int32_t>& choices) const {
    if (numbers_) return write_numbers(file, dataset, hdf5::Type::int64, first, chosen(*numbers_, choices));
    write_texts(file, dataset, bytes_, first, chosen(names_, choices));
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
  const Index rows = inference.output_rows();
  const OutputFormat format = inference.task().output_format();
  file.set_attribute("checkpoint", inference.model().file.url());
  if (const auto step = inference.model().step) file.set_attribute("step", *step);
  if (const auto team = inference.model().team) file.set_attribute("team", *team);
  Shape shape = format.shape;
  shape.insert(shape.begin(), rows);
  file.create_dataset(format.dataset, hdf5::Type::float32, shape);
  const Task& task = inference.task();
  if (!task.chooses_classes() && !task.chooses_labels()) return;
  classes.create(file, "classes", {task.data.classes.size()});
  if (task.chooses_labels()) return void(file.create_dataset("prediction", hdf5::Type::uint8, shape));
  shape = task.data.positions();
  shape.insert(shape.begin(), rows);
  classes.create(file, "prediction", shape);
}

void require_shared_folder(const std::string& path) {
  if (wait_until_visible([&] { return path_exists(path); })) return;
  throw bad_input(
      "cannot see the folder {} that rank 0 uses. All ranks write an HDF5 file together, so put --output "
      "on a file system that every node shares, or write a .csv.",
      parent_of(path));
}

}  // namespace

void write_hdf5_predictions(Inference& inference, const std::string& path) {
  const Group world = inference.world().during("write predictions");
  const Task& task = inference.task();
  const Index width = element_count(task.output_format().shape);
  const std::string dataset = task.output_format().dataset;
  const ClassWriter classes(task.data.classes);
  const KeptWriter kept(inference);
  ParallelFile file(world, path, path);
  constexpr Index kMetadataBytes = 16 << 10;
  file.lay_out(kMetadataBytes + kept.bytes() +
                   inference.output_rows() * width * (task.chooses_labels() ? 5 : 4) +
                   (inference.output_rows() * task.positions() + width) * classes.bytes(),
               [&](const hdf5::File& empty) {
                 describe_predictions(empty, inference, classes);
                 kept.create(empty);
               });
  run_collectively(world, [&] { require_shared_folder(path); });

  const auto write = [&](Predictions& predictions) {
    kept.write(file, predictions.rows);
    task.to_output(predictions);
    const Index first = predictions.rows.first;
    write_numbers(file, dataset.c_str(), hdf5::Type::float32, first * width, predictions.values);
    if (predictions.choices.empty()) return;
    if (task.chooses_labels()) {
      write_numbers(file, "prediction", hdf5::Type::uint8, first * width,
                    std::vector<std::uint8_t>(predictions.choices.begin(), predictions.choices.end()));
    } else {
      classes.write(file, "prediction", first * task.positions(), predictions.choices);
    }
    if (first == 0)
      classes.write(file, "classes", 0, rank_range(0, static_cast<int>(task.data.classes.size())));
  };
  file.fill([&] {
    inference.for_each_round(
        [&](Predictions& predictions) { run_collectively(world, [&] { write(predictions); }); });
  });
}

}  // namespace codistill
