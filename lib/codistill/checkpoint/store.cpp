#include "codistill/checkpoint/store.hpp"

#include <algorithm>
#include <optional>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::string_view kEnding = ".h5";

}  // namespace

std::optional<Index> CheckpointStore::number_of(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (!name.starts_with(kPrefix) || !name.ends_with(kEnding)) return std::nullopt;
  const auto digits = name.substr(kPrefix.size(), name.size() - kPrefix.size() - kEnding.size());
  return digits.size() <= 18 ? std::optional<Index>(parse_number<std::uint64_t>(digits)) : std::nullopt;
}

std::string CheckpointStore::name_of(Index number) {
  return fmt::format("{}{:06}{}", kPrefix, number, kEnding);
}

StoredCheckpoint CheckpointStore::next() const {
  const auto present = list();
  const Index number = present.empty() ? 0 : present.back().number + 1;
  return {number, joined(folder_, name_of(number))};
}

FileInfo require_checkpoints(const Location& place) {
  if (const auto found = place.status()) return *found;
  throw bad_input("{} does not exist. Give a checkpoint file or a run folder.", place.url());
}

Location checkpoints_folder(const Location& folder) {
  const Location of_run = folder / kCheckpointsName;
  return of_run.is_folder() ? of_run : folder;
}

std::vector<StoredCheckpoint> numbered_in(const Location& folder) {
  std::vector<StoredCheckpoint> found;
  for (const FileInfo& entry : folder.list()) {
    const auto number = CheckpointStore::number_of(entry.name);
    if (number) found.push_back({*number, (folder / entry.name).url(), entry});
  }
  std::sort(found.begin(), found.end(), [](const auto& a, const auto& b) { return a.number < b.number; });
  return found;
}

std::vector<StoredCheckpoint> surplus_among(const std::vector<StoredCheckpoint>& present, Index keep,
                                            const HeadOf& head_of_file) {
  std::vector<StoredCheckpoint> surplus;
  if (keep == 0 || std::ssize(present) <= keep) return surplus;
  std::optional<std::string> run;
  Index kept = 0;
  for (auto stored = present.rbegin(); stored != present.rend(); ++stored) {
    const std::optional<Head> head = head_of_file(*stored);
    if (!head || !head->number || CheckpointStore::name_of(*head->number) != stored->info.name) continue;
    if (!run) run = head->run_id;
    if (run == head->run_id && ++kept > keep) surplus.insert(surplus.begin(), *stored);
  }
  return surplus;
}

}  // namespace codistill
