#include "codistill/checkpoint/mirror_folder.hpp"
#include "codistill/checkpoint/reader.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/folder_lock.hpp"
#include "codistill/storage/run_files.hpp"

// The half of MirrorFolder that works before training.
namespace codistill {

MirrorFolder::MirrorFolder(const std::string& out, const std::string& url, Index keep, const Tick& tick,
                           const OnHdf5Thread& on_hdf5_thread)
    : keep_(keep),
      tick_(tick),
      on_hdf5_thread_(on_hdf5_thread),
      own_(Location(out, tick) / kCheckpointsName,
           [this](const Location& file) { return glance_at(file, on_hdf5_thread_); }),
      mirror_(Location(url, tick) / kCheckpointsName,
              [this](const Location& file) { return glance_from_afar(file, on_hdf5_thread_); }) {
  const auto path = mirror_.run().local_path();
  if (path && absolute_path(*path) == absolute_path(out)) {
    throw bad_input("--mirror is {}, which is --out itself. Give a folder on another disk, or a URL.", *path);
  }
}

std::optional<std::string> MirrorFolder::damage_of(const LocalCopy& file) const {
  Pulse pulse;
  pulse.set_listener(tick_);
  std::optional<std::string> damage;
  on_hdf5_thread_([&] { damage = damage_in([&] { CheckpointReader(file).verify(pulse); }); });
  return damage;
}

bool MirrorFolder::find_sound_checkpoint() {
  if (own_.run().is_folder()) own_.refresh();
  while (const StoredCheckpoint* newest = own_.newest()) {
    if (!damage_of(LocalCopy(own_.file(*newest)))) return true;
    own_.remember(newest->info.name, newest->info, std::nullopt);
  }
  return false;
}

void MirrorFolder::list_both() {
  if (own_.run().is_folder()) own_.refresh();
  mirror_.refresh();
  if (own_.is_kin_of(mirror_)) return;
  throw bad_input("{} holds the checkpoints of another run than {}. Choose another --mirror or --out.", url(),
                  own_.run().url());
}

bool MirrorFolder::is_newer(const StoredCheckpoint& theirs) {
  const StoredCheckpoint* ours = own_.newest();
  if (ours == nullptr) return true;
  if (theirs.number <= ours->number) return false;
  const auto head = mirror_.head(theirs);
  return head && (head->run_id != own_.head(*ours)->run_id || head->step > own_.head(*ours)->step);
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

void MirrorFolder::fetch(const Console& console) {
  Pulse pulse;
  pulse.set_listener(tick_);
  own_.folder().make_folders();
  const FolderLock lock(own_.run().url(), pulse);
  remove_temporary_files(own_.folder().url());
  const std::vector<StoredCheckpoint>& stored = mirror_.stored();
  for (auto theirs = stored.rbegin(); theirs != stored.rend(); ++theirs) {
    if (!is_newer(*theirs)) continue;
    const std::string path = own_.file(*theirs).url();
    const std::string temporary = temporary_name_for(path);
    console.info("Fetching {} ({}).", theirs->path, format_bytes(static_cast<double>(theirs->info.bytes)));
    Location(temporary, tick_).write(*mirror_.file(*theirs).open());
    if (const auto damage = damage_of(LocalCopy::borrowed(temporary, theirs->path))) {
      remove_file(temporary);
      console.warn("{} is damaged, and is passed over: {}", theirs->path, *damage);
      mirror_.remember(theirs->info.name, theirs->info, std::nullopt);
      continue;
    }
    // A launch that finds the checkpoint does not come here again, so it is the last to appear.
    fetch_records();
    if (path_exists(path)) {
      const std::string aside = fmt::format("{}.replaced-{}", path, unique_token().substr(0, 6));
      rename_durably(path, aside);
      console.warn("{} makes way for the mirror's sound copy, and is now {}.", path, aside);
    }
    rename_durably(temporary, path);
    return;
  }
  if (own_.newest() != nullptr) return;
  throw storage_error(
      "{} holds {}, but none is sound. To start over, remove them or choose another --mirror.",
      mirror_.folder().url(), counted(std::ssize(stored), "checkpoint"));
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
