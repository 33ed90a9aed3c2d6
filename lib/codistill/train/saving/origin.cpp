#include "codistill/train/saving/origin.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "codistill/checkpoint/source.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/options/config_file.hpp"
#include "codistill/train/options/resolve.hpp"
#include "codistill/train/saving/branch.hpp"

namespace codistill {
namespace {

hdf5::Attributes attributes_of_root(const Group& group, const hdf5::Attributes& own) {
  hdf5::Attributes attributes;
  auto next = own.begin();
  for (auto left = from_root(group, own.size()); left > 0; --left) {
    const auto [name, value] = group.rank() == 0 ? *next++ : hdf5::Attributes::value_type();
    auto& shared = attributes[from_root(group, name)];
    const auto* text = std::get_if<std::string>(&value);
    if (from_root(group, text != nullptr)) {
      shared = from_root(group, text != nullptr ? *text : "");
    } else {
      shared = from_root(group, std::get<Index>(value));
    }
  }
  return attributes;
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
    const LocalCopy file = named_ && named_->url() == path ? *named_ : LocalCopy::borrowed(path, path);
    agree_on(group_, failure_of([&] { context_.io.run([&] { use(CheckpointReader(file)); }); }), false);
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

  void choose(Origin& origin) {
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

  void choose_named_file(const std::vector<std::string>& stored, Origin& origin) {
    std::optional<Branch> branch;
    on_first_rank(group_, [&] { branch = branch_to_start(context_, origin.checkpoint); });
    if (!from_root(group_, branch.has_value())) return;
    named_ = copy_for_each_node(group_, options_.resume, context_.job.pulse());
    verify(named_->url());
    on_first_rank(group_, [&] { require_room_for(*branch, named_->url(), stored); });
    if (origin.checkpoint) {
      context_.console.warn("going back to {}. The checkpoints up to {} stay, but metrics.jsonl is cut back.",
                            named_->url(), *origin.checkpoint);
    }
    origin = {.checkpoint = named_->url(),
              .run_id = from_root(group_, branch ? branch->id + "-" + unique_token() : ""),
              .damaged = origin.damaged};
  }

  void require_same_run(const CheckpointReader& reader, const Plan& plan, const TrainingData& data) const {
    if (!reader.attributes().contains("number")) {
      throw bad_input("{} holds only weights, so a run cannot resume from it. Use --init-from.",
                      reader.path());
    }
    const TrainOptions before = options_in(reader.attributes(), reader.path());
    std::vector<std::string> changes = changed_options(before, options_);
    if (reader.text("data_fingerprint") != data.fingerprints) {
      changes.push_back(fmt::format("--data was {} (contents {}) and is now {} (contents {})",
                                    fmt::join(before.data, " "), reader.text("data_fingerprint"),
                                    fmt::join(options_.data, " "), data.fingerprints));
    }
    if (!changes.empty()) {
      throw bad_input(
          "{} cannot be continued with other options: {}. Restore them; or choose another --out{}, with "
          "--init-from to start from these weights.",
          reader.path(), fmt::join(changes, "; "), options_.mirror.empty() ? "" : " and --mirror");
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
  std::optional<LocalCopy> named_;
};

}  // namespace

Origin restore_run(const Context& context, const Plan& plan, const TrainingData& data,
                   const TeamGroups& groups, const CheckpointStore& store,
                   const std::vector<const State*>& states) {
  Restorer restorer(context, groups, store);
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
  const Group world = context.job.world().during("start up");
  hdf5::Attributes attributes;
  if (world.rank() == 0) {
    // Whatever fails here, restore_run() meets again and explains.
    std::vector<std::string> urls;
    failure_of([&] {
      for (const auto& stored : CheckpointStore::of_run(options.out).list()) urls.push_back(stored.path);
    });
    if (options.resumes_from_file()) urls.push_back(options.resume);
    for (; !urls.empty() && attributes.empty(); urls.pop_back()) {
      failure_of([&] { attributes = glance_in_job(context, urls.back()).attributes; });
    }
  }
  return attributes_of_root(world, attributes);
}

}  // namespace codistill
