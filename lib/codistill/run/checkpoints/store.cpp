#include "codistill/run/checkpoints/store.hpp"

#include <algorithm>
#include <utility>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::string_view kEnding = ".h5";

}  // namespace

std::optional<Index> CheckpointStore::number_of(std::string_view path) {
  const std::string name = file_name(path);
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

FileInfo require_checkpoints(const Location& location) {
  if (const auto found = location.status()) return *found;
  throw bad_input("{} does not exist. Give a checkpoint file or a run folder.", location.url());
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
  std::ranges::sort(found, [](const auto& a, const auto& b) { return a.number < b.number; });
  return found;
}

std::optional<StoredCheckpoint> newest_valid(const std::vector<StoredCheckpoint>& stored,
                                             const Console& console, const FindDamage& find_damage) {
  for (auto next = stored.rbegin(); next != stored.rend(); ++next) {
    const auto damage = find_damage(*next);
    if (!damage) return *next;
    if (!damage->empty())
      console.warn("{} is damaged, so it is skipped but not removed: {}", next->path, *damage);
  }
  return std::nullopt;
}

std::vector<StoredCheckpoint> surplus_among(const std::vector<StoredCheckpoint>& present, Index keep,
                                            const HeaderOf& header_of_file) {
  std::vector<StoredCheckpoint> surplus;
  if (keep == 0 || std::ssize(present) <= keep) return surplus;
  std::optional<std::string> run;
  Index kept = 0;
  bool has_good_one = false;
  for (auto stored = present.rbegin(); stored != present.rend(); ++stored) {
    const std::optional<CheckpointHeader> header = header_of_file(*stored);
    if (!header || !header->number || CheckpointStore::name_of(*header->number) != stored->info.name)
      continue;
    if (!run) run = header->run_id;
    if (run != header->run_id) continue;
    const bool is_last_good = !header->has_high_loss && !std::exchange(has_good_one, true);
    if (++kept > keep && !header->is_final && !header->is_before_decay && !is_last_good)
      surplus.insert(surplus.begin(), *stored);
  }
  return surplus;
}

}  // namespace codistill
