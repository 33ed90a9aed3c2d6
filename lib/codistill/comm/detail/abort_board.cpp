#include "codistill/comm/detail/abort_board.hpp"

namespace codistill::detail {

const std::shared_ptr<AbortBoard::Notice>& AbortBoard::entry(Index group) {
  auto& notice = notices_[group];
  if (!notice) notice = std::make_shared<Notice>();
  return notice;
}

std::shared_ptr<const AbortBoard::Notice> AbortBoard::notice_for(Index group) {
  const std::lock_guard lock(mutex_);
  return entry(group);
}

std::string AbortBoard::reason_for(Index group) {
  const std::lock_guard lock(mutex_);
  return entry(group)->reason;
}

void AbortBoard::forget(Index group) {
  const std::lock_guard lock(mutex_);
  notices_.erase(group);
}

void AbortBoard::announce(Index group, Index generation, const std::vector<int>& members,
                          const std::string& reason) {
  const Message message{Topic::abort, group, generation, reason};
  handle(message);
  for (const int member : members) {
    if (member != mailbox_.rank()) mailbox_.post(member, message);
  }
}

void AbortBoard::handle(const Message& message) {
  if (message.topic != Topic::abort) return;
  const std::lock_guard lock(mutex_);
  Notice& notice = *entry(message.first);
  if (message.second <= notice.generation) return;
  notice.reason = message.text;
  notice.generation = message.second;
}

}  // namespace codistill::detail
