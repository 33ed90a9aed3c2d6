#include "codistill/run/checkpoints/resume.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/data_spec.hpp"
#include "codistill/run/checkpoints/branch.hpp"
#include "codistill/run/checkpoints/source.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/run/records/launches.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

class Restorer {
 public:
  Restorer(const Group& training, const RunIdentity& run)
      : options_(run.options),
        steps_per_epoch_(run.steps_per_epoch),
        group_(training.during("restore")),
        console_(group_.rank() == 0),
        store_(CheckpointStore::of_run(options_.out)) {}

  /// What rank 0 sees in the folder.
  std::vector<StoredCheckpoint> list() const {
    const std::string paths = broadcast_result(group_, [&] {
      std::string all;
      for (const StoredCheckpoint& stored : store_.list()) all += stored.path + '\0';
      return all;
    });
    std::vector<StoredCheckpoint> stored;
    for (const std::string& path : split(paths, '\0')) stored.push_back({.path = path});
    stored.pop_back();
    return stored;
  }

  /// Every rank runs `use`, and all fail together.
  void with_reader(const std::string& path, const std::function<void(const CheckpointReader&)>& use) const {
    const LocalCopy file = named_ && named_->url() == path ? *named_ : LocalCopy::borrowed(path, path);
    propagate_error(group_, failure_of([&] { use(CheckpointReader(file)); }), false);
  }

  /// The ranks share the work.
  void verify(const std::string& path) const {
    with_reader(path, [&](const auto& reader) { reader.verify(group_.rank(), group_.size()); });
  }

  ResumePoint choose() {
    const std::vector<StoredCheckpoint> stored = list();
    if (options_.resume == "never" && !stored.empty()) {
      throw SharedError(
          bad_input("--resume is never, but {} exists. Drop --resume never to continue that run, or choose "
                    "another --out.",
                    stored.back().path));
    }
    ResumePoint resume_point{.run_id = unique_token()};
    const auto newest =
        newest_valid(stored, console_, [&](const StoredCheckpoint& file) -> std::optional<std::string> {
          try {
            verify(file.path);
            return std::nullopt;
          } catch (const SharedError& error) {
            if (error.code() != ExitCode::storage) throw;
            resume_point.damaged.insert(file.path);
            return error.what();
          }
        });
    if (newest) resume_point.checkpoint = newest->path;
    resume_point.in_run_folder = newest.has_value();
    if (options_.resumes_from_file()) {
      choose_named_file(stored, resume_point);
    } else if (!stored.empty() && !newest) {
      throw SharedError(
          storage_error("{} holds {}, but none is valid. Restore one from a copy, or, to start over, move "
                        "them away or choose another --out.",
                        store_.folder(), counted(std::ssize(stored), "checkpoint")));
    }
    if (resume_point.in_run_folder) go_back_for_another_rate(stored, resume_point);
    const bool has_wsd =
        std::ranges::count(options_of_all_teams(options_), Decay::wsd, &TrainOptions::schedule) > 0;
    if (resume_point.in_run_folder && has_wsd && !options_.is_site() && !is_named(*resume_point.checkpoint))
      go_back_before_decay(stored, resume_point);
    return resume_point;
  }

 private:
  bool is_named(const std::string& path) const {
    return options_.resumes_from_file() && absolute_url(path) == absolute_url(options_.resume);
  }

