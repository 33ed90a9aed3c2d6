#include "codistill/train/training_data.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

/// What ranks compare of a table. No rows means no table.
struct Outline {
  Index rows = 0;
  Index width = 0;
  Index label_width = 0;
  bool holds_bytes = false;
  std::uint64_t fingerprint = 0;
};

struct RankOutline {
  Outline training;
  Outline test;
  Task task = Task::automatic;
  Index training_rows = 0;
};

class Loader {
 public:
  explicit Loader(const Context& context)
      : context_(context),
        options_(context.options),
        world_(context.job.world().during("load the data")),
        pulse_(context.job.pulse()),
        team_(context.is_evaluator() ? 0 : context.topology.team_of(context.job.rank())) {}

  TrainingData load() {
    // Before anyone allocates, or the late ranks would count the early ones' data twice.
    memory_ =
        std::min(available_node_memory() / context_.job.ranks_on_this_host(), available_process_memory());
    gpu_memory_ = context_.device.free_gpu_memory();
    world_.barrier();
    outlines_ = from_all(world_, together(world_, [&] { return read_tables(); }));
    together(world_, [&] { compare_outlines(); });

    TrainingData data{.task = outlines_[0].task, .inputs = outlines_[0].training.width};
    for (int team = 0; team < options_.team_count(); ++team) {
      data.rows_of_teams.push_back(outline_of(team).training_rows);
      if (team > 0 && !options_.has_data_for_each_team()) continue;
      data.fingerprints += (team > 0 ? " " : "") + format_hash(outline_of(team).training.fingerprint);
    }
    if (test_) data.test_fingerprint = format_hash(outlines_[0].test.fingerprint);
    if (data.task == Task::classify) data.classes = agree_on_classes();
    data.outputs = data.task == Task::classify ? std::ssize(data.classes) : outlines_[0].training.label_width;
    data.normalization = agree_on_normalization();
    data.residence = gpu_memory_ && bytes_ > *gpu_memory_ / 2 ? Residence::host : Residence::device;
    together(world_, [&] {
      if (training_) {
        data.training.emplace(std::move(*training_), data.classes, data.normalization, data.residence);
      }
      if (test_) data.test.emplace(std::move(*test_), data.classes, data.normalization, data.residence);
    });
    data.rows = {own_part(), std::move(split_.validation)};
    return data;
  }

 private:
  const std::string& path_of(int team) const {
    return options_.data[options_.has_data_for_each_team() ? team : 0];
  }
  const std::string& test_path_of(int team) const {
    return options_.test_data.empty() ? path_of(team) : options_.test_data;
  }
  const RankOutline& outline_of(int team) const { return outlines_[context_.topology.master_of(team)]; }

  /// One rank speaks for each distinct training set.
  bool speaks_for_its_data() const {
    const int rank = context_.job.rank();
    return !context_.is_evaluator() &&
           rank == context_.topology.master_of(options_.has_data_for_each_team() ? team_ : 0);
  }

  Outline read(const std::string& path, Split split, std::optional<Table>& table) {
    context_.io.run([&] {
      table = read_table({path, split, options_.features, options_.labels, memory_ - bytes_}, pulse_);
    });
    bytes_ += static_cast<double>(table->rows * table->width) * (table->holds_bytes() ? 1 : 4);
    return {table->rows, table->width, table->label_width, table->holds_bytes(), table->fingerprint(pulse_)};
  }

  RankOutline read_tables() {
    RankOutline outline;
    if (!context_.is_evaluator() || options_.validation_fraction > 0) {
      outline.training = read(path_of(team_), Split::train, training_);
      outline.task = options_.task == Task::automatic ? infer_task(*training_) : options_.task;
      split_ = hold_out(training_->rows, validation_rows(), options_.data_seed);
      outline.training_rows = std::ssize(own_part());
    }
    const bool has_test_part = brings_test_set(test_path_of(team_));
    if (has_test_part || !options_.test_data.empty()) {
      outline.test = read(test_path_of(team_), has_test_part ? Split::test : Split::train, test_);
    }
    return outline;
  }

  Index validation_rows() const {
    const Index count = std::llround(options_.validation_fraction * static_cast<double>(training_->rows));
    if (options_.validation_fraction > 0 && (count == 0 || count == training_->rows)) {
      throw bad_input("--validation-fraction {} of the {} of {} leaves none for {}.",
                      options_.validation_fraction, counted(training_->rows, "row"), path_of(team_),
                      count == 0 ? "validation" : "training");
    }
    return count;
  }

  std::vector<Index> own_part() const {
    std::vector<Index> rows = split_.training;
    if (options_.split_data) {
      std::erase_if(rows, [&](Index row) { return row % options_.team_count() != team_; });
    }
    return rows;
  }

