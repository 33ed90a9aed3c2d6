#include "codistill/train/loading/training_data.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/row_reader.hpp"
#include "codistill/data/survey.hpp"
#include "codistill/train/loading/node_table.hpp"
#include "codistill/train/loading/outlines.hpp"

namespace codistill {
namespace {

constexpr const char* kBlockRows = "shuffle_block_rows";
constexpr const char* kWindowRows = "shuffle_window_rows";

/// What a run that has begun must keep.
struct Begun {
  Task task = Task::automatic;
  std::optional<BlockOrder> order;
};

Begun begun_as(const hdf5::Attributes& earlier) {
  const auto number = [&](const char* name) {
    return earlier.contains(name) && earlier.at(name).index() == 0 ? std::get<Index>(earlier.at(name)) : 0;
  };
  if (!earlier.contains("classes")) return {};
  return {earlier.at("classes") == hdf5::Attribute("[]") ? Task::regress : Task::classify,
          BlockOrder{number(kBlockRows), number(kWindowRows)}};
}

class Loader {
 public:
  Loader(const Context& context, const hdf5::Attributes& earlier)
      : context_(context),
        options_(context.options),
        world_(context.job.world().during("load the data")),
        pulse_(context.job.pulse()),
        team_(context.is_evaluator() ? 0 : context.topology.team_of(context.job.rank())),
        begun_(from_root(world_, begun_as(earlier))),
        task_(options_.task == Task::automatic ? begun_.task : options_.task),
        // Before anyone allocates.
        free_memory_(std::min(available_node_memory(), available_process_memory())),
        gpu_memory_(context.device.free_gpu_memory()),
        outlines_(context) {}

  TrainingData load() {
    open_sets();
    agree_on_labels();
    plan_memory();
    load_sets();
    for (int team = 0; team < options_.team_count(); ++team) {
      data_.rows_of_teams.push_back(outlines_.of_team(team).training_rows);
      if (team > 0 && !options_.has_data_for_each_team()) continue;
      data_.fingerprints += (team > 0 ? " " : "") + format_hash(outlines_.of_team(team).training.fingerprint);
    }
    if (*test_) data_.test_fingerprint = format_hash(own_.test.fingerprint);
    for (const TableInfo* info : {&training_->info(), &test_->info()}) {
      data_.notes.insert(data_.notes.end(), info->notes.begin(), info->notes.end());
      data_.warnings.insert(data_.warnings.end(), info->warnings.begin(), info->warnings.end());
    }
    return std::move(data_);
  }

 private:
  /// One rank speaks for each distinct training set. It is the first of its node to need it, so it reads it.
  bool speaks_for_its_data() const {
    return !context_.is_evaluator() &&
           context_.job.rank() == context_.topology.master_of(options_.has_data_for_each_team() ? team_ : 0);
  }

  void open_sets() {
    TableSource source{outlines_.path_of(team_), Part::training, options_.features, options_.labels,
                       options_.ignore};
    source.task = task_;
    const bool needs_it = !context_.is_evaluator() || options_.validation_fraction > 0;
    training_.emplace(context_.job, needs_it ? std::optional(source) : std::nullopt);
    const Schema& schema = data_.encoding.schema =
        TableInfo::from_serialized(from_root(world_, training_->info().serialized()));
    if (options_.has_data_for_each_team()) training_->match_columns(schema.columns);
    own_.training = Outline(training_->info());
    outlines_.share(world_, own_);

    // A column's name or number means nothing in a file of arrays, and a file of labels serves one set.
    source.names_are_hints =
        schema.label_place >= 0 || !schema.label_column.empty() ||
        (lower_case(source.labels).ends_with(".npy") && source.path != outlines_.test_path_of(team_));
    source.path = outlines_.test_path_of(team_);
    source.part = Part::test;
    source.expected = schema;
    const bool has_test_set = !options_.test_data.empty() || outlines_.of_team(team_).training.has_test_part;
    test_.emplace(context_.job, has_test_set ? std::optional(source) : std::nullopt, &*training_);
    own_.test = Outline(test_->info());
  }