  /// A lengthened run of --schedule wsd branches off where its rate began to fall.
  void go_back_before_decay(const std::vector<StoredCheckpoint>& stored, ResumePoint& resume_point) {
    std::string parent_run;
    const std::string chosen = broadcast_result(group_, [&]() -> std::string {
      const CheckpointReader newest(*resume_point.checkpoint);
      parent_run = newest.text("run_id");
      const TrainOptions before = options_in(newest.attributes(), newest.path());
      const Index total = before.total_steps(steps_per_epoch_), start = steps_before_decay(total);
      if (options_.total_steps(steps_per_epoch_) <= total || newest.number("step") <= start) return "";
      const auto found =
          newest_valid(stored, console_, [&](const StoredCheckpoint& file) -> std::optional<std::string> {
            if (resume_point.damaged.contains(file.path)) return "";
            const HeaderResult read = read_header(Location(file.path));
            if (!read.header) return read.damage;
            const bool is_it =
                read.header->is_before_decay &&
                read.header->step <= steps_before_decay(options_.total_steps(steps_per_epoch_)) &&
                CheckpointHeader::branch_of(read.header->run_id) == CheckpointHeader::branch_of(parent_run) &&
                changed_options(options_in(read.attributes, file.path), options_, Compared::rates).empty();
            return is_it ? damage_in([&] { CheckpointReader(file.path).verify(); }) : "";
          });
      return found ? found->path : "";
    });
    if (chosen.empty()) return;
    console_.info("The run is now longer, so it goes back to {}, from before the rate decayed.", chosen);
    resume_point = {.checkpoint = chosen,
                    .run_id = CheckpointHeader::branch_of(parent_run) + resume_point.run_id,
                    .damaged = resume_point.damaged,
                    .starts_branch = true};
  }

  /// A run whose loss was exploding, and that is given another rate, branches off from its last good
  /// checkpoint.
  void go_back_for_another_rate(const std::vector<StoredCheckpoint>& stored, ResumePoint& resume_point) {
    std::string parent_run;
    const std::string chosen = broadcast_result(group_, [&]() -> std::string {
      const std::string& newest = *resume_point.checkpoint;
      const hdf5::Attributes attributes = hdf5::File::open(newest, ExitCode::storage).attributes();
      parent_run = hdf5::text_in(attributes, "run_id");
      if (!attributes.contains(kHighLossAttribute) ||
          changed_options(options_in(attributes, newest), options_, Compared::rates).empty())
        return newest;
      const auto good = newest_valid(stored, Console(false), [&](const StoredCheckpoint& file) {
        const auto header = read_header(Location(file.path)).header;
        return header && header->is_good_for(parent_run)
                   ? damage_in([&] { CheckpointReader(file.path).verify(); })
                   : "";
      });
      if (good || CheckpointHeader::branch_of(parent_run).empty()) return good ? good->path : "";
      const TrainOptions named = options_.resumes_from_file() ? options_ : options_in(attributes, newest);
      if (named.resumes_from_file() && Location(named.resume).exists()) return named.resume;
      throw bad_input(
          "the loss was exploding in all checkpoints of {}, and the file that it branched off from is not at "
          "hand. Name that with --resume.",
          options_.out);
    });
    if (chosen == resume_point.checkpoint) return;
    if (!chosen.empty() && std::ranges::count(stored, chosen, &StoredCheckpoint::path) == 0) {
      named_ = copy_for_each_node(group_, chosen);
      verify(named_->url());
    }
    console_.info("The loss was exploding when {} was saved, so the run goes back to {}.",
                  *resume_point.checkpoint, chosen.empty() ? "its start" : chosen);
    // A run that began with --resume FILE must still be found to be that branch.
    resume_point = {
        .checkpoint = chosen.empty() ? std::nullopt : std::optional(named_ ? named_->url() : chosen),
        .run_id = CheckpointHeader::branch_of(parent_run) + resume_point.run_id,
        .damaged = resume_point.damaged,
        .starts_branch = true};
  }

  void choose_named_file(const std::vector<StoredCheckpoint>& stored, ResumePoint& resume_point) {
    std::optional<Branch> branch;
    on_first_rank(group_, [&] { branch = branch_to_start(options_, resume_point.checkpoint); });
    if (!broadcast_value(group_, branch.has_value())) return;
    named_ = copy_for_each_node(group_, options_.resume);
    verify(named_->url());
    on_first_rank(group_, [&] { require_parent_in_folder(*branch, named_->url(), stored); });
    if (resume_point.checkpoint) {
      console_.warn("going back to {}. The checkpoints up to {} stay.", named_->url(),
                    *resume_point.checkpoint);
    }
    resume_point = {.checkpoint = named_->url(),
                    .run_id = broadcast_value(group_, branch ? branch->id + "-" + unique_token() : ""),
                    .damaged = resume_point.damaged,
                    .starts_branch = true};
  }

