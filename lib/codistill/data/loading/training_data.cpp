#include "codistill/data/loading/training_data.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/formats/tokens/documents.hpp"
#include "codistill/data/loading/evaluated_sets.hpp"
#include "codistill/data/loading/open_sets.hpp"
#include "codistill/data/loading/resumed.hpp"
#include "codistill/data/loading/splitting.hpp"
#include "codistill/data/units.hpp"

namespace codistill {
namespace {

/// `automatic` if only the labels can tell.
TaskKind task_asked_for(const DataOptions& options, const InputNeeds& needs, TaskKind of_resumed_run) {
  const std::optional<TaskLoss> loss = loss_named(options.loss);
  if (options.task != TaskKind::automatic) return options.task;
  if (of_resumed_run != TaskKind::automatic || loss == TaskLoss::bce) return of_resumed_run;
  if (!options.classes.empty() || loss == TaskLoss::cross_entropy || needs.own_loss_takes_classes)
    return TaskKind::classify;
  return loss ? TaskKind::regress : TaskKind::automatic;
}

class TrainingDataLoader {
 public:
  TrainingDataLoader(Job& job, const Topology& topology, const DataOptions& options, InputNeeds needs,
                     const hdf5::Attributes& earlier, const std::optional<OtherSites>& sites)
      : job_(job),
        sites_(sites),
        topology_(topology),
        options_(options),
        needs_(std::move(needs)),
        world_(job.world().during("load the data")),
        is_evaluator_(job.rank() >= topology.training_ranks()),
        team_(is_evaluator_ ? 0 : topology.team_of(job.rank())),
        resumed_(broadcast_result(world_, [&] { return resumed_from(earlier); })),
        task_(task_asked_for(options, needs_, resumed_.task)) {
    needs_.may_move_labels = resumed_.may_move_labels;
    needs_.ignore_index = options.ignore_index;
    if (!options.ignore_index && !resumed_.has_usual_ignore_index_as_class)
      needs_.ignore_index = kUsualIgnoreIndex;
  }

  TrainingData load(const JobDevice& device, const ChooseValidation& choose_validation) {
    RankSets own{.total_memory = std::min(total_node_memory(), available_process_memory()),
                 .free_memory = std::min(available_node_memory(), available_process_memory())};
    open_training_set(choose_validation);
    agree_on_spec();
    EvaluatedSets evaluated(
        job_, world_,
        {options_, *training_, training_source(), sites_ ? own_outlines_ : outlines_, team_, first_set()},
        resumed_.has_validation_set, data_);
    NodeTable &test = evaluated.test(), &validation = evaluated.validation();
    own.training_rows = data_.rows.training.size();
    const DataSpec& spec = data_.spec;
    const bool measures = standardizes(spec.normalize);
    DataSummary measured;
    measured.moments =
        read_sets(job_, device, topology_, options_, {*training_, test, validation, share_min_rows()}, own,
                  resumed_.order, measures && represents_its_data() ? not_held_out_ : RowSelection(), data_);
    data_.normalization =
        fit_normalization(data_, measures ? share("moments", [&] { return measured; }) : Summaries(), needs_);
    run_collectively(world_, [&] {
      data_.training = training_->loaded(spec, data_.normalization, data_.device, data_.has_ignored_labels);
      data_.test = test.loaded(spec, data_.normalization, data_.device);
      data_.validation = validation.loaded(spec, data_.normalization, data_.device);
      require_targets();
    });
    data_.has_set_for_each_team = options_.has_data_for_each_team();
    if (!spec.tokens) {
      data_.test_baseline = baseline_of(test, RowSelection(test.info().rows), spec);
      data_.validation_baseline = baseline_of(options_.validation_fraction > 0 ? *training_ : validation,
                                              data_.rows.validation, spec);
    }
    return std::move(data_);
  }

 private:
  using Summaries = std::vector<DataSummary>;

  /// Every rank makes its set's summary, which may fail, and gets those of all distinct sets.
  Summaries share(const std::string& part, const std::function<DataSummary()>& make) const {
    const auto own = [&] {
      const DataSummary summary = make();
      return represents_its_data() ? serialized(summary) : "";
    };
    Summaries sets;
    for (const std::string& bytes : all_gather_results(world_, own, options_.has_data_for_each_team())) {
      if (!bytes.empty()) sets.push_back(deserialized<DataSummary>(bytes));
    }
    return asks_sites_ ? sites_->share(part, sets.front()) : sets;
  }

