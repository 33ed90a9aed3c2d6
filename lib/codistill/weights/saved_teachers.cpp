#include "codistill/weights/saved_teachers.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/model_inputs.hpp"
#include "codistill/data/units.hpp"
#include "codistill/storage/location.hpp"
#include "codistill/storage/url.hpp"
#include "codistill/text/text_format.hpp"
#include "codistill/weights/onnx_models.hpp"

namespace codistill {
namespace {

using Names = std::vector<std::string>;

SavedModel open_teacher(const Group& group, const std::string& url, const TrainOptions& options) {
  on_first_rank(group, [&] {
    if (const Location location(url); location.local_path() && !location.exists())
      throw bad_input(
          "--teacher {} does not exist. Give a run folder, a checkpoint, an export, an ONNX file or a "
          "Hugging Face folder.",
          url);
  });
  if (broadcast_result(group, [&] { return weights_file_named_by(url).has_value(); }))
    return open_model(group, {.url = url}, Console(false));
  SavedModel teacher = open_model(
      group, {.url = url, .last = options.last, .ensemble = true, .prefers_merged = !options.unmerged},
      Console(group.rank() == 0));
  if (teacher.teams.size() == 1) teacher.team = 0;
  return teacher;
}

/// The index of each wanted name. Those that have none are added to `absent`.
std::vector<Index> indices_of(const Names& wanted, const Names& among, Names& absent) {
  std::map<std::string_view, Index> indices;
  for (Index index = 0; const std::string& name : among) indices.emplace(name, index++);
  std::vector<Index> found;
  for (const std::string& name : wanted) {
    indices.contains(name) ? found.push_back(indices[name]) : absent.push_back(name);
  }
  return found;
}

/// With one tokenizer, either vocabulary may have padding that the other lacks.
void require_same_tokens(const TokenFormat& teacher, const TokenFormat& student) {
  const bool has_tokenizers = student.text && student.text->has_tokenizer() && teacher.text->has_tokenizer();
  if (has_tokenizers && !teacher.text->has_same_vocabulary(*student.text))
    throw bad_input("its tokenizer is not that of {}, so their tokens mean other things.",
                    student.text->source());
  if (teacher.vocabulary == student.vocabulary) return;
  if (has_tokenizers && std::min(teacher.vocabulary, student.vocabulary) >= student.text->tokenizer().size())
    return;
  throw bad_input(
      "it has a vocabulary of {0}, but the student has {1}. Pass --vocabulary {0}, and the teacher's tokens.",
      teacher.vocabulary, student.vocabulary);
}

void require_same_task(const SavedModel& teacher, const DataSpec& student) {
  if (teacher.data.task != student.task)
    throw bad_input("its task is {}, but this run's is {}.", name_of(teacher.data.task),
                    name_of(student.task));
  const Shape& own = teacher.data.schema.label_nd_shape;
  if (without_ones(teacher.data.positions()) != without_ones(student.positions()) ||
      (student.task != TaskKind::classify && !own.empty() &&
       !is_split_of(own, student.schema.label_shape()))) {
    throw bad_input("it predicts labels of the shape {}, but the data's are {}.",
                    format_shape(teacher.data.schema.label_shape()),
                    format_shape(student.schema.label_shape()));
  }
  const Index outputs = teacher.specs.front().outputs;
  if (student.tokens) require_same_tokens(teacher.data.tokens, student.tokens);
  const Index targets = element_count(student.target_shape());
  if (student.task != TaskKind::classify && !student.tokens && outputs != targets)
    throw bad_input("it predicts {}, but the data has {}.", counted(outputs, "target"), targets);
}

ColumnMap match_classes(const ClassList& teacher, const DataSpec& data) {
  const ClassList& student = data.classes;
  const bool classifies = data.task == TaskKind::classify;
  const Index stride = classifies ? 1 : data.label_form().stride;
  const Index positions = classifies ? element_count(data.positions())
                                     : element_count(data.target_shape()) / student.size() / stride;
  Names unknown, unused;
  ColumnMap map;
  const std::vector<Index> indices = indices_of(student.names, teacher.names, unknown);
  for (Index position = 0; position < positions; ++position) {
    for (const Index index : indices) {
      for (Index i = 0; i < stride; ++i) map.add((position * teacher.size() + index) * stride + i);
    }
  }
  indices_of(teacher.names, student.names, unused);
  if (!unknown.empty())
    throw bad_input("it lacks the data's classes {}. Its own are {}.", format_list(unknown),
                    format_list(teacher.names));
  if (!unused.empty())
    throw bad_input("it also has the classes {}, which the training data lacks.", format_list(unused));
  return map;
}

/// Named targets may come in any order, and each model has its own scaling.
ColumnMap match_targets(const DataSpec& teacher, const DataSpec& student) {
  Names absent;
  const std::vector<Index> indices =
      indices_of(student.schema.label_columns, teacher.schema.label_columns, absent);
  ColumnMap map;
  for (Index output = 0; output < student.schema.label_width; ++output) {
    const Index own = std::ssize(indices) == student.schema.label_width ? indices[output] : output;
    const double scale = student.targets.scale(output);
    map.add(own, teacher.targets.scale(own) / scale,
            (teacher.targets.offset(own) - student.targets.offset(output)) / scale);
  }
  return map;
}

std::vector<Index> match_arrays(const std::vector<InputArray>& teacher,
                                const std::vector<InputArray>& student) {
  const auto order = match_inputs(teacher, student);
  if (!order)
    throw bad_input("it has {}, but the run does not read an array for each. List them all in --features.",
                    counted(std::ssize(teacher), "input"));
  std::vector<Index> features;
  for (std::size_t i = 0; i < teacher.size(); ++i) {
    const InputArray& own = student[(*order)[i]];
    if (!is_split_of(teacher[i].shape, own.shape))
      throw bad_input("it takes {} in the shape {}, but the data's is {}.", excerpt(own.name),
                      format_shape(teacher[i].shape), format_shape(own.shape));
    const Range columns = columns_of_array(student, (*order)[i]);
    for (Index column = columns.first; column < columns.end(); ++column) features.push_back(column);
  }
  return features;
}

/// Undoing a scaling would leave them only nearly whole.
bool scales_integers_of(const SavedModel& teacher, const ColumnMap& inputs, const TrainingData& data) {
  if (teacher.data.index_limit > 0) return data.normalization.changes_values;
  const std::vector<InputArray> wanted = teacher.specs.front().graph.empty()
                                             ? std::vector<InputArray>()
                                             : input_arrays_of(teacher.specs.front().graph);
  for (std::size_t i = 0; i < teacher.specs.front().parts.size(); ++i) {
    const Range columns = teacher.specs.front().parts[i].columns();
    for (Index column = columns.first; column < columns.end() && wanted.at(i).index_limit > 0; ++column) {
      if (inputs.scale[column] != 1 || inputs.shift[column] != 0) return true;
    }
  }
  return false;
}

/// For each of the teacher's inputs, the data's feature. It is -1 for a category, or a mark of missing
/// values, that the student's rows never have.
std::vector<Index> match_features(const SavedModel& teacher, const DataSpec& data) {
  const Schema& student = data.schema;
  if (teacher.data.schema.has_several_inputs) return match_arrays(teacher.data.schema.arrays, student.arrays);
  const Names& columns = teacher.data.schema.columns;
  if (!columns.empty() && !student.columns.empty() && columns != student.columns) {
    const FeatureEncoding& encoding = teacher.data.features;
    const std::vector<FeatureEncoding::Feature> features = encoding.features();
    const Schema read = data.schema_of_files();
    Names absent;
    std::vector<Index> indices;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const auto found = std::ranges::find(student.columns, columns[i]);
      indices.push_back(found == student.columns.end() ? -1 : found - student.columns.begin());
      if (indices.back() >= 0) continue;
      const bool is_derived = features.size() == columns.size() && !encoding.columns.empty() &&
                              features[i].kind != FeatureEncoding::Feature::number;
      const Index column =
          is_derived
              ? std::ranges::find(read.columns, encoding.columns[features[i].column]) - read.columns.begin()
              : read.width;
      if (column == read.width ||
          read.categories.contains(column) != encoding.categories.contains(features[i].column))
        absent.push_back(columns[i]);
    }
    if (!absent.empty())
      throw bad_input("it needs the columns {}, which the run does not read.", format_list(absent));
    return indices;
  }
  if (teacher.data.features.categories != data.features.categories &&
      (columns.empty() || student.columns.empty()))
    throw bad_input(
        "it has other categories than the data. Give the columns names, so that they can be matched.");
  const Shape& shape = teacher.specs.front().input_shape;
  if (!is_split_of(student.sample_shape(), shape) || element_count(shape) != student.width) {
    throw bad_input("it takes samples of the shape {}, but the data's are {}.", format_shape(shape),
                    format_shape(student.sample_shape()));
  }
  return all_rows(student.width);
}

/// It undoes the student's normalisation, and applies the teacher's.
ColumnMap map_inputs(const SavedModel& teacher, const TrainingData& data) {
  const std::vector<float> offset = to_host(data.normalization.offset),
                           scale = to_host(data.normalization.scale);
  ColumnMap map;
  for (std::size_t input = 0; const Index feature : match_features(teacher, data.spec)) {
    const double divisor = teacher.scale.at(input);
    const double own_scale = feature < 0 ? 0 : scale[feature], own_offset = feature < 0 ? 0 : offset[feature];
    map.add(std::max<Index>(feature, 0), own_scale / divisor,
            (own_offset - teacher.offset.at(input++)) / divisor);
  }
  return map;
}

}  // namespace

