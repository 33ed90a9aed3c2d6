#include "codistill/checkpoint/shelf.hpp"

#include <cmath>

namespace codistill {

void Shelf::refresh() {
  // If a running job prunes the last file before it is looked into, an older one would pass for the newest.
  do {
    stored_ = numbered_in(folder_);
  } while (!stored_.empty() && !head(stored_.back()) && !file(stored_.back()).exists());
}

const StoredCheckpoint* Shelf::find(const std::string& name) const {
  const Index number = CheckpointStore::number_of(name).value_or(-1);
  auto next =
      std::partition_point(stored_.begin(), stored_.end(), [&](auto& one) { return one.number < number; });
  for (; next != stored_.end() && next->number == number; ++next) {
    if (next->info.name == name) return &*next;
  }
  return nullptr;
}

std::optional<Head> Shelf::head(const StoredCheckpoint& stored) {
  const auto known = known_.find(stored.info.name);
  // Servers round a file's time differently in a listing.
  if (known == known_.end() || known->second.info.bytes != stored.info.bytes ||
      std::abs(known->second.info.modified - stored.info.modified) > 1) {
    remember(stored.info.name, stored.info,
             stored.info.is_folder ? std::nullopt : glance_(file(stored)).head);
  }
  return known_.at(stored.info.name).head;
}

void Shelf::remember(const std::string& name, const FileInfo& info, std::optional<Head> head) {
  known_[name] = {info, std::move(head)};
}

const StoredCheckpoint* Shelf::newest() {
  const auto found =
      std::find_if(stored_.rbegin(), stored_.rend(), [&](const auto& one) { return head(one).has_value(); });
  return found == stored_.rend() ? nullptr : &*found;
}

bool Shelf::is_kin_of(Shelf& other) {
  if (newest() == nullptr || other.newest() == nullptr) return true;
  const auto holds = [](Shelf& shelf, const std::string& run_id) {
    return std::any_of(shelf.stored_.rbegin(), shelf.stored_.rend(),
                       [&](const auto& one) { return shelf.head(one).value_or(Head{}).run_id == run_id; });
  };
  // A branch leaves the checkpoints of its stem in place, so the shelf that is ahead still holds the other's
  // run.
  return holds(*this, other.head(*other.newest())->run_id) || holds(other, head(*newest())->run_id);
}

}  // namespace codistill