  const TrainOptions& options_;
  Index steps_per_epoch_;
  Group group_;
  Console console_;
  CheckpointStore store_;
  std::optional<LocalCopy> named_;
};

/// The fingerprint covers only values. A name may change, but one that has moved to other values would make
/// `eval` and `predict`, which go by names, feed the model wrongly.
void compare_names(const DataSpec& before, const DataSpec& now, std::vector<std::string>& changes) {
  using Names = std::vector<std::string>;
  const auto compare = [&](const char* kind, const Names& was, const Names& is) {
    if (was.size() != is.size() || was == is) return;
    const std::set<std::string> known(was.begin(), was.end());
    for (std::size_t i = 0; i < is.size(); ++i) {
      if (is[i] == was[i] || is[i].empty() || !known.contains(is[i])) continue;
      changes.push_back(fmt::format(
          "--data has the same values, but the {} that was named {} is now named {}, as another one was",
          kind, excerpt(was[i]), excerpt(is[i])));
      return;
    }
  };
  const auto columns_of = [](const Schema& schema) {
    Names names = schema.columns;
    names.insert(names.end(), schema.label_columns.begin(), schema.label_columns.end());
    if (schema.label_columns.empty()) names.push_back(schema.label_column);
    return names;
  };
  compare("column", columns_of(before.schema), columns_of(now.schema));
  compare("class", before.classes.names, now.classes.names);
}

