#include "codistill/data/loading/training_data.hpp"

#include <utility>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/formats/data_files.hpp"
#include "codistill/data/loading/data_messages.hpp"
#include "codistill/data/loading/fitting.hpp"
#include "codistill/data/loading/memory_planner.hpp"
#include "codistill/data/loading/model_fit.hpp"
#include "codistill/data/loading/node_table.hpp"
#include "codistill/data/loading/splitting.hpp"
#include "codistill/data/loading/table_summaries.hpp"
#include "codistill/data/row_reader.hpp"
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
        task_(options_.task == TaskKind::automatic ? resumed_.task : options_.task),
        memory_(topology, options, device.free_gpu_memory()),
        summaries_(job, topology, options) {}

  TrainingData load() {
    open_training_set();
    const Fitting fitting(world_, *training_, not_held_out_, represents_its_data(), options_);
    if (!needs_.tokens && on_any_rank(&TableSummary::needs_encoding))
      fitting.fit_features(first_, needs_.has_channels || options_.augment.is_on() || needs_.index_limit > 0,
                           data_);
    encode_training_set();
    open_evaluated_sets();
    const auto fit_to_model = [&] {
      if (needs_.has_channels || options_.augment.is_on()) {
        choose_layout(first_, options_, needs_, data_);
        for (const TableInfo* info : infos()) require_layout(*info, data_.spec.layout);
      }
      if (find_class_axis(first_, options_, needs_, task_, data_.spec)) task_ = TaskKind::classify;
    };
    if (needs_.has_channels || options_.augment.is_on() || needs_.output_shape)
      run_collectively(world_, fit_to_model);
    agree_on_labels(fitting);
    if (!needs_.tokens) fitting.fit_labels(task_ != TaskKind::automatic, data_);
    memory_.plan(world_, summaries_, own_, resumed_.order, data_);
    load_sets();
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
    collect_messages(world_, *training_, represents_its_data(), {&test_->info(), &validation_->info()},
                     options_, data_);
    return std::move(data_);
  }

 private:
  std::array<const TableInfo*, 3> infos() const {
    return {&training_->info(), &test_->info(), &validation_->info()};
  }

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

  void open_training_set() {
    data_.spec.tokens = needs_.tokens;
    data_.spec.index_limit = needs_.index_limit;
    const bool needs_it = !is_evaluator_ || options_.validation_fraction > 0;
    training_.emplace(job_, needs_it ? std::optional(training_source()) : std::nullopt);
    first_ = TableInfo::from_serialized(broadcast_value(world_, training_->info().serialized()));
    if (options_.has_data_for_each_team()) training_->match_columns(first_.columns);
    own_.training = TableSummary(training_->info());
    memory_.add_supply_to(own_);
    summaries_.share(world_, own_, [&] {
      if (!*training_) return;
      require_same_shapes(training_->info(), first_, summaries_.path_of(0));
      require_same_units(training_->info(), first_, summaries_.path_of(team_), summaries_.path_of(0));
      data_.rows =
          hold_out_validation_rows(training_->info(), summaries_.path_of(team_), needs_.tokens, options_);
      not_held_out_ = needs_.tokens ? RowSelection() : data_.rows.training;
      if (options_.split_data)
        data_.rows.training =
            share_of_team(data_.rows.training, training_->info(), needs_.tokens, team_, topology_.teams());
      own_.training_rows = data_.rows.training.size();
    });
    failing_alike([&] { summaries_.require_alike_shapes(); });
  }

  void encode_training_set() {
    const auto encode = [&] { training_->encode(data_.spec.features); };
    // Without an encoding there is nothing that could fail.
    data_.spec.features ? run_collectively(world_, encode) : encode();
    own_.training = TableSummary(training_->info());
    Schema& schema = data_.spec.schema = static_cast<Schema&>(first_) = data_.spec.features.encoded(first_);
    schema.imputes = false;
    if (needs_.has_flat_targets) schema.label_nd_shape.clear();
    if (needs_.tokens) schema = {.width = needs_.tokens.context};
  }

  /// One that is only a split of the training data may turn out to have no labels.
  void open_evaluated(std::optional<NodeTable>& table, Split split, const std::string& given,
                      bool is_wanted) {
    TableSource source = training_source();
    const Schema& schema = data_.spec.schema;
    if (!given.empty()) source.path = given;
    source.split = split;
    source.expected = data_.spec.schema_of_files();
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
      if (is_wanted) require_same_shapes(table->info(), first_, "the training data");
      return 0;
    });
    if (std::ranges::count(lacking, 1) > 0) table.emplace(job_);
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
    if (!*validation_ && !first_.validation_split.empty()) {
      data_.notes.push_back(
          fmt::format("{} has the validation part {}, which is not used. To use it, pass --validation-data "
                      "{} or, with no --validation-fraction, --patience.",
                      summaries_.path_of(0), first_.validation_split, summaries_.path_of(0)));
    }
  }

  void agree_on_labels(const Fitting& fitting) {
    summaries_.share(world_, own_, [&] {
      const std::string task = training_->on_node(
          [&](const auto& table) { return pack(task_ == TaskKind::automatic ? infer_task(*table) : task_); });
      if (*training_) own_.task = unpack<TaskKind>(task);
    });
    failing_alike([&] { summaries_.require_alike_shapes(); });
    data_.spec.task = summaries_.of_team(0).task;
    const bool is_scaled_by_model =
        needs_.one_scales_bytes && first_.holds_bytes && options_.normalize == Normalize::automatic;
    if (is_scaled_by_model && !needs_.all_scale_bytes) {
      throw SharedError(
          bad_input("one team's model scales its inputs itself and another's does not, but all teams get the "
                    "same inputs. Export it without that step, or pass --normalize none."));
    }
    if (is_scaled_by_model)
      data_.notes.emplace_back("The model scales its inputs itself, so the bytes are not divided by 255.");
    if (needs_.one_scales_bytes && first_.holds_bytes && options_.normalize == Normalize::standard)
      data_.warnings.emplace_back(
          "the model scales its inputs itself, and --normalize standard scales them again.");
    data_.spec.normalize = is_scaled_by_model ? Normalize::none : options_.normalize;
    if (data_.spec.task == TaskKind::classify) agree_on_classes(fitting);
    if (task_ == TaskKind::automatic)
      warn_about_inferred_task(*training_, summaries_.path_of(team_), needs_.language_model, data_);
  }

  void agree_on_classes(const Fitting& fitting) {
    const auto find = [&](Table& table) {
      return find_classes(table, task_ == TaskKind::classify, data_.spec.has_class_per_position())
          .serialized();
    };
    std::vector<ClassList> sets;
    for (const std::string& text : fitting.from_each_set(find)) {
      sets.push_back(ClassList::from_serialized(text));
    }
    const ClassList& classes = data_.spec.classes = failing_alike([&] { return ClassList::of_all(sets); });
    if (classes.size() == 1) {
      throw SharedError(bad_input("every label of {} is {}, so there is nothing to classify.",
                                  summaries_.path_of(0), classes.names.front()));
    }
    Index rows = 0;
    for (int set = 0; set < std::ssize(sets); ++set) rows += summaries_.of_team(set).training.rows;
    if (task_ == TaskKind::automatic)
      std::ranges::move(classes.warnings(rows), std::back_inserter(data_.warnings));
    if (needs_.output_shape)
      data_.spec.classes.fit_to_outputs(
          element_count(needs_.output_shape(data_.spec)) / element_count(data_.spec.positions()),
          data_.warnings);
  }

  /// Returns the rows, unless they are streamed.
  HostRows scan(NodeTable& table, TableSummary& summary, bool is_streamed, bool with_moments) {
    HostRows rows = buffer_for(summary, data_.spec);
    if (!is_streamed) table.allocate(rows);
    const std::string fingerprint = table.on_reader([&](const auto& opened) {
      RowReader reader(opened, data_.spec);
      ScanResult found = scan_table(opened, reader, rows, with_moments ? not_held_out_ : RowSelection());
      if (with_moments) moments_ = std::move(found.moments);
      Hasher with_names;  // The same values may stand for other categories.
      for (const std::string& name : data_.spec.schema.columns) with_names.add(bytes_of(name + '\0'));
      return pack(found.fingerprint ^ (data_.spec.features.categories.empty() ? 0 : with_names.value()));
    });
    if (table) summary.fingerprint = unpack<std::uint64_t>(fingerprint);
    if (!is_streamed) table.spread(rows);
    return rows;
  }

  void load_sets() {
    const DataMemory& memory = data_.memory;
    // Opening comes first, so that a gzipped file is unpacked only once.
    const auto training_table = memory.streams_training() ? training_->open_everywhere(true) : nullptr;
    const auto test_table = memory.streams_test ? test_->open_everywhere(true) : nullptr;
    const auto validation_table = memory.streams_validation ? validation_->open_everywhere(true) : nullptr;
    const bool measures = options_.normalize == Normalize::standard && represents_its_data();
    const HostRows training = scan(*training_, own_.training, memory.streams_training(), measures);
    const HostRows test = scan(*test_, own_.test, memory.streams_test, false);
    const HostRows validation = scan(*validation_, own_.validation, memory.streams_validation, false);
    summaries_.share(world_, own_);
    failing_alike([&] { summaries_.require_same_contents(); });
    data_.normalization = agree_on_normalization();

    run_collectively(world_, [&] {
      if (*training_)
        data_.training = load_set(training, training_table, training_->info(), data_.spec,
                                  data_.normalization, data_.device);
      if (*test_)
        data_.test = load_set(test, test_table, test_->info(), data_.spec, data_.normalization, data_.device);
      if (*validation_)
        data_.validation = load_set(validation, validation_table, validation_->info(), data_.spec,
                                    data_.normalization, data_.device);
    });
    if (training_table && training_table->is_compressed) {
      data_.notes.emplace_back(
          "The data lies in compressed or narrow chunks, which stream slowly. `codistill pack` makes a "
          "faster file.");
    }
  }

  Normalization agree_on_normalization() const {
    const Schema& schema = data_.spec.schema;
    if (options_.normalize != Normalize::standard) {
      return Normalization::dividing(
          schema.width, data_.spec.normalize == Normalize::automatic && schema.holds_bytes ? 255 : 1);
    }
    auto moments = all_gather_value(world_, moments_);
    std::erase_if(moments, [](const auto& part) { return part.empty(); });
    return Normalization::standard(moments, needs_.has_channels ? &data_.spec.layout : nullptr);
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
  TableInfo first_;  ///< Team 0's training set.
  RankSummary own_;
  TableSummaries summaries_;
  RowSelection not_held_out_;
  std::vector<double> moments_;
  TrainingData data_;
};

}  // namespace

TrainingData load_training_data(Job& job, const JobDevice& device, const Topology& topology,
                                const DataOptions& options, InputNeeds needs,
                                const hdf5::Attributes& earlier) {
  return TrainingDataLoader(job, device, topology, options, std::move(needs), earlier).load();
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
