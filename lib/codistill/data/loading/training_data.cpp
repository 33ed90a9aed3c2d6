#include "codistill/data/loading/training_data.hpp"

#include <set>
#include <utility>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/formats/data_files.hpp"
#include "codistill/data/loading/baseline.hpp"
#include "codistill/data/loading/load_sets.hpp"
#include "codistill/data/loading/memory_planner.hpp"
#include "codistill/data/loading/node_table.hpp"
#include "codistill/data/loading/splitting.hpp"
#include "codistill/data/loading/table_summaries.hpp"
#include "codistill/data/units.hpp"

namespace codistill {
namespace {

constexpr const char* kBlockRows = "shuffle_block_rows";
constexpr const char* kValidationFingerprint = "validation_fingerprint";
constexpr const char* kWindowRows = "shuffle_window_rows";

/// What a resumed run must keep.
struct Resumed {
  TaskKind task = TaskKind::automatic;
  std::optional<BlockOrder> order;
  bool has_validation_set = false;
  bool keeps_spellings = false;
};

Resumed resumed_from(const hdf5::Attributes& earlier) {
  const auto number = [&](const char* name) {
    return earlier.contains(name) && earlier.at(name).index() == 0 ? std::get<Index>(earlier.at(name)) : 0;
  };
  if (!earlier.contains("classes")) return {};
  const DataSpec spec = DataSpec::from_attributes(earlier);
  return {spec.task, BlockOrder{number(kBlockRows), number(kWindowRows)},
          earlier.contains(kValidationFingerprint), spec.has_uncomposed_names()};
}

class TrainingDataLoader {
 public:
  TrainingDataLoader(Job& job, const JobDevice& device, const Topology& topology, const DataOptions& options,
                     InputNeeds needs, const hdf5::Attributes& earlier)
      : job_(job),
        topology_(topology),
        options_(options),
        needs_(std::move(needs)),
        world_(job.world().during("load the data")),
        is_evaluator_(job.rank() >= topology.training_ranks()),
        team_(is_evaluator_ ? 0 : topology.team_of(job.rank())),
        resumed_(broadcast_result(world_, [&] { return resumed_from(earlier); })),
        task_(options_.task != TaskKind::automatic ? options_.task
              : options_.classes.empty()           ? resumed_.task
                                                   : TaskKind::classify),
        memory_(topology, options, device.free_gpu_memory()),
        summaries_(job, topology, options) {}

  TrainingData load(const ChooseValidation& choose_validation) {
    open_training_set(choose_validation);
    agree_on_spec();
    open_evaluated_sets();
    memory_.plan(world_, summaries_, own_, resumed_.order, data_);
    const bool measures = standardizes(data_.spec.normalize) && represents_its_data();
    load_sets(world_, {*training_, *test_, *validation_}, measures ? &not_held_out_ : nullptr, needs_, own_,
              summaries_, data_);
    data_.has_set_for_each_team = options_.has_data_for_each_team();
    for (int team = 0; team < topology_.teams(); ++team) {
      data_.rows_of_teams.push_back(summaries_.of_team(team).training_rows);
      if (team > 0 && !options_.has_data_for_each_team()) continue;
      data_.fingerprints +=
          (team > 0 ? " " : "") + format_hash(summaries_.of_team(team).training.fingerprint);
    }
    if (*test_) data_.test_fingerprint = format_hash(own_.test.fingerprint);
    if (*validation_) data_.validation_fingerprint = format_hash(own_.validation.fingerprint);
    if (!needs_.tokens) measure_baselines();
    return std::move(data_);
  }

 private:
  /// Of its training set.
  bool on_any_rank(bool TableSummary::*has) const {
    return std::ranges::any_of(summaries_.all(), [&](const RankSummary& rank) { return rank.training.*has; });
  }

  void measure_baselines() {
    data_.test_baseline = baseline_of(*test_, RowSelection(own_.test.rows), data_.spec);
    data_.validation_baseline = baseline_of(options_.validation_fraction > 0 ? *training_ : *validation_,
                                            data_.rows.validation, data_.spec);
  }

  /// One rank reports on each distinct training set: the first to need it, which also reads it for its node.
  bool represents_its_data() const {
    return !is_evaluator_ &&
           job_.rank() == topology_.leader_of(options_.has_data_for_each_team() ? team_ : 0);
  }

  TableSource training_source() const {
    TableSource source{options_, summaries_.path_of(team_)};
    source.task = task_;
    source.tokens = needs_.tokens;
    source.keeps_spellings = resumed_.keeps_spellings;
    return source;
  }