  void agree_on_labels() {
    const std::string task = training_->on_reader([&](const auto& table) {
      return pack(task_ == Task::automatic ? infer_task(*table, pulse_) : task_);
    });
    together(world_, [&] {
      if (!*training_) return;
      own_.task = unpack<Task>(task);
      split_rows();
    });
    outlines_.share(world_, own_);
    together(world_, [&] { outlines_.require_alike_shapes(); });
    data_.task = outlines_.of_team(0).task;
    data_.inputs = data_.encoding.schema.width;
    data_.outputs = data_.encoding.schema.label_width;
    data_.encoding.normalize = options_.normalize;
    if (data_.task == Task::classify) agree_on_classes();
  }

  void split_rows() {
    const Index rows = own_.training.rows;
    const Index count = std::llround(options_.validation_fraction * static_cast<double>(rows));
    if (options_.validation_fraction > 0 && (count == 0 || count == rows)) {
      throw bad_input("--validation-fraction {} of the {} of {} leaves none for {}.",
                      options_.validation_fraction, counted(rows, "row"), outlines_.path_of(team_),
                      count == 0 ? "validation" : "training");
    }
    data_.rows = hold_out(rows, count, options_.data_seed, pulse_);
    not_held_out_ = data_.rows.training;
    if (options_.split_data) data_.rows.training = not_held_out_.part(team_, options_.team_count());
    own_.training_rows = data_.rows.training.size();
  }

  void agree_on_classes() {
    const std::string own = training_->on_reader([&](const auto& table) {
      return find_classes(*table, task_ == Task::classify, pulse_).serialized();
    });
    std::vector<ClassList> sets;
    for (const std::string& text : from_all(world_, speaks_for_its_data() ? own : "")) {
      if (!text.empty()) sets.push_back(ClassList::from_serialized(text));
    }
    const ClassList& classes = data_.encoding.classes =
        together(world_, [&] { return ClassList::of_all(sets); });
    if (classes.size() == 1) {
      throw SharedError(bad_input("every label of {} is {}, so there is nothing to classify.",
                                  outlines_.path_of(0), classes.names.front()));
    }
    data_.outputs = classes.size();
    Index rows = 0;
    for (int set = 0; set < std::ssize(sets); ++set) rows += outlines_.of_team(set).training.rows;
    if (task_ == Task::automatic) data_.warnings = classes.doubts(rows);
  }

  HostRows room_for(const Outline& set) const {
    return {{set.width, set.holds_bytes, set.label_width}, data_.task, set.rows};
  }

  void plan_memory() {
    HostRows largest;
    for (int team = 0; team < options_.team_count(); ++team) {
      const HostRows rows = room_for(outlines_.of_team(team).training);
      if (bytes_in_memory(rows) > bytes_in_memory(largest)) largest = rows;
    }
    std::array supply{std::min(total_node_memory(), available_process_memory()), free_memory_};
    world_.all_reduce(supply, Reduction::min);
    data_.memory = {
        options_, {supply[0], supply[1]}, largest, room_for(outlines_.of_team(0).test), begun_.order};

    const auto kept = [&](const Outline& set, bool is_streamed) {
      return is_streamed ? 0 : bytes_in_memory(room_for(set));
    };
    const double test_bytes = kept(own_.test, data_.memory.streams_test);
    if (gpu_memory_ && kept(own_.training, data_.memory.streams_training()) + test_bytes > *gpu_memory_ / 2) {
      data_.residence = Residence::host;
    }
    std::map<std::string, double> sets_here;
    std::set<int> teams_here;
    for (int rank = 0; rank < context_.topology.training_ranks(); ++rank) {
      if (world_.host(rank) != world_.host(world_.rank())) continue;
      const int team = context_.topology.team_of(rank);
      teams_here.insert(team);
      sets_here[outlines_.path_of(team)] =
          kept(outlines_.of_team(team).training, data_.memory.streams_training());
    }
    double needed = test_bytes + 2 * static_cast<double>(std::ssize(teams_here) * data_.memory.slot_rows *
                                                         largest.row_bytes());
    for (const auto& [path, bytes] : sets_here) needed += bytes;
    together(world_, [&] {
      if (needed <= free_memory_) return;
      throw bad_input(
          "the data needs {} of memory, but node {} has {} free. To stream it, pass a --data-memory below "
          "that.",
          format_bytes(needed), host_name(), format_bytes(free_memory_));
    });
  }

