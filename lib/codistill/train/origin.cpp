#include "codistill/train/origin.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/options/config_file.hpp"
#include "codistill/train/options/resolve.hpp"

namespace codistill {
namespace {

TrainOptions options_of(const CheckpointReader& reader) {
  TrainOptions options;
  apply_settings(parse_config(reader.text("config"), reader.path()), reader.path(), options);
  return options;
}

class Restorer {
 public:
  Restorer(const Context& context, const TeamGroups& groups, const CheckpointStore& store)
      : context_(context),
        options_(context.options),
        group_(groups.training.during("restore")),
        store_(store) {}

  /// Newest first.
  std::vector<std::string> stored_paths() const {
    std::string joined;
    on_first_rank(group_, [&] {
      for (const StoredCheckpoint& stored : store_.list()) joined.insert(0, stored.path + '\0');
    });
    auto paths = split(from_root(group_, joined), '\0');
    paths.pop_back();
    return paths;
  }

  /// Every rank runs `use` on the I/O thread, and all fail together.
  void with_reader(const std::string& path, const std::function<void(const CheckpointReader&)>& use) const {
    agree_on(group_, failure_of([&] { context_.io.run([&] { use(CheckpointReader(path)); }); }), false);
  }

  void verify(const std::string& path) const {
    with_reader(
        path, [&](const auto& reader) { reader.verify(context_.job.pulse(), group_.rank(), group_.size()); });
  }

  std::optional<std::string> newest_sound(const std::vector<std::string>& paths, Origin& origin) const {
    for (const std::string& path : paths) {
      try {
        verify(path);
        return path;
      } catch (const SharedError& error) {
        if (error.code() != ExitCode::storage) throw;
        context_.console.warn("{} is damaged, and stays on the disk unused: {}", path, error.what());
        origin.damaged.insert(path);
      }
    }
    return std::nullopt;
  }

  void choose(Origin& origin) const {
    const std::vector<std::string> paths = stored_paths();
    if (options_.resume == "never" && !paths.empty()) {
      throw SharedError(
          bad_input("--resume is never, but {} exists. Drop --resume never to continue that run, or choose "
                    "another --out.",
                    paths.front()));
    }
    origin.checkpoint = newest_sound(paths, origin);
    origin.in_run_folder = origin.checkpoint.has_value();
    if (options_.resumes_from_file()) return choose_named_file(paths, origin);
    if (!paths.empty() && !origin.checkpoint) {
      throw SharedError(
          storage_error("{} holds {}, but none is sound. Restore one from a copy, or, to start over, move "
                        "them away or choose another --out.",
                        store_.folder(), counted(std::ssize(paths), "checkpoint")));
    }
  }

  // Resuming from a named file starts a branch: a run of its own, whose id begins with a hash of that file.
  // So the same command finds its branch again and continues it, and pruning spares the checkpoints of the
  // old run.
  void choose_named_file(const std::vector<std::string>& stored, Origin& origin) const {
    const std::string& named = options_.resume;
    std::string run_in_folder;
    bool named_before = false;
    if (origin.checkpoint) {
      with_reader(*origin.checkpoint, [&](const auto& reader) {
        run_in_folder = reader.text("run_id");
        named_before = options_of(reader).resume == absolute_path(named);
      });
    }
    if (!from_root(group_, is_regular_file(named))) {
      if (from_root(group_, named_before)) return;
      throw SharedError(
          bad_input("--resume is \"{}\", but must be auto, never or a checkpoint file that exists.", named));
    }
    std::string named_run;
    std::string branch;
    with_reader(named, [&](const auto& reader) {
      named_run = reader.text("run_id");
      branch = format_hash(
          Hasher().add(bytes_of(fmt::format("{} {}", named_run, reader.number(kMetadataChecksum)))).value());
    });
    if (run_in_folder.starts_with(branch)) return;
    verify(named);
    const bool is_stored = from_root(group_, std::any_of(stored.begin(), stored.end(), [&](const auto& path) {
                                       return absolute_path(path) == absolute_path(named);
                                     }));
    if (origin.checkpoint && !is_stored && run_in_folder != named_run) {
      throw SharedError(bad_input("{} is of another run than the checkpoints in {}. Choose another --out.",
                                  named, store_.folder()));
    }
    if (origin.checkpoint && from_root(group_, absolute_path(*origin.checkpoint) == absolute_path(named))) {
      return;
    }
    if (origin.checkpoint) {
      context_.console.warn("going back to {}. The checkpoints up to {} stay, but metrics.jsonl is cut back.",
                            named, *origin.checkpoint);
    }
    origin = {.checkpoint = named, .run_id = branch + "-" + unique_token(), .damaged = origin.damaged};
  }

