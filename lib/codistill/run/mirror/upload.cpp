#include "codistill/comm/agreement.hpp"
#include "codistill/core/clock.hpp"
#include "codistill/run/checkpoints/maintenance.hpp"
#include "codistill/run/mirror/mirror_folder.hpp"
#include "codistill/storage/folder_lock.hpp"

// The half of MirrorFolder that works beside training.
namespace codistill {
namespace {

bool is_set_aside(const std::string& name) { return name.starts_with("best-") && name.ends_with(".h5"); }

}  // namespace

bool MirrorFolder::update(const std::function<bool()>& outdated) {
  require_owned();
  list_both();
  if (own_.newest() == nullptr) return true;
  const StoredCheckpoint newest = *own_.newest();
  require_not_ahead(newest);
  remove_leftovers();
  // In this order, each checkpoint in the mirror has its metrics, and a summary has all the rest.
  if (!(own_.run() / kSummaryName).exists()) (mirror_.run() / kSummaryName).remove();
  for (const char* name : kRecordNames) upload_record(name);
  const bool is_complete = upload_checkpoints(outdated);
  prune(newest.number);
  upload_best_weights();
  if (is_complete && !outdated()) upload_record(kSummaryName);
  return is_complete;
}

void MirrorFolder::require_owned() const { FolderLock::require_shown(own_.run().url(), owner_); }

void MirrorFolder::remove_leftovers() const {
  const auto is_ours = [](const std::string& name) {
    return CheckpointStore::number_of(name) || name == kBestName || is_set_aside(name) ||
           name == kSummaryName || std::ranges::find(kRecordNames, name) != kRecordNames.end();
  };
  // It may take rights that the user lacks, and only saves space.
  for (const Location& folder : {mirror_.run(), mirror_.folder()}) {
    failure_of([&] { folder.remove_leftovers(is_ours); });
  }
}

void MirrorFolder::require_not_ahead(const StoredCheckpoint& newest) {
  const StoredCheckpoint* theirs = mirror_.newest();
  if (theirs == nullptr) return;
  const CheckpointHeader own = *own_.header(newest);
  const CheckpointHeader other = *mirror_.header(*theirs);
  if (own.run_id == other.run_id ? other.step > own.step : theirs->number >= newest.number) {
    throw storage_error(
        "{} (step {}) is from a later launch than {} (step {}), so nothing there was changed.", theirs->path,
        other.step, newest.path, own.step);
  }
}

void MirrorFolder::upload_record(const std::string& name) {
  const auto now = (own_.run() / name).status();
  const auto before = uploaded_.find(name);
  if (!now || (before != uploaded_.end() && before->second.bytes == now->bytes &&
               before->second.modified == now->modified && (mirror_.run() / name).exists())) {
    return;
  }
  if (upload(name)) uploaded_[name] = *now;
}

void MirrorFolder::upload_best_weights() {
  for (const FileInfo& entry : own_.folder().list()) {
    const std::string name = joined(kCheckpointsName, entry.name);
    if (is_set_aside(entry.name) && !(mirror_.run() / name).exists()) upload(name);
  }
  upload_record(joined(kCheckpointsName, kBestName));
}

bool MirrorFolder::upload_checkpoints(const std::function<bool()>& outdated) {
  const std::vector<StoredCheckpoint>& stored = own_.stored();
  const auto surplus = surplus_among(stored, keep_, [&](const auto& one) { return own_.header(one); });
  bool has_met_a_copy = false;
  bool has_uploaded = false;
  for (auto ours = stored.rbegin(); ours != stored.rend(); ++ours) {
    const std::string& name = ours->info.name;
    const StoredCheckpoint* theirs = mirror_.find(name);
    // Below a true copy, names and sizes will do: with --keep 0 there may be thousands.
    if (theirs != nullptr && has_met_a_copy && theirs->info.bytes == ours->info.bytes) continue;
    const auto header = own_.header(*ours);
    if (!header || std::ranges::any_of(surplus, [&](auto& old) { return old.path == ours->path; })) {
      continue;
    }
    if (const auto there = theirs != nullptr ? mirror_.header(*theirs) : std::nullopt) {
      const bool is_copy = there->checksum == header->checksum && theirs->info.bytes == ours->info.bytes;
      has_met_a_copy = has_met_a_copy || is_copy;
      if (is_copy || there->run_id != header->run_id) continue;
    }
    if (has_uploaded && outdated()) return false;
    const Stopwatch uploading;
    if (!upload(joined(kCheckpointsName, name))) continue;
    last_upload_seconds_ = uploading.seconds();
    has_uploaded = true;
    mirror_.remember(name, mirror_.file(*ours).status().value_or(FileInfo{}), header);
  }
  return true;
}

/// False if it is gone already. Once open, its content outlasts any pruning or replacing.
bool MirrorFolder::upload(const std::string& name) {
  const Location file = own_.run() / name;
  std::unique_ptr<InputFile> content;
  const auto failure = failure_of([&] { content = file.open(); });
  require_owned();  // So what was opened is this run's.
  if (failure && file.exists()) throw Error(*failure);
  if (content) write_and_read_back(*content, mirror_.run() / name);
  return !failure;
}

void MirrorFolder::prune(Index newest_number) {
  require_owned();
  mirror_.refresh();
  const StoredCheckpoint* newest = mirror_.find(CheckpointStore::name_of(newest_number));
  const auto own = newest != nullptr ? mirror_.header(*newest) : std::nullopt;
  if (!own) return;
  // A launch that could not reach the mirror has gone over these steps again, in fewer checkpoints.
  std::vector<StoredCheckpoint> rest;
  for (const StoredCheckpoint& stored : mirror_.stored()) {
    const auto header = stored.number > newest_number ? mirror_.header(stored) : std::nullopt;
    if (header && header->run_id == own->run_id && header->step <= own->step) {
      mirror_.file(stored).remove();
    } else {
      rest.push_back(stored);
    }
  }
  for (const StoredCheckpoint& old :
       surplus_among(rest, keep_, [&](auto& one) { return mirror_.header(one); })) {
    mirror_.file(old).remove();
  }
}

}  // namespace codistill
