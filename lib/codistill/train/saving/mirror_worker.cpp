#include "codistill/train/saving/mirror_worker.hpp"

#include "codistill/comm/agreement.hpp"

namespace codistill {

std::shared_ptr<MirrorWorker> MirrorWorker::start(const Context& context) {
  const auto end = [](MirrorWorker* worker) {
    worker->abandon();
    const bool is_idle = worker->submit([] {}).wait_for(Seconds(1.5)) == std::future_status::ready;
    if (is_idle) delete worker;
  };
  return {new MirrorWorker(context), end};
}

MirrorWorker::MirrorWorker(const Context& context)
    : io_(context.job.has_threads() ? &context.io : nullptr),
      folder_(
          context.options.out, context.options.mirror, context.options.keep, [this] { tick(); },
          [this](const std::function<void()>& work) { on_hdf5_thread(work); }) {}

void MirrorWorker::tick() {
  ++ticks_;
  // Not the code for storage, which would be taken for a file's damage.
  if (running_ <= abandoned_) throw Error(ExitCode::stopped, "the transfer was given up.");
}

std::future<void> MirrorWorker::submit(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  return thread_.submit([this, number = ++submitted_, task = std::move(task)] {
    running_ = number;
    tick();
    task();
  });
}

void MirrorWorker::offer() {
  if (is_offered_.exchange(true)) return;
  submit([this] {
    is_offered_ = false;
    update_until_done();
  });
}

void MirrorWorker::update_until_done() {
  constexpr double kLongestPause = 300;
  for (double pause = 1; !is_awaited(); pause = std::min(2 * pause, kLongestPause)) {
    const auto failure = failure_of([&] { folder_.update([this] { return is_awaited(); }); });
    tick();
    set_trouble(failure);
    if (!failure) return;
    for (const Stopwatch paused; paused.seconds() < pause && !is_awaited(); tick()) {
      std::this_thread::sleep_for(Seconds(0.05));
    }
  }
}

void MirrorWorker::set_trouble(std::optional<Error> trouble) {
  const std::lock_guard lock(mutex_);
  if (trouble && !trouble_) {
    Console(true).warn("the mirror is behind: {} Training goes on, and the upload is tried again.",
                       trouble->what());
  } else if (!trouble && trouble_) {
    Console(true).info("The mirror {} has caught up.", folder_.url());
  }
  trouble_ = std::move(trouble);
}

std::optional<Error> MirrorWorker::trouble() const {
  const std::lock_guard lock(mutex_);
  return trouble_;
}

void MirrorWorker::on_hdf5_thread(const std::function<void()>& work) {
  tick();
  if (io_ != nullptr) return io_->run(work);
  std::unique_lock lock(mutex_);
  errand_ = std::packaged_task<void()>(work);
  std::future<void> done = errand_.get_future();
  for (; !is_ready(done); lock.lock()) {
    if (running_ <= abandoned_) errand_ = {};  // Which makes it ready, with an error.
    lock.unlock();
    done.wait_for(Seconds(0.05));
  }
  done.get();
}

void MirrorWorker::attend() {
  if (io_ != nullptr) return;
  const std::lock_guard lock(mutex_);
  if (errand_.valid()) std::exchange(errand_, {})();
}

}  // namespace codistill
