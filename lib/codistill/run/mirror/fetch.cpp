#include "codistill/checkpoint/reader.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/mirror/mirror_folder.hpp"
#include "codistill/storage/folder_lock.hpp"
#include "codistill/storage/run_files.hpp"

// The half of MirrorFolder that works before training.
namespace codistill {
namespace {

/// Verifies a copy of one of the index's files. The index remembers damage.
std::optional<std::string> verify_in(CheckpointIndex& index, const StoredCheckpoint& stored,
                                     const LocalCopy& copy) {
  auto damage = damage_in([&] { CheckpointReader(copy).verify(); });
  if (damage) index.remember(stored.info.name, stored.info, std::nullopt);
  return damage;
}

}  // namespace

MirrorFolder::MirrorFolder(const std::string& out, const std::string& url, Index keep)
    : keep_(keep),
      own_(Location(out) / kCheckpointsName, read_header),
      mirror_(Location(url) / kCheckpointsName, fetch_header) {
  const auto path = mirror_.run().local_path();
  if (path && absolute_path(*path) == absolute_path(out)) {
    throw bad_input("--mirror is {}, which is --out itself. Give a folder on another disk, or a URL.", *path);
  }
}

bool MirrorFolder::has_valid_checkpoint() {
  if (own_.run().is_folder()) own_.refresh();
  const auto find_damage = [&](const StoredCheckpoint& stored) {
    return own_.header(stored) ? verify_in(own_, stored, LocalCopy(own_.file(stored))) : "";
  };
  return newest_valid(own_.stored(), Console(false), find_damage).has_value();
}

void MirrorFolder::list_both() {
  if (own_.run().is_folder()) own_.refresh();
  mirror_.refresh();
  if (own_.same_run(mirror_)) return;
  throw bad_input("{} holds the checkpoints of another run than {}. Choose another --mirror or --out.", url(),
                  own_.run().url());
}

bool MirrorFolder::is_newer(const StoredCheckpoint& theirs) {
  const StoredCheckpoint* ours = own_.newest();
  if (ours == nullptr) return true;
  if (theirs.number <= ours->number) return false;
  const auto header = mirror_.header(theirs);
  return header && (header->run_id != own_.header(*ours)->run_id || header->step > own_.header(*ours)->step);
}

MirrorFolder::Holds MirrorFolder::survey() {
  if (const auto found = mirror_.run().status(); found && !found->is_folder) {
    throw bad_input("--mirror {} is a file, but must be a folder.", url());
  }
  list_both();
  const std::vector<StoredCheckpoint>& stored = mirror_.stored();
  if (stored.empty()) return Holds::nothing;
  const bool has_newer =
      std::any_of(stored.rbegin(), stored.rend(), [&](auto& one) { return is_newer(one); });
  return has_newer ? Holds::something_newer : Holds::nothing_newer;
}

std::optional<StoredCheckpoint> MirrorFolder::fetch_newest(
    const std::function<bool(const StoredCheckpoint&)>& is_wanted, std::string& temporary,
    const Console& console) {
  return newest_valid(
      mirror_.stored(), console, [&](const StoredCheckpoint& theirs) -> std::optional<std::string> {
        if (!is_wanted(theirs)) return "";
        temporary = temporary_name_for(own_.file(theirs).url());
        console.info("Fetching {} ({}).", theirs.path, format_bytes(static_cast<double>(theirs.info.bytes)));
        Location(temporary).write(*mirror_.file(theirs).open());
        auto damage = verify_in(mirror_, theirs, LocalCopy::borrowed(temporary, theirs.path));
        if (damage) remove_file(temporary);
        return damage;
      });
}

void MirrorFolder::fetch_earlier(const StoredCheckpoint& newest,
                                 const std::function<bool(const CheckpointHeader&)>& is_it,
                                 const Console& console) {
  const auto is_wanted = [&](const StoredCheckpoint& theirs) {
    const auto header = theirs.number < newest.number && is_newer(theirs) && !own_.file(theirs).exists()
                            ? mirror_.header(theirs)
                            : std::nullopt;
    return header && is_it(*header);
  };
  std::string temporary;
  if (const auto good = fetch_newest(is_wanted, temporary, console))
    rename_durably(temporary, own_.file(*good).url());
}

void MirrorFolder::fetch(const Console& console) {
  own_.folder().make_folders();
  const FolderLock lock(own_.run().url());
  remove_temporary_files(own_.folder().url());
  const std::vector<StoredCheckpoint>& stored = mirror_.stored();
  std::string temporary;
  const auto fetched = fetch_newest([&](const auto& theirs) { return is_newer(theirs); }, temporary, console);
  if (!fetched && own_.newest() != nullptr) return;
  if (!fetched) {
    throw storage_error(
        "{} holds {}, but none is valid. To start over, remove them or choose another --mirror.",
        mirror_.folder().url(), counted(std::ssize(stored), "checkpoint"));
  }
  // A launch that finds the checkpoint does not come here again, so it is the last to appear.
  fetch_records();
  const CheckpointHeader newest = read_header(Location(temporary)).header.value();
  if (newest.has_high_loss)
    fetch_earlier(
        *fetched, [&](const CheckpointHeader& header) { return header.is_good_for(newest.run_id); }, console);
  fetch_earlier(
      *fetched,
      [&](const CheckpointHeader& header) {
        return header.is_before_decay && header.is_good_for(newest.run_id);
      },
      console);
  const std::string path = own_.file(*fetched).url();
  if (path_exists(path)) {
    const std::string aside = fmt::format("{}.replaced-{}", path, unique_token().substr(0, 6));
    rename_durably(path, aside);
    console.warn("{} is replaced by the mirror's valid copy, and is now {}.", path, aside);
  }
  rename_durably(temporary, path);
}

void MirrorFolder::fetch_records() const {
  const auto bring = [&](const std::string& name) {
    if ((mirror_.run() / name).exists()) (own_.run() / name).write(*(mirror_.run() / name).open());
  };
  for (const std::string name : kRecordNames) {
    // The user may have written the config file, and the launch writes its own anyway.
    if (name != kConfigName || !(own_.run() / name).exists()) bring(name);
  }
  // Best weights that are here may be another branch's. Without a summary, the launch sorts that out.
  (own_.run() / kSummaryName).remove();
  if ((own_.folder() / kBestName).exists()) return;
  bring(joined(kCheckpointsName, kBestName));
  bring(kSummaryName);
}

}  // namespace codistill
