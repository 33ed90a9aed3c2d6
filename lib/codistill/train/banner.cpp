#include "codistill/train/run_setup.hpp"

#include <fmt/format.h>

#include <array>
#include <set>

#include "codistill/comm/gpu_placement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/compute/convolution.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/run/options/conflicts.hpp"
#include "codistill/run/options/team_options.hpp"

namespace codistill {
namespace {

std::string describe_ranks(const Job& job, const Topology& topology) {
  std::set<std::string> hosts;
  for (int rank = 0; rank < job.size(); ++rank) hosts.insert(job.host(rank));
  return fmt::format("{} on {}: {} of {}{}", counted(job.size(), "rank"), counted(std::ssize(hosts), "node"),
                     counted(topology.teams(), "team"), counted(topology.team_size(), "rank"),
                     topology.evaluators() > 0 ? ", " + counted(topology.evaluators(), "evaluator") : "");
}

std::string describe_sample(const DataSpec& spec) {
  if (spec.tokens.document_length > 0)
    return fmt::format("a row is a document of up to {}", counted(spec.tokens.document_length, "token"));
  if (spec.tokens) return fmt::format("a row is a sample of {}", counted(spec.tokens.context, "token"));
  if (spec.schema.has_several_inputs) {
    std::vector<std::string> inputs;
    inputs.reserve(spec.schema.arrays.size());
    for (const InputArray& array : spec.schema.arrays)
      inputs.push_back(fmt::format("{} {}{}", array.name, format_shape(array.shape),
                                   array.name == array.input ? "" : " as " + array.input));
    return "inputs " + format_list(inputs);
  }
  if (spec.layout.axes.empty()) return counted(spec.schema.width, "feature");
  return fmt::format("samples of {}, layout {}", format_shape(spec.layout.shape), spec.layout.axes);
}

std::string describe_rows(const TrainOptions& options, const TrainingData& data) {
  std::vector<std::string> parts;
  const bool same_rows = !options.split_data && !options.has_data_for_each_team();
  std::ranges::transform(data.rows_of_teams, std::back_inserter(parts),
                         [](Index rows) { return format_count(rows); });
  std::string text = same_rows ? counted(data.rows_of_teams.front(), "training row")
                               : format_list(parts, 4) + " training rows (by team)";
  if (!data.rows.validation.empty()) {
    text += ", " + counted(data.rows.validation.size(), "validation row");
  }
  if (data.unlabelled) text += ", " + counted(data.unlabelled->rows, "unlabelled row");
  return fmt::format("{}, {}; {}", text, data.test ? counted(data.test->rows, "test row") : "no test set",
                     describe_sample(data.spec));
}

std::string describe_streaming(const DataMemory& memory) {
  const std::string budget = "--data-memory " + format_bytes(memory.budget);
  if (!memory.streams_training())
    return fmt::format("the {} set is streamed, within {}", memory.streams_test ? "test" : "validation",
                       budget);
  const std::string start = fmt::format("streamed within {}; ", budget);
  if (memory.order.window_rows == 0)
    return start + "rows are read one by one, in the order that this run began with";
  return start + fmt::format("blocks of {} are shuffled in windows of {}",
                             counted(memory.order.block_rows, "row"), format_count(memory.order.window_rows));
}

std::string describe_distillation(const TrainOptions& options) {
  if (options.distill == Distill::none) return "none: the teams are independent";
  const std::string start = fmt::format("from step {}", options.distill_burn_in);
  if (options.distill == Distill::logit) return "logits, in every step " + start;
  return fmt::format(
      "weights{}, every {} {}{}", options.exchange_dtype == ExchangeType::bf16 ? " as bf16" : "",
      counted(options.distill_every, "step"), start, options.distill_overlap ? ", overlapped" : "");
}

std::string describe_merging(const TrainOptions& options) {
  const std::string method =
      options.sync == Sync::average
          ? "averaging"
          : fmt::format("DiLoCo with lr {} and momentum {}", options.outer_lr, options.outer_momentum);
  return fmt::format(
      "{}, every {}{}{}", method, counted(options.sync_every, "step"),
      options.exchange_dtype == ExchangeType::f32
          ? ""
          : ", as " + exchange_type_names().at(static_cast<std::size_t>(options.exchange_dtype)),
      options.sync_delay > 0 ? ", delayed by " + counted(options.sync_delay, "step") : "");
}

/// Where this job's teams differ, it gives the run's value, since their own rows have theirs.
std::string describe_optimizer(const TrainOptions& run) {
  const std::vector<TrainOptions> teams = options_of_teams(run);
  const auto shown = [&](const std::string& key) {
    const std::string first = value_of(key, teams.front());
    const auto is_alike = [&](const TrainOptions& team) { return value_of(key, team) == first; };
    return std::ranges::all_of(teams, is_alike) ? first : value_of(key, run);
  };
  return fmt::format("{}, lr {}, {} schedule", shown("optimizer"), shown("lr"), shown("schedule"));
}

std::string describe_model(const ModelSpec& spec, const Model& model) {
  const Index frozen = model.parameter_count() - model.layout().parameter_count();
  return fmt::format("{}, {}{}", architecture_of(spec).describe(spec),
                     counted(model.parameter_count(), "parameter"),
                     frozen > 0 ? fmt::format(", of which {} are frozen", format_count(frozen)) : "");
}

using BannerRows = std::vector<std::vector<std::string>>;

void add_models(const TrainOptions& options, const RunSetup& setup, BannerRows& rows) {
  const std::vector<OptionTexts> differences = differences_of_teams(options);
  if (differences.empty())
    rows.push_back({"  model", describe_model(setup.specs.front(), setup.models.front())});
  for (std::size_t team = 0; team < differences.size(); ++team) {
    rows.push_back({fmt::format("  team {}", team),
                    fmt::format("{}; {}", describe_model(setup.specs[team], setup.models[team]),
                                format_option_texts(differences[team]))});
  }
  for (std::size_t number = 0; const SavedModel& teacher : setup.teachers.saved()) {
    const Model& first =
        setup.teachers.setup().models[setup.teachers.setup().teachers[number++].models.first];
    rows.push_back(
        {"  teacher",
         teacher.description() + (teacher.team ? ": " + describe_model(teacher.specs.front(), first) : "")});
  }
}

/// A language model has a vocabulary of logits for each token.
void warn_of_costly_logits(const TrainOptions& options, const RunSetup& setup, const Console& console) {
  const Model& model = setup.models.front();
  const double logits = sizeof(float) *
                        static_cast<double>(std::min(options.batch_size, setup.data.max_rows())) *
                        static_cast<double>(model.graph().output_size());
  const double weights = sizeof(float) * static_cast<double>(model.layout().value_count());
  if (options.distill != Distill::logit || !setup.data.spec.tokens ||
      logits * static_cast<double>(options.distill_every) <= weights)
    return;
  console.warn(
      "--distill logit sends {} to each other team in every step. --distill weights would send less: {} "
      "every {} steps.",
      format_bytes(logits), format_bytes(weights), options.distill_every);
}

}  // namespace

void print_banner(const Job& job, const JobDevice& device, const Topology& topology,
                  const TrainOptions& options, const RunSetup& setup, const std::string& forms) {
  const Console console(job.rank() == 0);
  const TrainingData& data = setup.data;
  BannerRows rows{{"  ranks", describe_ranks(job, topology)},
                  {"  device", fmt::format("{} ({})", Device::kind(), Device::description())},
                  {"  transport", device.transport_description()},
                  {"  matrix library", matrix_library() + std::array{"", ", in tf32", ", in bf16"}.at(
                                                              static_cast<int>(options.precision))},
                  {"  data", describe_rows(options, data)},
                  {"  task", setup.task->description()}};
  if (!options.loss.empty()) rows.push_back({"  loss", options.loss});
  add_models(options, setup, rows);
  rows.push_back({"  optimizer", describe_optimizer(options)});
  rows.push_back({"  length",
                  fmt::format("{}{}, {} in an epoch, batch {}",
                              options.patience > 0 ? "until the validation loss stops falling, at most " : "",
                              counted(setup.total_steps, "step"), format_count(setup.steps_per_epoch),
                              options.batch_size)});
  if (std::ranges::any_of(setup.specs, [](const ModelSpec& spec) { return !spec.layout.empty(); })) {
    const bool is_plain = options.reproducible || convolution_library().empty();
    rows.push_back(
        {"  convolutions", is_plain ? "unfolded into matrix multiplications" : convolution_library()});
  }
  if (!forms.empty()) rows.push_back({"  operators", forms});
  if (data.memory.streams_training() || data.memory.streams_test || data.memory.streams_validation) {
    rows.push_back({"  memory", describe_streaming(data.memory)});
  }
  if (options.reproducible) {
    rows.push_back(
        {"  reproducible", counted(options.grains, "grain") + ", with in-order matrix multiplications"});
  }
  if (options.sync != Sync::none) {
    rows.push_back({"  merging", describe_merging(options)});
  } else if (options.all_team_count() > 1) {
    rows.push_back({"  distillation", describe_distillation(options)});
  }
  if (options.is_site()) {
    rows.push_back(
        {"  site",
         fmt::format("{}, of {}{}, through {}{}", options.site, format_list(options.site_names(), 6),
                     options.min_sites ? fmt::format(" (at least {})", *options.min_sites) : "",
                     options.exchange, options.exchange_key.empty() ? ", not encrypted" : ", encrypted")});
  }
  console.lines(fmt::format("codistill {}\n{}", version(), format_table(rows)));

  for (const std::string& note : data.notes) console.info("{}", note);
  print_warnings(data.warnings, console);
  print_warnings(setup.imported.warnings(), console);
  print_warnings(setup.teachers.warnings(), console);
  if (const auto warning = slow_precision_warning(options.precision)) console.warn("{}", *warning);
  warn_of_costly_logits(options, setup, console);
  if (options.reproducible && data.memory.order.window_rows > 0 && !options.data_memory) {
    console.warn(
        "the order of streamed rows follows this node's memory. For another run to give the same bits, pass "
        "--data-memory to both.");
  }
  if (const auto sharing = device.sharing_warning()) console.warn("{}", *sharing);
  if (Device::gpu()) {
    const auto cores = all_gather_value<Index>(job.world().during("start up"), std::ssize(allowed_cores()));
    if (const auto binding = gpu_binding_warning(cores)) console.warn("{}", *binding);
  }
  if (data.device == DataDevice::host) {
    console.info(
        "The data would take more than half of the GPU's free memory, so batches come from the host.");
  }
  if (!job.has_threads()) {
    console.warn("this MPI lacks MPI_THREAD_MULTIPLE, so checkpoints are written in the foreground.");
  }
}

}  // namespace codistill