  void open_training_set(const ChooseValidation& choose_validation) {
    const bool needs_it = !is_evaluator_ || options_.validation_fraction > 0 ||
                          (choose_validation && !options_.has_data_for_each_team());
    training_.emplace(job_, needs_it ? std::optional(training_source()) : std::nullopt);
    outline_ =
        TableInfo::from_serialized(broadcast_value(world_, outline_of(training_->info()).serialized()));
    if (options_.has_data_for_each_team()) training_->match_columns(outline_.columns);
    own_.training = TableSummary(training_->info());
    own_.training_rows = own_.training.rows;
    memory_.add_supply_to(own_);
    summaries_.share(world_, own_, [&] {
      if (!*training_) return;
      require_same_shapes(training_->info(), outline_, summaries_.path_of(0));
      require_same_units(training_->info(), outline_, summaries_.path_of(team_), summaries_.path_of(0));
    });
    failing_alike([&] { summaries_.require_alike_shapes(); });
    if (!choose_validation) return;
    Index most = 0, fewest = summaries_.of_team(0).training.rows;
    bool has_split = true;
    for (int team = 0; team < topology_.teams(); ++team) {
      const TableSummary& set = summaries_.of_team(team).training;
      most = std::max(most, divide_up(set.rows, options_.split_data ? topology_.teams() : 1));
      fewest = std::min(fewest, set.rows);
      has_split = has_split && set.has_validation_split;
    }
    choose_validation(most, fewest, has_split);
  }

  void split_rows() {
    const TableInfo& table = training_->info();
    data_.rows = hold_out_validation_rows(table, summaries_.path_of(team_), needs_.tokens, options_);
    not_held_out_ = needs_.tokens ? RowSelection() : data_.rows.training;
    if (options_.split_data)
      data_.rows.training =
          share_of_team(data_.rows.training, table, needs_.tokens, team_, topology_.teams());
    own_.training_rows = data_.rows.training.size();
  }

  /// A column is categorical for all teams if it is so for one, and all impute if one does.
  std::optional<std::vector<Index>> agree_on_encoded_columns() {
    if (needs_.tokens || !on_any_rank(&TableSummary::needs_encoding)) return std::nullopt;
    std::set<Index> columns;
    for (const std::string& bytes : all_gather_value(world_, outline_of(training_->info()).serialized())) {
      const TableInfo other = TableInfo::from_serialized(bytes);
      for (const auto& [column, names] : other.categories) columns.insert(column);
      outline_.imputes = outline_.imputes || other.imputes;
    }
    return std::vector(columns.begin(), columns.end());
  }

  /// Of each distinct training set.
  std::vector<DataSummary> gather_summaries(SummaryRequest request) {
    const auto own = [&] {
      if (*training_) split_rows();
      request.rows = not_held_out_;
      const std::string bytes = training_->on_node(
          [&](const auto& table) { return summarize(*table, request, options_).serialized(); });
      return represents_its_data() ? bytes : "";
    };
    std::vector<DataSummary> sets;
    for (const std::string& bytes : all_gather_results(world_, own, options_.has_data_for_each_team())) {
      if (!bytes.empty()) sets.push_back(DataSummary::from_serialized(bytes));
    }
    return sets;
  }

  void agree_on_spec() {
    DataOptions known = options_;
    known.task = task_;
    SummaryRequest request{.categorical = agree_on_encoded_columns(),
                           .with_labels = false,
                           .task = task_,
                           .share_min_rows = options_.has_data_for_each_team() ? options_.share_min_rows : 0,
                           .language_model = needs_.language_model};
    // What an imported model gives decides how the labels are read, and that depends on what it is given.
    if (needs_.output_shape) {
      const auto sets = request.categorical ? gather_summaries(request) : std::vector<DataSummary>();
      request.has_class_per_position = failing_alike(
          [&] { return fit_inputs(outline_, sets, known, needs_).spec.has_class_per_position(); });
      if (request.has_class_per_position) request.task = TaskKind::classify;
    }
    request.with_labels = true;
    const std::vector<DataSummary> sets = gather_summaries(request);
    static_cast<DataFit&>(data_) = failing_alike([&] { return fit(outline_, sets, known, needs_); });
    const auto encode = [&] {
      training_->encode(data_.spec.features, false);
      if (request.share_min_rows > 1 && options_.classes.empty() && !data_.spec.classes.empty())
        require_shared_classes();
    };
    // Otherwise there is nothing that could fail.
    data_.spec.features || request.share_min_rows > 1 ? run_collectively(world_, encode) : encode();
    own_.training = TableSummary(training_->info());
  }

  /// The usual error would quote the label.
  void require_shared_classes() const {
    training_->on_node([&](const auto& table) {
      if (!failure_of([&] {
            measure_labels(*table, not_held_out_, data_.spec.classes, data_.spec.has_class_per_position());
          }))
        return "";
      throw bad_input(
          "{} has a class of which no team has {}, so its name may not leave the team. Declare all classes "
          "with --classes, or lower --share-min-rows.",
          summaries_.path_of(team_), counted(options_.share_min_rows, "row"));
    });
  }