  int all_teams() const { return sites_ ? sites_->count : topology_.teams(); }
  std::string first_set() const { return sites_ ? "the first site's data" : options_.data_of(0); }

  /// One rank reports on each distinct training set: the first to need it, which also reads it for its node.
  bool represents_its_data() const {
    return !is_evaluator_ &&
           job_.rank() == topology_.leader_of(options_.has_data_for_each_team() ? team_ : 0);
  }

  TableSource training_source() const {
    TableSource source{options_, options_.data_of(team_)};
    source.task = task_;
    source.tokens = needs_.tokens;
    source.inputs = needs_.inputs;
    source.keeps_spellings = resumed_.keeps_spellings;
    return source;
  }

  void open_training_set(const ChooseValidation& choose_validation) {
    const bool needs_it = !is_evaluator_ || options_.validation_fraction > 0 ||
                          (choose_validation && !options_.has_data_for_each_team());
    training_.emplace(job_, needs_it ? std::optional(training_source()) : std::nullopt);
    const auto outline = [&] { return DataSummary::outline_of(training_->info()); };
    outlines_ = share("outline", outline);
    if (sites_) {
      own_outlines_ = outlines_;
      // What a site publishes may bind it, so it first finds its own faults.
      TableInfo own = training_->info();
      failing_alike([&] { require_accepted(summarize_all(own).front().warnings, options_.accept); });
      asks_sites_ = true;
      outlines_ = share("outline", outline);
    }
    const std::vector<std::string>& columns = outlines_.front().schema.columns;
    if (sites_ || options_.has_data_for_each_team()) training_->match_columns(columns);
    for (int team = 0; const DataSummary& set : sites_ ? own_outlines_ : outlines_) {
      if (const std::string& path = options_.data_of(team++);
          !columns.empty() && set.schema.columns.size() > columns.size())
        unread_.emplace_back(fmt::format(
            "{} has {} that {} lacks. Those are not read.", path,
            counted(std::ssize(set.schema.columns) - std::ssize(columns), "column"), first_set()));
    }
    if (!choose_validation) return;
    const auto [fewest, most] = std::ranges::minmax(outlines_, {}, &DataSummary::rows);
    choose_validation(divide_up(most.rows, options_.split_data ? all_teams() : 1), fewest.rows,
                      std::ranges::all_of(outlines_, &DataSummary::has_validation_split));
  }

  void split_rows() {
    const TableInfo& table = training_->info();
    if (!needs_.tokens) require_alike(table, options_.data_of(team_), outlines_.front().schema, first_set());
    require_same_units(table, outlines_.front().schema, options_.data_of(team_), first_set());
    data_.rows = hold_out_validation_rows(table, options_.data_of(team_), needs_.tokens, options_);
    not_held_out_ = needs_.tokens ? RowSelection() : data_.rows.training;
    if (options_.split_data)
      data_.rows.training =
          share_of_team(data_.rows.training, table, sites_ ? sites_->number : team_, all_teams());
    if (data_.rows.training.empty())
      throw bad_input("--split-data leaves team {} none of the {} of {}.", team_, counted(table.rows, "row"),
                      options_.data_of(team_));
  }

  Summaries summarize_sets(SummaryRequest request) {
    return share(request.with_labels ? "statistics" : "inputs", [&] {
      if (!*training_) return DataSummary();
      request.rows = not_held_out_;
      auto summary = deserialized<DataSummary>(training_->on_node(
          [&](const auto& table) { return serialized(summarize(*table, request, options_)); }));
      summary.rows = data_.rows.training.size();
      has_ignored_labels_ = summary.has_ignored_labels;
      return summary;
    });
  }

  DataOptions with_task() const {
    DataOptions known = options_;
    known.task = task_;
    return known;
  }
  Index share_min_rows() const {
    return sites_ || options_.has_data_for_each_team() ? options_.share_min_rows : 0;
  }