  void compare_outlines() const {
    for (int team = 0; team < options_.team_count(); ++team) {
      const RankOutline& outline = outline_of(team);
      if (outline.training_rows == 0) {
        throw bad_input("--split-data leaves team {} none of the {} of {}.", team,
                        counted(outline.training.rows, "row"), path_of(team));
      }
      if (outline.task != outlines_[0].task) {
        throw bad_input("the labels of {} and {} ask for different tasks. Pass --task.", path_of(0),
                        path_of(team));
      }
      require_alike(outline.training, path_of(team));
      if (outline.test.rows > 0) require_alike(outline.test, "the test set in " + test_path_of(team));
      if (options_.test_data.empty() && options_.has_data_for_each_team() &&
          outline.test.fingerprint != outlines_[0].test.fingerprint) {
        throw bad_input(
            "{} and {} do not bring the same test set, but teams are compared on one. Pass --test-data.",
            path_of(0), path_of(team));
      }
    }
    for (int rank = 1; rank < world_.size(); ++rank) require_same_files(rank);
  }

  void require_alike(const Outline& other, const std::string& name) const {
    const Outline& first = outlines_[0].training;
    if (other.width != first.width) {
      throw bad_input("{} has {} in each row, but {} has {}.", name, counted(other.width, "feature"),
                      path_of(0), first.width);
    }
    // One-hot rows and class numbers would be taken for the same classes, though only one of them may count
    // from 0.
    if (other.label_width != first.label_width) {
      throw bad_input("{} has {}, but {} has {}.", name, counted(other.label_width, "label column"),
                      path_of(0), first.label_width);
    }
    if (other.holds_bytes != first.holds_bytes && options_.normalize == Normalize::automatic) {
      throw bad_input(
          "of {} and {}, only one holds uint8, which is divided by 255. Store both alike, or, if their "
          "scales are the same, pass --normalize none or standard.",
          path_of(0), name);
    }
  }

  /// A path may lead to different files on different nodes.
  void require_same_files(int rank) const {
    const bool trains = rank < context_.topology.training_ranks();
    const int team = trains && options_.has_data_for_each_team() ? context_.topology.team_of(rank) : 0;
    const RankOutline& own = outlines_[rank];
    const bool training_differs =
        own.training.rows > 0 && own.training.fingerprint != outline_of(team).training.fingerprint;
    if (training_differs || own.test.fingerprint != outlines_[0].test.fingerprint) {
      const int other = training_differs ? context_.topology.master_of(team) : 0;
      throw bad_input("{} has different contents on rank {} (node {}) and on rank {} (node {}).",
                      training_differs ? path_of(team) : test_path_of(team), other, world_.host(other), rank,
                      world_.host(rank));
    }
  }

  std::vector<double> agree_on_classes() const {
    std::vector<double> own;
    agree_on(world_,
             speaks_for_its_data() ? failure_of([&] { own = distinct_labels(*training_); }) : std::nullopt,
             false);
    std::set<double> classes;
    for (const auto& labels : from_all(world_, own)) classes.insert(labels.begin(), labels.end());
    if (classes.size() == 1) {
      throw SharedError(bad_input("every label of {} is {}, so there is nothing to classify.", path_of(0),
                                  *classes.begin()));
    }
    warn_of_rare_classes(std::ssize(classes));
    return {classes.begin(), classes.end()};
  }

  /// Prices, ages and counts are whole numbers too.
  void warn_of_rare_classes(Index classes) const {
    Index rows = 0;
    for (std::size_t set = 0; set < options_.data.size(); ++set) {
      rows += outline_of(static_cast<int>(set)).training.rows;
    }
    if (options_.task != Task::automatic || classes <= 20 || classes * 5 <= rows) return;
    context_.console.warn(
        "the labels are whole numbers and so are taken as classes, but there are {} of them in {}. "
        "To predict a quantity, pass --task regress.",
        format_count(classes), counted(rows, "row"));
  }

  Normalization agree_on_normalization() const {
    const Outline& first = outlines_[0].training;
    if (options_.normalize != Normalize::standard) {
      return Normalization::dividing(
          first.width, options_.normalize == Normalize::automatic && first.holds_bytes ? 255 : 1);
    }
    auto moments =
        from_all(world_, speaks_for_its_data() ? feature_moments(*training_, split_.training, pulse_)
                                               : std::vector<double>());
    std::erase_if(moments, [](const auto& part) { return part.empty(); });
    return Normalization::standard(moments);
  }

  const Context& context_;
  const TrainOptions& options_;
  Group world_;
  Pulse& pulse_;
  int team_;
  double memory_ = 0;
  std::optional<double> gpu_memory_;
  double bytes_ = 0;  ///< Of the features that have been read.
  std::optional<Table> training_;
  std::optional<Table> test_;
  RowSplit split_;
  std::vector<RankOutline> outlines_;
};

}  // namespace

TrainingData load_training_data(const Context& context, const hdf5::Attributes& /*earlier*/) {
  return Loader(context).load();
}

hdf5::Attributes TrainingData::attributes() const {
  std::string names;
  for (const double label : classes) names += fmt::format("{}\"{:.0f}\"", names.empty() ? "" : ", ", label);
  return {{"classes", "[" + names + "]"}, {"data_fingerprint", fingerprints}};
}

}  // namespace codistill