  /// Returns the rows, unless they are streamed.
  HostRows survey(NodeTable& table, Outline& outline, bool is_streamed, bool with_moments) {
    HostRows rows = room_for(outline);
    if (!is_streamed) table.allocate(rows);
    const std::string fingerprint = table.on_reader([&](const auto& opened) {
      Survey found = survey_table(opened, data_.encoding.classes, rows,
                                  with_moments ? not_held_out_ : RowSelection(), pulse_);
      if (with_moments) moments_ = std::move(found.moments);
      return pack(found.fingerprint);
    });
    if (table) outline.fingerprint = unpack<std::uint64_t>(fingerprint);
    if (!is_streamed) table.spread(rows);
    return rows;
  }

  void load_sets() {
    const DataMemory& memory = data_.memory;
    // Opening comes first, so that a gzipped file is unpacked only once.
    const auto training_table = memory.streams_training() ? training_->open_everywhere(true) : nullptr;
    const auto test_table = memory.streams_test ? test_->open_everywhere(true) : nullptr;
    const bool measures = options_.normalize == Normalize::standard && speaks_for_its_data();
    const HostRows training = survey(*training_, own_.training, memory.streams_training(), measures);
    const HostRows test = survey(*test_, own_.test, memory.streams_test, false);
    outlines_.share(world_, own_);
    together(world_, [&] { outlines_.require_same_contents(); });
    data_.normalization = agree_on_normalization();

    const auto loaded = [&](const HostRows& rows, const std::shared_ptr<Table>& table) -> LoadedSet {
      if (table) return {rows.rows, std::nullopt, std::make_shared<RowReader>(table, data_.encoding.classes)};
      return {rows.rows, Dataset(rows, data_.normalization, data_.residence), nullptr};
    };
    together(world_, [&] {
      if (*training_) data_.training = loaded(training, training_table);
      if (*test_) data_.test = loaded(test, test_table);
    });
    if (training_table && training_table->is_compressed) {
      data_.notes.emplace_back(
          "The data lies in compressed or narrow chunks, which stream slowly. `codistill pack` makes a "
          "faster file.");
    }
  }

  Normalization agree_on_normalization() const {
    const Schema& schema = data_.encoding.schema;
    if (options_.normalize != Normalize::standard) {
      return Normalization::dividing(
          schema.width, options_.normalize == Normalize::automatic && schema.holds_bytes ? 255 : 1);
    }
    auto moments = from_all(world_, moments_);
    std::erase_if(moments, [](const auto& part) { return part.empty(); });
    return Normalization::standard(moments);
  }

  const Context& context_;
  const TrainOptions& options_;
  Group world_;
  Pulse& pulse_;
  int team_;
  Begun begun_;
  Task task_;  ///< As far as it is known without the labels.
  double free_memory_;
  std::optional<double> gpu_memory_;
  std::optional<NodeTable> training_;
  std::optional<NodeTable> test_;
  RankOutline own_;
  Outlines outlines_;
  RowSelection not_held_out_;
  std::vector<double> moments_;
  TrainingData data_;
};

}  // namespace

TrainingData load_training_data(const Context& context, const hdf5::Attributes& earlier) {
  return Loader(context, earlier).load();
}

hdf5::Attributes TrainingData::attributes() const {
  hdf5::Attributes attributes = encoding.attributes();
  attributes["data_fingerprint"] = fingerprints;
  if (memory.order.window_rows > 0) {
    attributes[kBlockRows] = memory.order.block_rows;
    attributes[kWindowRows] = memory.order.window_rows;
  }
  return attributes;
}

}  // namespace codistill
