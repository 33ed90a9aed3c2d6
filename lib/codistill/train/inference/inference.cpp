#include "codistill/train/inference/inference.hpp"

#include <cmath>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/url.hpp"
#include "codistill/train/plan.hpp"

namespace codistill {
namespace {

SavedModel open_model(const Group& world, const ModelChoice& choice, Pulse& pulse, const Console& console) {
  CheckpointReader reader = open_checkpoint(world, choice.url, choice.pick, pulse, console);
  return together(world, [&] { return SavedModel(std::move(reader), choice); });
}

TableSource source_of(const InferenceRequest& request, const TrainOptions& run, const Encoding& encoding,
                      bool with_labels) {
  TableSource source = encoding.source_for(request.data, with_labels);
  source.names_are_hints = true;
  source.features_are_given = !request.features.empty();
  source.labels_are_given = !request.labels.empty();
  source.ignore_is_given = !request.ignore.empty();
  source.features = source.features_are_given ? request.features : run.features;
  source.labels = source.labels_are_given ? request.labels : run.labels;
  source.ignore = source.ignore_is_given ? request.ignore : run.ignore;
  // A file of labels belongs to one file of features.
  if (lower_case(run.labels).ends_with(".npy") &&
      std::ranges::count(run.data, absolute_url(request.data)) > 0) {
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
      model_(open_model(world_, request.model, job.pulse(), console_)),
      normalization_(together(world_,
                              [&] {
                                return Normalization(model_.values_of("normalization/offset"),
                                                     model_.values_of("normalization/scale"));
                              })),
      encoding_(together(world_,
                         [&] {
                           return Encoding::of_checkpoint(model_.reader.attributes(), normalization_,
                                                          model_.options.normalize, outputs());
                         })),
      node_table_(job, source_of(request, model_.options, encoding_, with_labels)),
      table_(node_table_.open_everywhere()),
      stretch_(choose_stretch(request.data_memory)) {
  for (const std::string& note : table_->notes) console_.info("{}", note);
  for (const std::string& warning : table_->warnings) console_.warn("{}", warning);
  const Index first_ranks_rows = from_root(world_, rows());
  job.begin_warm_up();
  together(world_, [&] {
    if (rows() != first_ranks_rows) {
      throw bad_input("{} has {} here, but {} on rank 0.", table_->features_place, counted(rows(), "row"),
                      first_ranks_rows);
    }
    reader_.emplace(table_, encoding_, normalization_, stretch_);
    predictor_.emplace(model_, !classes().empty(), stretch_, job.pulse());
  });
}

/// Whole blocks: as many as keep a rank busy between two meetings, but not so many that others get none.
Index Inference::choose_stretch(std::optional<double> data_memory) const {
  constexpr double kAmpleBytes = 8e6;
  const double bytes = std::min(kAmpleBytes, data_memory.value_or(INFINITY) / job_.ranks_on_this_host());
  Index longest_name = 0;
  for (const std::string& name : classes().names) longest_name = std::max(longest_name, std::ssize(name));
  // Features as read and as normalised; answers on the device, on the host and as text.
  const Index row_bytes = 8 * model_.widths.front() + 32 * outputs() + longest_name;
  const Index fitting = static_cast<Index>(bytes) / (kScoringRows * row_bytes);
  const Index share = divide_up(divide_up(rows(), kScoringRows), world_.size());
  return kScoringRows * reduced(world_, std::max<Index>(std::min(fitting, share), 1), Reduction::min);
}

Answers Inference::answer(Range rows) {
  if (rows.count == 0) return {rows};
  Answers answers = predictor_->answer(rows, reader_->read(rows));
  const auto odd = std::find_if(answers.values.begin(), answers.values.end(),
                                [](float value) { return !std::isfinite(value); });
  if (odd == answers.values.end()) return answers;
  throw Error(
      ExitCode::numerical,
      "the model's answer for {} is not finite. Its features are far larger than those of the training set.",
      table_->place_of(rows.first + (odd - answers.values.begin()) / outputs(), false));
}

void Inference::for_each_round(const std::function<void(const Answers&)>& take) {
  constexpr double kLineSeconds = 30;
  Stopwatch since_line;
  for (Index first = 0; first < rows(); first += stretch_ * world_.size()) {
    if (since_line.seconds() >= kLineSeconds) {
      since_line.lap();
      console_.info("row {} of {}", format_count(first), format_count(rows()));
    }
    Answers answers;
    const Range own = Range{first + stretch_ * world_.rank(), stretch_}.overlap({0, rows()});
    agree_on(world_, failure_of([&] { answers = answer(own); }), false);
    job_.end_warm_up();
    take(answers);
  }
}

std::vector<std::string> Inference::inputs() const {
  std::vector<std::string> paths = model_.files();
  paths.insert(paths.end(), table_->files.begin(), table_->files.end());
  return paths;
}

Json Inference::model_fields() const {
  return {{"task", classes().empty() ? "regress" : "classify"},
          {"checkpoint", model_.reader.path()},
          {"step", model_.reader.number("step")},
          {"team", model_.team ? Json(*model_.team) : Json()},
          {"ensemble", !model_.team}};
}

ExitCode run_inference(const InferenceRequest& request, bool with_labels,
                       const std::function<CommandResult(Inference&)>& work) {
  hdf5::initialize();
  return run_as_job(Seconds(request.timeout), [&](Job& job) {
    Inference inference(job, request, with_labels);
    const CommandResult answer = work(inference);
    Console(job.rank() == 0).result(request.json ? answer.json : answer.text);
    return answer.code;
  });
}

}  // namespace codistill
