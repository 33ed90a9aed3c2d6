#include "codistill/infer/inference.hpp"

#include <cmath>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/data_files.hpp"
#include "codistill/data/formats/tokens/documents.hpp"
#include "codistill/data/row_reader.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

SavedModel open_requested_model(const Group& world, const InferenceRequest& request, const Console& console) {
  SavedModel model = open_model(world, request.model, console);
  if (request.context) run_collectively(world, [&] { model.set_context(*request.context); });
  if (request.ignore_index) model.set_ignore_index(*request.ignore_index);
  if (model.reads_bytes) model.data.tokens.text.reset();
  return model;
}

std::vector<Model> build_models(SavedModel& saved, Table& table, const InferenceRequest& request,
                                const Console& console) {
  const TaskKind task = request.task;
  require_precision(request.precision);
  if (const auto warning = slow_precision_warning(request.precision)) console.warn("{}", *warning);
  if (!saved.knows_inputs()) {
    saved.take_inputs_from(table, FeatureRange::of(table));
    if (saved.data.normalize != Normalize::loaded)
      console.info("{} records no normalisation, so the model gets the samples {}{}.", saved.file.url(),
                   saved.data.schema.holds_bytes ? "divided by 255"
                   : saved.data.schema.has_several_inputs
                       ? "as they are, but for pixels in uint8, which are divided by 255"
                       : "as they are",
                   saved.data.layout.axes.empty() ? "" : ", in the layout " + saved.data.layout.axes);
  }
  if (!saved.knows_task()) {
    saved.take_task(task, table);
    if (task == TaskKind::automatic) {
      console.info("{} records no task, so its outputs are taken {}.", saved.file.url(),
                   saved.data.task == TaskKind::regress
                       ? "as they are. If they are logits, pass --task classify or multi-label"
                       : "as logits of the classes 0, 1, ...");
    }
  }
  if (task != TaskKind::automatic && task != saved.data.task)
    throw bad_input("--task is {}, but the task of {} is {}. Drop --task.", name_of(task),
                    saved.description(), name_of(saved.data.task));
  if (table.longest_document > 0) saved.data.tokens.fit_to_documents(table.longest_document);
  std::vector<Model> models;
  models.reserve(saved.specs.size());
  for (const ModelSpec& spec : saved.specs)
    models.emplace_back(
        spec.build({.precision = request.precision, .length = saved.data.tokens.document_length}));
  return models;
}

void sum_by_document(const DocumentTable& table, Predictions& predictions) {
  std::vector<float> sums;
  auto first = predictions.values.begin();
  for (Index row = predictions.rows.first; row < predictions.rows.end(); first += table.inputs_of(row++))
    sums.push_back(static_cast<float>(std::accumulate(first, first + table.inputs_of(row), 0.0)));
  predictions.values = std::move(sums);
  predictions.is_by_document = true;
}

std::shared_ptr<Table> open_encoded(const Group& world, NodeTable& table, const DataSpec& spec) {
  run_collectively(world, [&] { table.encode(spec.features); });
  return table.open_everywhere();
}

/// Selects the data set's test split, if it has one.
TableSource source_of(const InferenceRequest& request, const SavedModel& model, bool with_labels) {
  const TrainOptions& run = model.options;
  TableSource source{
      .path = request.data,
      .split = Split::test,
      .names_are_hints = true,
      .with_labels = with_labels,
      .task = model.knows_task() || request.task != TaskKind::multi_label ? model.data.task : request.task,
      .tokens = model.data.tokens};
  if (model.knows_inputs()) source.expected = model.data.schema_of_files();
  source.inputs = model.inputs();
  source.missing_targets = request.missing_targets;
  source.sample_weights = run.sample_weights;
  source.keep_columns = request.keep_columns;
  source.encoding = request.encoding.empty() ? run.encoding : request.encoding;
  source.token_dtype = request.token_dtype.empty() ? run.token_dtype : request.token_dtype;
  source.keeps_spellings = model.data.has_uncomposed_names();
  source.features_are_given = !request.features.empty();
  source.labels_are_given = !request.labels.empty();
  source.ignore_is_given = !request.ignore.empty();
  source.features = source.features_are_given ? request.features : run.features;
  source.labels = source.labels_are_given ? request.labels : run.labels;
  source.ignore = source.ignore_is_given ? request.ignore : run.ignore;
  // A file of labels belongs to one file of features.
  if (file_named_by(run.labels) && std::ranges::count(run.data, absolute_url(request.data)) > 0) {
    source.labels_are_given = true;
  }
  return source;
}

}  // namespace