void require_same_run(const CheckpointReader& reader, const RunIdentity& run, bool starts_branch,
                      const Console& console) {
  const TrainOptions& options = run.options;
  const Index total_steps = options.total_steps(run.steps_per_epoch);
  if (!reader.attributes().contains("number")) {
    throw bad_input("{} holds only weights, so a run cannot resume from it. Use --init-from.", reader.path());
  }
  const TrainOptions before = options_in(reader.attributes(), reader.path());
  std::vector<std::string> changes = changed_options(before, options, Compared::rates), new_rates;
  if (starts_branch || has_diverged_since(options.out, reader.number("step"))) changes.swap(new_rates);
  std::ranges::move(changed_options(before, options, Compared::all_but_rates), std::back_inserter(changes));
  if (reader.text("data_fingerprint") != run.data_fingerprint) {
    changes.push_back(fmt::format("--data was {} (contents {}) and is now {} (contents {})",
                                  fmt::join(before.data, " "), reader.text("data_fingerprint"),
                                  fmt::join(options.data, " "), run.data_fingerprint));
    if (before.encoding != options.encoding) changes.emplace_back("--encoding has changed too");
  } else if (run.data != nullptr) {
    compare_names(DataSpec::from_attributes(reader.attributes()), *run.data, changes);
  }
  const auto compare = [&](const char* option, const char* attribute, const std::string& paths,
                           const std::string& now) {
    const std::string was = hdf5::text_in(reader.attributes(), attribute);
    if (was == now) return;
    changes.push_back(was.empty()   ? fmt::format("{} is new", option)
                      : now.empty() ? fmt::format("{} {} is missing", option, paths)
                                    : fmt::format("{} {} had the contents {}, which have changed to {}",
                                                  option, paths, was, now));
  };
  compare("--unlabelled-data", "unlabelled_fingerprint", before.unlabelled_data, run.unlabelled_fingerprint);
  compare("the validation set", "validation_fingerprint",
          before.validation_data.empty() ? "in --data" : before.validation_data, run.validation_fingerprint);
  compare("--teacher", "teacher_fingerprint", format_list(before.teachers), run.teacher_fingerprint);
  if (reader.attributes().contains("models")) {
    const std::vector<ModelSpec> stored = specs_from_json(reader.text("models"), reader.path());
    for (std::size_t team = 0; team < std::min(stored.size(), run.models.size()); ++team) {
      const std::string &was = stored[team].graph, &now = run.models[team].graph;
      if (was.empty() || now.empty() || was == now) continue;
      changes.push_back(
          fmt::format("--model {} has another graph than the run began with", run.models[team].model));
      break;
    }
  }
  if (run.data != nullptr) {
    const DataSpec earlier = DataSpec::from_attributes(reader.attributes());
    if (earlier.class_axis != run.data->class_axis)
      changes.emplace_back("it took another axis of the model's output for the classes");
    if (earlier.own_loss && run.data->own_loss && earlier.own_loss.graph != run.data->own_loss.graph)
      changes.push_back(fmt::format("--loss {} has another graph than the run began with", options.loss));
  }
  // Only checkpoints of those releases lack this attribute.
  if (!changes.empty() && !reader.attributes().contains(kFinalAttribute)) {
    changes.emplace_back(
        "or, if nothing has changed, the release that began the run misread its input, as CHANGELOG.md "
        "lists: it applied a model's last softmax or its scaling twice, took a header for tokens, or "
        "confused categories, columns or units");
  }
  if (!changes.empty()) {
    throw bad_input(
        "{} cannot be continued with other options: {}. Restore them; or choose another --out{}, with "
        "--init-from to start from these weights.",
        reader.path(), fmt::join(changes, "; "), options.mirror.empty() ? "" : " and --mirror");
  }
  if (!new_rates.empty())
    console.info("The run goes on from step {} at another rate: {}.", reader.number("step"),
                 fmt::join(new_rates, "; "));
  const Index total_before = before.total_steps(run.steps_per_epoch);
  if (options.is_site() && total_steps != total_before) {
    throw bad_input(
        "the sites agreed on {}, and a run of sites cannot change its length to {}. To train on, start "
        "another "
        "with --init-from {}, a new --out and a new --exchange.",
        counted(total_before, "step"), total_steps, options.out);
  }
  if (total_steps < reader.number("step")) {
    throw bad_input(
        "{} is at step {} of {}, but the run would now end at step {}. Raise --epochs or --steps.",
        reader.path(), reader.number("step"), total_before, total_steps);
  }
  const auto jumps = [&](const TrainOptions& team) {
    return team.schedule == Decay::wsd
               ? reader.number("step") > steps_before_decay(std::min(total_steps, total_before))
               : team.schedule != Decay::constant;
  };
  if (total_steps != total_before && std::ranges::any_of(options_of_all_teams(options), jumps)) {
    console.warn(
        "the run was to end at step {} and now ends at {}. From here on the learning rate follows the "
        "schedule of that length, so it jumps{}.",
        total_before, total_steps,
        options.schedule == Decay::wsd && jumps(options) && total_steps > total_before
            ? ": it cannot go back to before the decay"
            : "");
  }
}

}  // namespace

ResumePoint restore_run(const TeamGroups& groups, const RunIdentity& run,
                        const std::vector<const State*>& states) {
  Restorer restorer(groups.training, run);
  ResumePoint resume_point = restorer.choose();
  if (!resume_point.checkpoint) return resume_point;
  restorer.with_reader(*resume_point.checkpoint, [&](const CheckpointReader& reader) {
    require_same_run(reader, run, resume_point.starts_branch, Console(groups.training.rank() == 0));
    for (const State* state : states) reader.restore(*state, groups.index);
    resume_point.step = reader.number("step");
    if (resume_point.in_run_folder) resume_point.run_id = reader.text("run_id");
  });
  return resume_point;
}

hdf5::Attributes earlier_attributes(const FolderOptions& options) {
  hdf5::Attributes attributes;
  // Whatever fails here fails again in restore_run(), which explains it.
  std::vector<StoredCheckpoint> stored;
  failure_of([&] { stored = CheckpointStore::of_run(options.out).list(); });
  if (options.resumes_from_file()) stored.push_back({.path = options.resume});
  newest_valid(stored, Console(false), [&](const StoredCheckpoint& file) {
    failure_of([&] { attributes = read_header(Location(file.path)).attributes; });
    return attributes.empty() ? std::optional<std::string>("") : std::nullopt;
  });
  return attributes;
}

}  // namespace codistill
