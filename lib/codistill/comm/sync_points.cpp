#include "codistill/comm/sync_points.hpp"

#include <utility>

#include "codistill/comm/detail/control.hpp"

namespace codistill {

using detail::Message;
using detail::Topic;

void SyncPoints::call(Reasons reasons) {
  const std::lock_guard lock(mutex_);
  const Reasons fresh = reasons & ~called_;
  called_ |= fresh;
  if (fresh != 0) control_.mailbox().post(0, {Topic::sync_requested, fresh});
}

void SyncPoints::watch(std::function<Reasons()> source) {
  const std::lock_guard lock(mutex_);
  source_ = std::move(source);
}

void SyncPoints::tick() {
  std::unique_lock lock(mutex_);
  const Reasons reasons = source_ ? source_() : 0;
  lock.unlock();
  call(reasons);
}

SyncPoints::Reasons SyncPoints::reached(Index step) {
  Reasons reasons = 0;
  const auto pass = [&] {
    const std::lock_guard lock(mutex_);
    if (promised_ && step >= *promised_) return false;
    position_ = step;
    while (!agenda_.empty() && agenda_.begin()->first <= step) {
      reasons |= agenda_.extract(agenda_.begin()).mapped();
    }
    called_ &= ~reasons;
    return true;
  };
  if (!pass()) control_.wait_until("agree on a step", kForever, pass);
  return reasons;
}

void SyncPoints::handle(const Message& message) {
  const std::lock_guard lock(mutex_);
  if (message.topic == Topic::sync_step_asked) {
    promised_ = position_ + 1;
    control_.mailbox().post(0, {Topic::sync_step_promised, *promised_});
  } else if (message.topic == Topic::sync_step_fixed) {
    agenda_[message.first] |= static_cast<Reasons>(message.second);
    promised_.reset();
  } else {
    lead(message);
  }
}

void SyncPoints::lead(const Message& message) {
  detail::Mailbox& mailbox = control_.mailbox();
  const auto send_to_all = [&](const Message& news) {
    for (int rank = 0; rank < mailbox.size(); ++rank) mailbox.post(rank, news);
  };
  if (message.topic == Topic::sync_requested) {
    wanted_ |= static_cast<Reasons>(message.first);
    if (promises_missing_ > 0) return;
    promises_missing_ = mailbox.size();
    send_to_all({Topic::sync_step_asked});
  } else if (message.topic == Topic::sync_step_promised) {
    latest_promise_ = std::max(latest_promise_, message.first);
    if (--promises_missing_ == 0) {
      send_to_all({Topic::sync_step_fixed, latest_promise_, std::exchange(wanted_, 0)});
    }
  }
}

}  // namespace codistill