  void require_same_run(const CheckpointReader& reader, const Plan& plan, const TrainingData& data) const {
    if (!reader.attributes().contains("number")) {
      throw bad_input("{} holds only weights, so a run cannot resume from it. Use --init-from.",
                      reader.path());
    }
    const TrainOptions before = options_of(reader);
    std::vector<std::string> changes = changed_options(before, options_);
    if (reader.text("data_fingerprint") != data.fingerprints) {
      changes.push_back(fmt::format("--data was {} (contents {}) and is now {} (contents {})",
                                    fmt::join(before.data, " "), reader.text("data_fingerprint"),
                                    fmt::join(options_.data, " "), data.fingerprints));
    }
    if (!changes.empty()) {
      throw bad_input(
          "{} cannot be continued with other options: {}. Restore them; or choose another --out, with "
          "--init-from to start from these weights.",
          reader.path(), fmt::join(changes, "; "));
    }
    const Index total_before = before.total_steps(plan.steps_per_epoch);
    if (plan.total_steps < reader.number("step")) {
      throw bad_input(
          "{} is at step {} of {}, but the run would now end at step {}. Raise --epochs or --steps.",
          reader.path(), reader.number("step"), total_before, plan.total_steps);
    }
    if (plan.total_steps != total_before && options_.schedule != Decay::constant) {
      context_.console.warn(
          "the run was to end at step {} and now ends at {}. From here on the rate follows the "
          "schedule of that length, so it jumps.",
          total_before, plan.total_steps);
    }
  }

 private:
  const Context& context_;
  const TrainOptions& options_;
  Group group_;
  const CheckpointStore& store_;
};

}  // namespace

Origin restore_run(const Context& context, const Plan& plan, const TrainingData& data,
                   const TeamGroups& groups, const CheckpointStore& store,
                   const std::vector<const State*>& states) {
  const Restorer restorer(context, groups, store);
  Origin origin{.run_id = unique_token()};
  restorer.choose(origin);
  if (!origin.checkpoint) return origin;
  restorer.with_reader(*origin.checkpoint, [&](const CheckpointReader& reader) {
    restorer.require_same_run(reader, plan, data);
    for (const State* state : states) reader.restore(*state, groups.index, context.job.pulse());
    origin.step = reader.number("step");
    if (origin.in_run_folder) origin.run_id = reader.text("run_id");
  });
  return origin;
}

hdf5::Attributes run_attributes(const Context& context, const TrainingData& data, const Origin& origin) {
  hdf5::Attributes attributes = data.attributes();
  attributes.insert({{"config", format_config(context.options)},
                     {"run_id", origin.run_id},
                     {"teams", Index{context.topology.teams()}}});
  return attributes;
}

hdf5::Attributes earlier_attributes(const Context& context) {
  const TrainOptions& options = context.options;
  std::vector<std::string> paths;
  failure_of([&] {
    for (const StoredCheckpoint& stored : CheckpointStore::of_run(options.out).list())
      paths.push_back(stored.path);
  });
  if (options.resumes_from_file()) paths.push_back(options.resume);
  hdf5::Attributes attributes;
  for (; !paths.empty() && attributes.empty(); paths.pop_back()) {
    failure_of([&] { context.io.run([&] { attributes = CheckpointReader(paths.back()).attributes(); }); });
  }
  return attributes;
}

}  // namespace codistill