Inference::Inference(Job& job, const InferenceRequest& request, bool with_labels)
    : job_(job),
      world_(job.world().during("run the model")),
      console_(job.rank() == 0),
      device_(job, TransportChoice::mpi),  // Only small values on the host travel.
      model_(open_requested_model(world_, request, console_)),
      math_mode_({request.precision == Precision::tf32,
                  model_.options.reproducible && request.precision == Precision::fp32}),
      node_table_(job, source_of(request, model_, with_labels)),
      table_(open_encoded(world_, node_table_, model_.data)),
      models_(run_collectively(world_, [&] { return build_models(model_, *table_, request, console_); })),
      task_(failing_alike([&] { return make_task(model_.data); })),
      round_rows_(choose_round_rows(request.data_memory)) {
  for (const std::string& note : table_->notes) console_.info("{}", note);
  run_collectively(world_, [&] { require_accepted(table_->warnings, request.accept); });
  print_warnings(table_->warnings, console_);
  if (!request.keep_columns.empty() && table_->kept_columns.empty())
    throw SharedError(bad_input("--keep-columns names {}, but {} has no named columns.",
                                excerpt(request.keep_columns), table_->features_source));
  const Index first_ranks_rows = broadcast_value(world_, rows());
  job.begin_warm_up();
  run_collectively(world_, [&] {
    if (rows() != first_ranks_rows) {
      throw bad_input("{} has {} here, but {} on rank 0.", table_->features_source, counted(rows(), "row"),
                      first_ranks_rows);
    }
    set_ = {rows(), {model_.offset, model_.scale}, std::nullopt, RowReader::checking(table_, model_.data)};
    set_.text = {.format = model_.data.tokens,
                 .tokens = tokens(),
                 .documents = std::dynamic_pointer_cast<DocumentTable>(table_)};
    const Index batch_size = predictor_.emplace(*task_, models_).batch_size();
    loader_.emplace(set_, RowSelection(rows()), round_rows_, batch_size);
    choices_ = {"chosen classes", batch_size * task_->positions()};
    loss_ = {"loss", 2};
    for (std::size_t i = 0; i < models_.size(); ++i) {
      const StoredWeights& stored = model_.weights[i];
      load_weights(stored, match_tensors(stored, model_.specs[i], models_[i]),
                   weights_.emplace_back(models_[i]), console_);
    }
  });
}

/// Whole batches: enough to keep a rank busy between two collectives, but not so many that others get none.
Index Inference::choose_round_rows(std::optional<double> data_memory) const {
  constexpr double kAmpleBytes = 8e6;
  const double bytes = std::min(kAmpleBytes, data_memory.value_or(INFINITY) / job_.ranks_on_this_host());
  Index longest_name = 0;
  for (const std::string& name : model_.data.classes.names)
    longest_name = std::max(longest_name, std::ssize(name));
  // Features as read and as normalised; predictions on the device, on the host and as text.
  const Index row_bytes = 8 * model_.data.schema.width + 32 * task_->prediction_size() + longest_name;
  const Index batch_size = inference_batch_size(models_);
  const Index fitting = static_cast<Index>(bytes) / (batch_size * row_bytes);
  const Index share = divide_up(divide_up(rows(), batch_size), world_.size());
  return batch_size * reduced(world_, std::max<Index>(std::min(fitting, share), 1), Reduction::min);
}

Predictions Inference::predict(Index step) {
  Predictions all{Range{step * round_rows_, round_rows_}.overlap({0, rows()}), predictor_->batch_size()};
  const Range own{0, all.rows.count > 0 ? loader_->seek(step) : 0};
  const auto append = [](auto& to, const auto& from) {
    to.resize(to.size() + from.size());
    copy_to_host(from, std::span(to).last(from.size()));
  };
  for (Index i = 0; i < divide_up(own.count, all.batch_size); ++i) {
    const Batch batch = loader_->batch(own.block(i, all.batch_size));
    const Doubles loss = batch.classes.empty() && batch.targets.empty() ? Doubles() : loss_;
    const bool is_ensemble = models_.size() > 1;
    Floats predictions;
    for (int model = 0; model < std::ssize(models_); ++model)
      predictions = predictor_->predict(model, weights_[model], batch, is_ensemble ? Doubles() : loss);
    if (is_ensemble) predictions = predictor_->ensemble(batch, loss);
    append(all.values, predictions);
    if (task_->chooses_classes()) {
      argmax(predictions, task_->outputs(), choices_);
      append(all.choices, choices_.first(batch.rows * task_->positions()));
    }
    if (loss.empty()) continue;
    append(all.batch_losses, loss_);
    append(all.classes, batch.classes);
    append(all.targets, batch.targets);
  }
  if (documents() != nullptr) sum_by_document(*documents(), all);
  const auto odd = std::ranges::find_if(all.values, [](float value) { return !std::isfinite(value); });
  if (odd == all.values.end()) return all;
  throw Error(ExitCode::numerical,
              "the model's prediction for {} is not finite. Its features are far larger than those of the "
              "training set.",
              table_->source_of(all.rows.first + (odd - all.values.begin()) /
                                                     (all.is_by_document ? 1 : task_->prediction_size()),
                                false));
}

void Inference::for_each_round(const std::function<void(Predictions&)>& take) {
  constexpr double kLineSeconds = 30;
  Stopwatch since_line;
  for (Index first = 0; first < rows(); first += round_rows_ * world_.size()) {
    if (since_line.seconds() >= kLineSeconds) {
      since_line.lap();
      console_.info("row {} of {}", format_count(first), format_count(rows()));
    }
    Predictions predictions;
    propagate_error(world_, failure_of([&] { predictions = predict(first / round_rows_ + world_.rank()); }),
                    false);
    job_.end_warm_up();
    take(predictions);
  }
}

std::vector<std::string> Inference::inputs() const {
  std::vector<std::string> paths = model_.files();
  paths.insert(paths.end(), table_->files.begin(), table_->files.end());
  return paths;
}

Json Inference::model_fields() const {
  return {{"task", name_of(model_.data.task)},
          {"checkpoint", model_.file.url()},
          {"step", model_.step ? Json(*model_.step) : Json()},
          {"team", model_.team ? Json(*model_.team) : Json()},
          {"ensemble", !model_.team}};
}

ExitCode run_inference(const InferenceRequest& request, bool with_labels,
                       const std::function<CommandResult(Inference&)>& work) {
  hdf5::initialize();
  return run_as_job(Seconds(request.timeout), [&](Job& job) {
    Inference inference(job, request, with_labels);
    const CommandResult result = work(inference);
    on_first_rank(inference.world(), [&] { Console(true).result(request.json ? result.json : result.text); });
    return result.code;
  });
}

}  // namespace codistill