SavedTeachers::SavedTeachers(const Group& group, const TrainOptions& options, const TrainingData& data) {
  for (const std::string& url : options.teachers) {
    SavedModel& teacher = saved_.emplace_back(open_teacher(group, url, options));
    run_collectively(group, [&] {
      if (const auto reason = failure_of([&] { add_to_setup(teacher, options, data); }))
        throw Error(reason->code(), "--teacher {} does not fit this run: {}", without_secrets(url),
                    reason->what());
    });
  }
}

void SavedTeachers::add_to_setup(SavedModel& teacher, const TrainOptions& options, const TrainingData& data) {
  const DataSpec& student = data.spec;
  if (!teacher.knows_inputs() && !student.tokens) {
    TableInfo table{student.schema};
    table.features_source = options.data.front();
    teacher.take_inputs_from(table, data.range);
  }
  if (!teacher.knows_task()) {
    if (student.tokens) throw bad_input("an ONNX file from elsewhere cannot teach a language model.");
    teacher.take_task(student.task, student.schema);
    // As with --model, its outputs stand for the data's classes in their order.
    if (teacher.data.classes.size() == student.classes.size()) teacher.data.classes = student.classes;
  }
  require_same_task(teacher, student);
  TeacherSetup::Teacher& added = setup_.teachers.emplace_back();
  added.models = {std::ssize(setup_.models), std::ssize(teacher.specs)};
  if (student.tokens) {
    teacher.set_context(student.tokens.sample_length());
    setup_.vocabulary = student.tokens.vocabulary;
  } else {
    require_same_units(teacher.data.schema_of_files(), student.schema_of_files(), "it", "the data");
    added.inputs = map_inputs(teacher, data);
    if (scales_integers_of(teacher, added.inputs, data))
      throw bad_input("it takes whole numbers, which this run scales. Pass --normalize none.");
    added.outputs = student.task == TaskKind::regress ? match_targets(teacher.data, student)
                                                      : match_classes(teacher.data.classes, student);
    const std::string &predicted = teacher.data.schema.label_column, &wanted = student.schema.label_column;
    if (student.task == TaskKind::regress && !predicted.empty() && !wanted.empty() && predicted != wanted) {
      warnings_.emplace_back(
          fmt::format("the teacher {} predicts the column {}, but this run's target is {}.",
                      teacher.file.url(), excerpt(predicted), excerpt(wanted)),
          Objection::other_inputs);
    }
    if (teacher.data.normalize == Normalize::automatic && !teacher.data.schema.has_several_inputs &&
        teacher.data.schema.holds_bytes != student.schema.holds_bytes) {
      warnings_.emplace_back(
          fmt::format(
              teacher.data.schema.holds_bytes
                  ? fmt::runtime("the teacher {} was trained on uint8, so it divides these floats by 255.")
                  : fmt::runtime(
                        "the teacher {} was trained on floats, so it does not divide these bytes by 255."),
              teacher.file.url()),
          Objection::other_inputs);
    }
  }
  for (const ModelSpec& spec : teacher.specs) setup_.models.emplace_back(spec.build({options.precision}));
}