  /// One that is only a split of the training data may turn out to have no labels.
  void open_evaluated(std::optional<NodeTable>& table, Split split, const std::string& given,
                      bool is_wanted) {
    TableSource source = training_source();
    const Schema& schema = data_.unshaped;
    if (!given.empty()) source.path = given;
    source.split = split;
    source.expected = data_.spec.features.decoded(schema);
    source.may_lack_labels = given.empty() && split == Split::test;
    // A column's name or number means nothing in a file of arrays, and a file of labels serves one set.
    source.names_are_hints = file_named_by(source.labels)
                                 ? source.path != summaries_.path_of(team_)
                                 : schema.label_position >= 0 || !schema.label_column.empty();
    table.emplace(job_, is_wanted ? std::optional(source) : std::nullopt, &*training_);
    const bool lacks_labels = is_wanted && !needs_.tokens && table->info().label_width == 0;
    if (lacks_labels)
      data_.notes.push_back(
          fmt::format("{} has no labels, so there is no test set. `codistill predict` takes it.",
                      table->info().features_source));
    const std::vector<int> lacking = all_gather_results(world_, [&] {
      if (lacks_labels) return 1;
      table->encode(data_.spec.features);
      if (is_wanted && !data_.spec.layout.axes.empty()) require_layout(table->info(), data_.spec.layout);
      if (is_wanted && !needs_.tokens) require_same_shapes(table->info(), schema, "the training data");
      return 0;
    });
    if (std::ranges::count(lacking, 1) > 0) table.emplace(job_);
    for (const std::string& note : table->info().all_notes()) {
      if (std::ranges::count(data_.notes, note) == 0) data_.notes.push_back(note);
    }
    add_warnings(data_.warnings, table->info().warnings);
  }

  void open_evaluated_sets() {
    const TableSummary& training = summaries_.of_team(team_).training;
    test_.emplace(job_);
    if (!options_.test_data.empty() || on_any_rank(&TableSummary::has_test_split))
      open_evaluated(test_, Split::test, options_.test_data,
                     !options_.test_data.empty() || training.has_test_split);
    const bool needs_split = options_.validation_fraction == 0 && options_.validation_data.empty() &&
                             (options_.patience > 0 || resumed_.has_validation_set);
    for (int team = 0; needs_split && options_.patience > 0 && team < topology_.teams(); ++team) {
      if (summaries_.of_team(team).training.has_validation_split) continue;
      throw SharedError(bad_input(
          "--patience goes by the validation loss, never by the test set. Add --validation-fraction or "
          "--validation-data."));
    }
    validation_.emplace(job_);
    if (!options_.validation_data.empty() || needs_split) {
      open_evaluated(validation_, Split::validation, options_.validation_data,
                     !options_.validation_data.empty() || training.has_validation_split);
    }
    own_.test = TableSummary(test_->info());
    own_.validation = TableSummary(validation_->info());
    if (*validation_) data_.rows.validation = RowSelection(own_.validation.rows);
    if (!*validation_ && !outline_.validation_split.empty()) {
      data_.notes.push_back(
          fmt::format("{} has the validation part {}, which is not used. To use it, pass --validation-data "
                      "{} or, with no --validation-fraction, --patience.",
                      summaries_.path_of(0), outline_.validation_split, summaries_.path_of(0)));
    }
    summaries_.share(world_, own_);
    failing_alike([&] {
      summaries_.require_alike_shapes();
      if (data_.spec.normalize == Normalize::automatic) summaries_.require_bytes_in_all_or_none();
    });
  }

  Job& job_;
  const Topology& topology_;
  const DataOptions& options_;
  InputNeeds needs_;
  Group world_;
  bool is_evaluator_;
  int team_;
  Resumed resumed_;
  TaskKind task_;  ///< As far as it is known without the labels.
  MemoryPlanner memory_;
  std::optional<NodeTable> training_;
  std::optional<NodeTable> test_, validation_;
  TableInfo outline_;  ///< Of team 0's training set.
  RankSummary own_;
  TableSummaries summaries_;
  RowSelection not_held_out_;
  TrainingData data_;
};

}  // namespace

TrainingData load_training_data(Job& job, const JobDevice& device, const Topology& topology,
                                const DataOptions& options, InputNeeds needs, const hdf5::Attributes& earlier,
                                const ChooseValidation& choose_validation) {
  return TrainingDataLoader(job, device, topology, options, std::move(needs), earlier)
      .load(choose_validation);
}

hdf5::Attributes TrainingData::attributes() const {
  hdf5::Attributes attributes = spec.attributes();
  attributes["data_fingerprint"] = fingerprints;
  if (!validation_fingerprint.empty()) attributes[kValidationFingerprint] = validation_fingerprint;
  if (!unlabelled_fingerprint.empty()) attributes["unlabelled_fingerprint"] = unlabelled_fingerprint;
  if (memory.order.window_rows > 0) {
    attributes[kBlockRows] = memory.order.block_rows;
    attributes[kWindowRows] = memory.order.window_rows;
  }
  return attributes;
}

}  // namespace codistill
