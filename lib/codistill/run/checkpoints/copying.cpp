#include "codistill/run/checkpoints/maintenance.hpp"

#include "codistill/checkpoint/reader.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/checkpoints/index.hpp"
#include "codistill/storage/folder_lock.hpp"
#include "codistill/storage/leftovers.hpp"

namespace codistill {
namespace {

std::uint64_t hash_of(InputFile& file) {
  Hasher hasher;
  read_in_pieces(file, [&](std::string_view piece) { hasher.add(bytes_of(piece)); });
  return hasher.value();
}

/// Before a copy, which may need the space. It may take rights that the user lacks, so a failure is ignored.
void remove_abandoned_files(const Location& folder) {
  failure_of([&] {
    for (const FileInfo& entry : folder.list()) {
      if (is_abandoned(entry)) failure_of([&] { (folder / entry.name).remove(); });
    }
  });
}

class Copier {
 public:
  /// Best weights are replaced by their own run's; all else only by itself, which repairs it.
  void checkpoint(const Location& source, const Location& target, bool replaces_best = false) {
    const LocalCopy local(source);
    CheckpointHeader header;
    const auto damage = damage_in([&] {
      const CheckpointReader reader(local);
      reader.verify();
      header = header_of(reader);
    });
    if (damage) {
      if (source.exists()) note("damaged", source, target, *damage);  // Or a running job has just pruned it.
      return;
    }
    const auto content = Location(local.path()).open();
    if (target.exists()) {
      const auto there = read_header(target).header;
      if (there && there->checksum == header.checksum && hash_of(*target.open()) == hash_of(*content)) {
        return note("present", source, target);
      }
      if (!there || (replaces_best ? there->run_id != header.run_id : there->checksum != header.checksum)) {
        throw bad_input("{} exists, and is not the same checkpoint. Remove it, or choose another target.",
                        target.url());
      }
    }
    write_and_read_back(*content, target);
    note("copied", source, target);
  }

  void run(const Location& source, const Location& target) {
    const Location from = checkpoints_folder(source);
    const Location to = target.name() == kCheckpointsName ? target : target / kCheckpointsName;
    const std::vector<StoredCheckpoint> ours = numbered_in(from);
    const bool has_best = (from / kBestName).exists();
    if (ours.empty() && !has_best) throw bad_input("{} holds no checkpoint.", source.url());
    std::optional<FolderLock> lock;
    if (const auto path = to.parent().local_path(); path && to.exists()) lock.emplace(*path);
    const std::vector<StoredCheckpoint> theirs = numbered_in(to);

    CheckpointIndex own(from, read_header);
    CheckpointIndex other(to, read_header);
    own.refresh();
    other.refresh();
    if (!own.same_run(other)) {
      throw bad_input("{} holds the checkpoints of another run. Choose another target.", to.url());
    }
    remove_abandoned_files(to.parent());
    remove_abandoned_files(to);

    const bool is_current = theirs.empty() || (!ours.empty() && ours.back().number >= theirs.back().number);
    const bool with_records = is_current && from.name() == kCheckpointsName;
    for (const char* name : kRecordNames) {
      if (with_records) record(from.parent() / name, to.parent() / name);
    }
    if (is_current && has_best) checkpoint(from / kBestName, to / kBestName, true);
    for (auto next = ours.rbegin(); next != ours.rend(); ++next) {
      const Location file = from / next->info.name;
      if (file.exists()) checkpoint(file, to / next->info.name);
    }
    if (with_records) record(from.parent() / kSummaryName, to.parent() / kSummaryName);
  }

  CommandResult answer() const {
    const Json document{{"files", files_}};
    return {format_table(rows_), json_text(document, 2), code_};
  }

 private:
  void record(const Location& source, const Location& target) {
    if (!source.exists()) return;
    const std::string text = source.read_text();
    const bool is_there = target.exists() && target.read_text() == text;
    if (!is_there) target.write_text(text);
    note(is_there ? "present" : "copied", source, target);
  }

  void note(const char* result, const Location& source, const Location& target,
            const std::string& damage = "") {
    files_.push_back({{"source", source.url()}, {"target", target.url()}, {"result", result}});
    rows_.push_back({result, damage.empty() ? target.url() : damage});
    if (damage.empty()) return;
    files_.back()["error"] = damage;
    code_ = ExitCode::failed;
  }

  Json files_ = Json::array();
  std::vector<std::vector<std::string>> rows_;
  ExitCode code_ = ExitCode::done;
};

}  // namespace

void write_and_read_back(InputFile& content, const Location& target) {
  target.write(content);
  if (hash_of(*target.open()) == hash_of(content)) return;
  target.remove();
  throw storage_error("{} read back differently from what was written, and was removed.", target.url());
}

CommandResult copy_checkpoints(const std::string& source, const std::string& target) {
  const Location from(source);
  const Location to(target);
  const bool is_run = require_checkpoints(from).is_folder;
  const auto there = to.status();
  Copier copier;
  if (is_run) {
    if (there && !there->is_folder)
      throw bad_input("{} is a file, but {} is a folder.", to.url(), from.url());
    copier.run(from, to);
  } else {
    const bool into_folder = there ? there->is_folder : target.ends_with('/');
    const Location file = into_folder ? checkpoints_folder(to) / from.name() : to;
    remove_abandoned_files(file.parent());
    copier.checkpoint(from, file);
  }
  return copier.answer();
}

}  // namespace codistill
