#include "codistill/train/saving/saver.hpp"

#include <utility>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/checkpoint/writer.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"

namespace codistill {
namespace {

Seat seat_of(const TeamGroups& groups) {
  return {groups.index, groups.partners.size(), groups.team.rank(), groups.team.size()};
}

}  // namespace

Saver::Saver(const Context& context, const Plan& plan, const TeamGroups& groups, const RunFolder& folder,
             const Mirror& mirror, const RunState& state, const Origin& origin, hdf5::Attributes attributes)
    : context_(context),
      folder_(folder),
      mirror_(mirror),
      steps_per_epoch_(plan.steps_per_epoch),
      group_(context.job.make_group("checkpoints", groups.training.members(), Traffic::light)
                 .during("write a checkpoint")),
      attributes_(std::move(attributes)),
      damaged_(origin.damaged),
      training_(state.training, seat_of(groups)),
      judgement_(state.judgement, seat_of(groups)),
      best_(state.best, seat_of(groups)) {
  if (origin.checkpoint) {
    note_newest(*origin.checkpoint, origin.step);
  } else {
    context.job.set_advice("There is no checkpoint yet: the same command starts over.");
  }
}

Saver::~Saver() { failure(true); }

void Saver::capture() {
  const Stopwatch paused;
  collect(checkpoint_write_, true);
  training_.capture();
  costs_.pause_seconds += paused.seconds();
}

void Saver::write_checkpoint(Index step, std::optional<Error> veto) {
  const Stopwatch paused;
  judgement_.capture();
  checkpoint_write_ = submit(std::move(veto), [this, step] {
    const Stopwatch writing;
    StoredCheckpoint next{};
    on_first_rank(group_, [&] {
      // Or a power cut could lose lines that a resume from here would never write again.
      folder_.sync_metrics();
      next = folder_.checkpoints().next();
    });
    next.path = from_root(group_, next.path);
    hdf5::Attributes attributes = attributes_at(step);
    attributes["number"] = next.number;
    publish_checkpoint(group_, next.path, attributes, {&training_, &judgement_}, context_.job.pulse());
    note_newest(next.path, step);
    ++costs_.count;
    costs_.write_seconds += writing.seconds();
    on_first_rank(group_, [&] { prune(); });
    mirror_.offer();
    longest_write_seconds_ = std::max(longest_write_seconds_.load(), writing.seconds());
  });
  costs_.pause_seconds += paused.seconds();
}

void Saver::write_best(Index step, std::optional<Error> veto) {
  collect(best_write_, true);
  best_.capture();
  best_write_ = submit(std::move(veto), [this, step] {
    publish_checkpoint(group_, folder_.checkpoints().best_path(), attributes_at(step), {&best_},
                       context_.job.pulse());
  });
}

std::future<void> Saver::submit(std::optional<Error> veto, std::function<void()> write) {
  return context_.io.submit([this, veto = std::move(veto), write = std::move(write)] {
    if (std::exchange(broken_, true)) return;
    ending_the_job_on_lone_failures(context_.job, [&] {
      agree_on(group_, veto, false);
      write();
    });
    broken_ = false;
  });
}

void Saver::collect(std::future<void>& write, bool wait) {
  if (!write.valid() || !(wait || is_ready(write))) return;
  auto error = failure_of([&] { write.get(); });
  if (!failure_) failure_ = std::move(error);
}

std::optional<Error> Saver::failure(bool wait) {
  collect(best_write_, wait);
  collect(checkpoint_write_, wait);
  return failure_;
}

hdf5::Attributes Saver::attributes_at(Index step) const {
  hdf5::Attributes attributes = attributes_;
  attributes["step"] = step;
  attributes["epoch"] = step / steps_per_epoch_;
  return attributes;
}

void Saver::note_newest(const std::string& path, Index step) {
  newest_path_ = path;
  context_.job.set_advice(
      fmt::format("The newest checkpoint is {} (step {}): run the same command to continue.", path, step));
}

void Saver::prune() const {
  const auto head_if_sound = [&](const StoredCheckpoint& stored) {
    context_.job.pulse().beat();
    std::optional<Head> head;
    if (!damaged_.contains(stored.path)) failure_of([&] { head = head_of(CheckpointReader(stored.path)); });
    return head;
  };
  const std::vector<StoredCheckpoint> present = folder_.checkpoints().list();
  for (const StoredCheckpoint& old : surplus_among(present, context_.options.keep, head_if_sound)) {
    remove_file(old.path);
  }
}

}  // namespace codistill