  /// Gives the outline the schema that all sets are read in.
  Summaries summarize_all(TableInfo& outline) {
    propagate_error(world_, *training_ ? failure_of([&] { split_rows(); }) : std::nullopt, false);
    static_cast<Schema&>(outline) = outlines_.front().schema;
    SummaryRequest request{.categorical = failing_alike(
                               [&] { return encoded_columns(outlines_, outline, "another site's data"); }),
                           .with_labels = false,
                           .task = task_,
                           .of_classes = {.ignore_index = needs_.ignore_index},
                           .share_min_rows = share_min_rows(),
                           .language_model = needs_.language_model};
    // What an imported model gives decides how the labels are read, and that depends on what it is given.
    if (needs_.output_shape && (asks_sites_ || !sites_ || !request.categorical)) {
      const auto sets = request.categorical ? summarize_sets(request) : Summaries();
      const DataFit inputs = failing_alike([&] { return fit_inputs(outline, sets, with_task(), needs_); });
      request.of_classes = inputs.spec;
      request.need_classes = inputs.need_classes;
    }
    request.with_labels = true;
    return summarize_sets(request);
  }

  void agree_on_spec() {
    TableInfo outline = training_->info();
    const Summaries sets = summarize_all(outline);
    static_cast<DataFit&>(data_) = failing_alike([&] { return fit(outline, sets, with_task(), needs_); });
    // A site that joins late is not among those sets.
    data_.has_ignored_labels = data_.has_ignored_labels || has_ignored_labels_;
    add_warnings(data_.warnings, unread_);
    run_collectively(world_, [&] {
      training_->encode(data_.spec.features, false);
      if (*training_) data_.require_same_scale(training_->info(), options_.data_of(team_), first_set());
      if (share_min_rows() > 1 && options_.classes.empty() && !data_.spec.classes.empty())
        require_shared_classes();
    });
  }

  /// The whole set has some, but they may all have gone to another part of it.
  void require_targets() const {
    const DocumentTable* documents = data_.training ? data_.training->text.documents.get() : nullptr;
    for (const RowSelection* rows : {&data_.rows.training, &data_.rows.validation}) {
      if (documents == nullptr || rows->empty() || documents->count_targets(*rows) > 0) continue;
      throw bad_input("the {} of {} that {} have no target.", counted(rows->size(), "document"),
                      options_.data_of(team_),
                      rows == &data_.rows.training ? "this team trains on" : "are held out");
    }
  }

  /// The usual error would quote the label.
  void require_shared_classes() const {
    training_->on_node([&](const auto& table) {
      if (!failure_of([&] { measure_labels(*table, not_held_out_, data_.spec.label_form()); })) return "";
      throw bad_input(
          "{} has a class of which no team has {}, so its name may not leave the team. Declare all classes "
          "with --classes, or lower --share-min-rows.",
          options_.data_of(team_), counted(options_.share_min_rows, "row"));
    });
  }

  Job& job_;
  const std::optional<OtherSites>& sites_;
  const Topology& topology_;
  const DataOptions& options_;
  InputNeeds needs_;
  Group world_;
  bool is_evaluator_;
  int team_;
  Resumed resumed_;
  TaskKind task_;  ///< As far as it is known without the labels.
  std::optional<NodeTable> training_;
  Summaries outlines_, own_outlines_;
  Warnings unread_;
  bool asks_sites_ = false;
  bool has_ignored_labels_ = false;  ///< In this rank's set.
  RowSelection not_held_out_;
  TrainingData data_;
};

}  // namespace

TrainingData load_training_data(Job& job, const JobDevice& device, const Topology& topology,
                                const DataOptions& options, InputNeeds needs, const hdf5::Attributes& earlier,
                                const ChooseValidation& choose_validation,
                                const std::optional<OtherSites>& sites) {
  return TrainingDataLoader(job, topology, options, std::move(needs), earlier, sites)
      .load(device, choose_validation);
}

Index TrainingData::tokens_per_row() const {
  const DocumentTable* documents = training ? training->text.documents.get() : nullptr;
  return documents != nullptr ? documents->most_inputs(documents->rows) / documents->rows
                              : spec.tokens.context;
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
