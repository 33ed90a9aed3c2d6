#include "codistill/run/checkpoints/saver.hpp"

#include <utility>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/checkpoint/writer.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

WriterRank writer_rank_in(const TeamGroups& groups) {
  return {groups.index, groups.team.rank(), groups.team.size()};
}

}  // namespace

Saver::Saver(Job& job, const TeamGroups& groups, const RunState& state, const ResumePoint& resume_point,
             SaverOptions options)
    : job_(job),
      options_(std::move(options)),
      group_(job.make_group("checkpoints", groups.training.members(), Traffic::light)
                 .during("write a checkpoint")),
      damaged_(resume_point.damaged),
      training_(state.training, writer_rank_in(groups)),
      validation_(state.validation, writer_rank_in(groups)),
      best_(state.best, writer_rank_in(groups)),
      has_copies_(keep_copies()),
      index_(Location(options_.store.folder()), read_header),
      io_(job.has_threads()) {
  if (resume_point.checkpoint) {
    note_newest(*resume_point.checkpoint, resume_point.step);
  } else {
    job.set_advice("There is no checkpoint yet: the same command starts over.");
  }
}

Saver::~Saver() { failure(true); }

// Only where they take at most half of what every rank has left, since others may need the node's memory too.
bool Saver::keep_copies() {
  const auto bytes =
      static_cast<double>(training_.copy_bytes() + validation_.copy_bytes() + best_.copy_bytes());
  if (reduced(group_, 2 * bytes <= options_.spare_memory ? 1 : 0, Reduction::min) == 0) return false;
  for (Snapshot* snapshot : {&training_, &validation_, &best_}) snapshot->keep_a_copy();
  return true;
}

void Saver::capture() {
  const Stopwatch paused;
  collect(checkpoint_write_, true);
  training_.capture();
  costs_.pause_seconds += paused.seconds();
}

// The folder is checked twice. The second check finds the temporary file in the right one, and if the folder
// goes after that, the rename fails.
void Saver::write_checkpoint(Index step, std::optional<Error> error, CheckpointMarks marks) {
  const Stopwatch paused;
  validation_.capture();
  checkpoint_write_ = submit([this, step, marks, error = std::move(error)] {
    const Stopwatch writing;
    StoredCheckpoint next{};
    const auto choose_file = [&] {
      options_.before_write();
      options_.require_owned();
      next = options_.store.next();
      hdf5::Attributes attributes = attributes_at(step);
      attributes.insert({{"number", next.number}, {kFinalAttribute, Index{marks.is_final ? 1 : 0}}});
      if (marks.has_high_loss) attributes[kHighLossAttribute] = Index{1};
      if (marks.is_before_decay) attributes[kBeforeDecayAttribute] = Index{1};
      return CheckpointFile{next.path, attributes};
    };
    const auto after_rename = [&] {
      note_newest(next.path, step);
      index_.remember(file_name(next.path), Location(next.path).status().value_or(FileInfo{}),
                      CheckpointHeader{.number = next.number,
                                       .step = step,
                                       .run_id = hdf5::text_in(options_.attributes, "run_id"),
                                       .is_final = marks.is_final,
                                       .has_high_loss = marks.has_high_loss,
                                       .is_before_decay = marks.is_before_decay});
      prune();
      options_.after_write();
    };
    note_newest(publish_checkpoint(group_, {.snapshots = {&training_, &validation_},
                                            .step = step,
                                            .error = error,
                                            .choose_file = choose_file,
                                            .before_rename = options_.require_owned,
                                            .after_rename = after_rename}),
                step);
    ++costs_.count;
    costs_.write_seconds += writing.seconds();
    longest_write_seconds_ = std::max(longest_write_seconds_.load(), writing.seconds());
  });
  costs_.pause_seconds += paused.seconds();
}

void Saver::write_best(Index step, std::optional<Error> error) {
  collect(best_write_, true);
  best_.capture();
  best_write_ = submit([this, step, error = std::move(error)] {
    const auto choose_file = [&] {
      options_.require_owned();
      return CheckpointFile{options_.store.best_path(), attributes_at(step)};
    };
    publish_checkpoint(group_, {.snapshots = {&best_},
                                .step = step,
                                .error = error,
                                .choose_file = choose_file,
                                .before_rename = options_.require_owned});
  });
}

std::future<void> Saver::submit(std::function<void()> write) {
  std::future<void> done = io_.submit([this, write = std::move(write)] {
    if (std::exchange(broken_, true)) return;
    ending_the_job_on_lone_failures(job_, write);
    broken_ = false;
  });
  if (!has_copies_) done.wait();
  return done;
}

void Saver::forget_failure() {
  broken_ = false;
  failure_.reset();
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
  hdf5::Attributes attributes = options_.attributes;
  attributes["epoch"] = step / options_.steps_per_epoch;
  return attributes;
}

void Saver::note_newest(const std::string& path, Index step) {
  newest_path_ = path;
  job_.set_advice(
      fmt::format("The newest checkpoint is {} (step {}): run the same command to continue.", path, step));
}

std::optional<CheckpointHeader> Saver::header_if_valid(const StoredCheckpoint& stored) {
  heartbeat();
  std::optional<CheckpointHeader> header;
  if (!damaged_.contains(stored.path)) failure_of([&] { header = index_.header(stored); });
  return header;
}

std::optional<std::string> Saver::last_good() {
  const std::vector<StoredCheckpoint> present = options_.store.list();
  for (auto stored = present.rbegin(); stored != present.rend(); ++stored) {
    const std::optional<CheckpointHeader> header = header_if_valid(*stored);
    if (header && header->is_good_for(hdf5::text_in(options_.attributes, "run_id")))
      return fmt::format("{} (step {})", stored->path, header->step);
  }
  return std::nullopt;
}

void Saver::prune() {
  const auto header_of_file = [&](const StoredCheckpoint& stored) { return header_if_valid(stored); };
  for (const StoredCheckpoint& old : surplus_among(options_.store.list(), options_.keep, header_of_file)) {
    options_.require_owned();
    remove_file(old.path);
  }
}

}  // namespace codistill