std::string SavedTeachers::load(const Group& group, const Teachers& teachers) const {
  const Console console(group.rank() == 0);
  std::string hashes;
  run_collectively(group, [&] {
    Index number = 0;
    for (const SavedModel& teacher : saved_) {
      Hasher hasher;
      hasher.add(std::as_bytes(std::span(teacher.offset))).add(std::as_bytes(std::span(teacher.scale)));
      hasher.add(std::as_bytes(std::span(teacher.data.targets.offsets)))
          .add(std::as_bytes(std::span(teacher.data.targets.scales)));
      for (const ModelSpec& spec : teacher.specs) hasher.add(bytes_of(spec.graph));
      for (const std::string& name : teacher.data.classes.names) hasher.add(bytes_of(name + '\0'));
      for (const std::string& name : teacher.data.schema.columns) hasher.add(bytes_of(name + '\0'));
      for (std::size_t i = 0; i < teacher.specs.size(); ++i, ++number) {
        const Model& model = setup_.models[number];
        const StoredWeights& stored = teacher.weights[i];
        const std::uint64_t hash = load_weights(stored, match_tensors(stored, teacher.specs[i], model),
                                                teachers.weights_of(number), console);
        hasher.add(bytes_of(format_hash(hash)));
      }
      hashes += (hashes.empty() ? "" : " ") + format_hash(hasher.value());
    }
  });
  const std::string on_rank_0 = broadcast_value(group, hashes);
  run_collectively(group, [&] {
    if (hashes != on_rank_0) throw bad_input("--teacher has other weights here than on rank 0.");
  });
  return hashes;
}

}  // namespace codistill
