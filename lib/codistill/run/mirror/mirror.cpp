#include "codistill/run/mirror/mirror.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/mirror/mirror_worker.hpp"

namespace codistill {
namespace {

/// For a launch that can do without the mirror.
constexpr Seconds kSurveyTimeout{10};
constexpr Seconds kLeastTimeout{3};
constexpr double kSlowBytesPerSecond = 10e6;

/// What rank 0 knows of a task that the others only wait for.
struct Findings {
  bool can_do_without = false;
  MirrorFolder::Holds holds = MirrorFolder::Holds::nothing;
};

}  // namespace

Mirror::Mirror(const Group& world, FolderOptions options, double job_timeout,
               const Interruptions& interruptions)
    : options_(std::move(options)),
      job_timeout_(job_timeout),
      console_(world.rank() == 0),
      interruptions_(interruptions) {
  if (options_.mirror.empty()) return;
  const Group ranks = world.during("look at the mirror");
  on_first_rank(ranks, [&] { worker_ = MirrorWorker::start(options_); });
  fetch_if_newer(ranks);
}

Mirror::~Mirror() = default;

void Mirror::fetch_if_newer(const Group& world) const {
  using Holds = MirrorFolder::Holds;
  // A task that was given up may outlive this call.
  const auto found = std::make_shared<Findings>();
  MirrorFolder* const folder = worker_ ? &worker_->folder() : nullptr;
  const bool is_new = options_.resume == "never";
  const auto look_here = [=] { found->can_do_without = is_new || folder->has_valid_checkpoint(); };
  propagate_error(world, run(world, look_here, kForever), false);

  const auto failure = run(
      world, [=] { found->holds = folder->survey(); }, found->can_do_without ? kSurveyTimeout : kForever);
  on_first_rank(world, [&] {
    if (failure && failure->code() == ExitCode::bad_input) throw Error(*failure);
    if (failure && !found->can_do_without) {
      throw Error(failure->code(),
                  "{} The mirror may hold this run, and {} does not, so nothing was started. Run the same "
                  "command again; or, for a new run, pass --resume never.",
                  failure->what(), options_.out);
    }
    if (failure) console_.warn("{} This launch starts without the mirror.", failure->what());
    if (!failure && is_new && found->holds != Holds::nothing) {
      throw bad_input(
          "--resume is never, but {} holds checkpoints. Drop --resume never to continue that run, or choose "
          "another --mirror.",
          folder->url());
    }
  });
  if (!broadcast_value(world, !failure && found->holds == Holds::something_newer)) return;
  const auto fetch = [=] { folder->fetch(Console(true)); };
  propagate_error(world, run(world, fetch, kForever), false);
}

void Mirror::set_owner(const std::string& token) const {
  if (worker_) worker_->folder().set_owner(token);
}

void Mirror::request_upload() const {
  if (worker_) worker_->request_upload();
}

double Mirror::upload_seconds() const {
  // An upload that sat out a failure must not end the launch at once.
  const double most = interruptions_.time_limit().value_or(0) / 8;
  return worker_ ? std::min(worker_->folder().last_upload_seconds(), most) : 0;
}

void Mirror::finish(const Group& training) const {
  const auto failure = upload_all(training, kForever);
  on_first_rank(training, [&] {
    if (!failure) return;
    worker_->folder().require_owned();
    throw storage_error(
        "the run has finished, and is whole in {}, but its upload failed: {} Run the same command to upload "
        "it.",
        options_.out, failure->what());
  });
}

void Mirror::leave(const Group& training) const {
  if (const auto failure = upload_all(training, timeout_at_a_stop())) {
    console_.warn("the mirror is behind: {} Keep {}: the next launch uploads the rest.", failure->what(),
                  options_.out);
  }
}

std::optional<Error> Mirror::upload_all(const Group& training, Seconds timeout) const {
  if (options_.mirror.empty()) return std::nullopt;
  const auto update = [worker = worker_.get()] { worker->folder().update([] { return false; }); };
  return run(training.during("upload to the mirror"), update, timeout);
}

/// Enough for the upload that is under way and one more, unless the mirror is known to be down.
Seconds Mirror::timeout_at_a_stop() const {
  if (!worker_ || worker_->last_error()) return kLeastTimeout;
  double upload = worker_->folder().last_upload_seconds();
  failure_of([&] {
    const auto stored = CheckpointStore::of_run(options_.out).list();
    if (upload == 0 && !stored.empty())
      upload = static_cast<double>(stored.back().info.bytes) / kSlowBytesPerSecond;
  });
  return kLeastTimeout + Seconds(4 * upload);
}

std::optional<Error> Mirror::run(const Group& group, const std::function<void()>& task,
                                 Seconds timeout) const {
  constexpr Seconds kPoll{0.02};
  constexpr double kExitSeconds = 0.5;
  constexpr double kLeastSilence = 60;
  std::future<void> done = worker_ ? worker_->submit(task) : std::future<void>();
  const Stopwatch waited;
  Stopwatch silent;
  std::uint64_t beats = 0;
  const auto is_over = [&](bool is_stopped) {
    if (worker_->beats() != beats) silent.lap();
    beats = worker_->beats();
    if (is_stopped) {
      const double left = std::max(interruptions_.seconds_left() - kExitSeconds, kExitSeconds);
      timeout = std::min(timeout, Seconds(waited.seconds()) + std::min(timeout_at_a_stop(), Seconds(left)));
    }
    return is_ready(done) || waited.seconds() > timeout.count() ||
           silent.seconds() > std::max(job_timeout_, kLeastSilence);
  };
  // All ranks take part, because a signal may reach any one of them.
  bool is_stopped = false;
  do {
    if (worker_) done.wait_for(kPoll);
    if (!worker_) std::this_thread::sleep_for(kPoll);
    heartbeat();
    is_stopped = reduced(group, interruptions_.pending(), Reduction::max) != 0;
  } while (!broadcast_value(group, worker_ && is_over(is_stopped)));

  if (!worker_) return std::nullopt;
  if (is_ready(done)) return failure_of([&] { done.get(); });
  worker_->abandon();
  return Error(is_stopped ? ExitCode::stopped : ExitCode::storage, "{} was given up after {}.{}",
               worker_->folder().url(), format_duration(waited.seconds()),
               worker_->last_error() ? fmt::format(" Before that: {}", worker_->last_error()->what()) : "");
}

}  // namespace codistill
