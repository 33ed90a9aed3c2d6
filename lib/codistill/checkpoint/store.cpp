#include "codistill/checkpoint/store.hpp"

#include <algorithm>
#include <optional>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/files.hpp"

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

std::vector<StoredCheckpoint> CheckpointStore::list() const {
  std::vector<StoredCheckpoint> found;
  for (const std::string& name : list_folder(folder_)) {
    if (const auto number = number_of(name)) found.push_back({*number, fmt::format("{}/{}", folder_, name)});
  }
  std::sort(found.begin(), found.end(), [](const auto& a, const auto& b) { return a.number < b.number; });
  return found;
}

StoredCheckpoint CheckpointStore::next() const {
  const auto present = list();
  const Index number = present.empty() ? 0 : present.back().number + 1;
  return {number, path_of(number)};
}

std::string CheckpointStore::path_of(Index number) const {
  return fmt::format("{}/{}{:06}{}", folder_, kPrefix, number, kEnding);
}

std::vector<StoredCheckpoint> CheckpointStore::surplus(
    Index keep, const std::function<bool(const CheckpointReader&)>& counts) const {
  const auto present = list();
  std::vector<StoredCheckpoint> surplus;
  if (keep == 0 || std::ssize(present) <= keep) return surplus;
  std::optional<std::string> run;
  Index kept = 0;
  for (auto stored = present.rbegin(); stored != present.rend(); ++stored) {
    try {
      const CheckpointReader reader(stored->path);
      if (path_of(reader.number("number")) != stored->path) continue;
      if (!run) run = reader.text("run_id");
      if (run == reader.text("run_id") && counts(reader) && ++kept > keep) {
        surplus.insert(surplus.begin(), *stored);
      }
    } catch (const Error&) {
      continue;  // Damaged, or somebody else's: not for us to remove.
    }
  }
  return surplus;
}

}  // namespace codistill
