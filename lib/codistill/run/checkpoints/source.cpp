#include "codistill/run/checkpoints/source.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/checkpoints/store.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

/// How often a running job may get in the way.
constexpr int kOpeningAttempts = 5;

CheckpointReader verified(const LocalCopy& copy) {
  CheckpointReader reader(copy);
  reader.verify();
  return reader;
}

/// Nothing if a file vanished meanwhile: then the folder has newer ones.
std::optional<CheckpointReader> newest_valid_in(const Location& run, const Console& console) {
  const Location folder = checkpoints_folder(run);
  const std::vector<StoredCheckpoint> stored = numbered_in(folder);
  if (stored.empty()) throw bad_input("{} holds no checkpoint.", run.url());
  std::optional<CheckpointReader> reader;
  bool has_vanished = false;
  std::optional<CheckpointReader> diverging;  // The newest of those that are passed over.
  newest_valid(stored, console, [&](const StoredCheckpoint& candidate) {
    const Location file = folder / candidate.info.name;
    std::optional<LocalCopy> copy;
    const auto unreachable = failure_of([&] { copy.emplace(file); });
    const auto damage = copy ? damage_in([&] { reader.emplace(verified(*copy)); }) : std::nullopt;
    if (reader && header_of(*reader).has_high_loss && !header_of(*reader).is_final) {
      if (!diverging) diverging.emplace(std::move(*reader));
      reader.reset();
      return std::optional<std::string>("");
    }
    has_vanished = !reader && !file.exists();
    if (unreachable && !has_vanished) throw Error(*unreachable);
    return has_vanished ? std::nullopt : damage;
  });
  if (reader && diverging) {
    console.warn(
        "the loss was exploding when {} was saved, so {} is taken. Name the file to use it all the same.",
        diverging->path(), reader->path());
  }
  if (reader || has_vanished) return reader;
  if (diverging) return diverging;
  throw storage_error("{} holds {}, but none is valid.", folder.url(),
                      counted(std::ssize(stored), "checkpoint"));
}

CheckpointReader named_file(const Location& file, Pick pick) {
  const LocalCopy copy(file);
  std::optional<CheckpointReader> reader;
  const auto failure = failure_of([&] { reader.emplace(verified(copy)); });
  // Under a name that a run gives, it is damage. Under any other, more likely the wrong file.
  if (failure && (CheckpointStore::number_of(file.url()) || file.name() == kBestName)) throw Error(*failure);
  if (failure) throw bad_input("{} Give a valid checkpoint, or a run folder.", failure->what());
  if (pick == Pick::best && reader->attributes().contains("number")) {
    throw bad_input(
        "--best chooses among the checkpoints of a run folder, but {} is one of them. Give the folder.",
        file.url());
  }
  return std::move(*reader);
}

Error keeps_changing(const std::string& url) {
  return storage_error("the checkpoints of {} change faster than they can be read. Name a copy of one.", url);
}

}  // namespace

CheckpointReader open_checkpoint(const std::string& url, Pick pick, const Console& console) {
  const Location location(url);
  if (!require_checkpoints(location).is_folder) return named_file(location, pick);
  const Location best = checkpoints_folder(location) / kBestName;
  if (pick != Pick::newest && best.exists()) {
    std::optional<CheckpointReader> reader;
    const auto failure = failure_of([&] { reader.emplace(verified(LocalCopy(best))); });
    if (failure) throw Error(failure->code(), "{} For the newest weights, pass --last.", failure->what());
    return std::move(*reader);
  }
  if (pick == Pick::best) {
    throw bad_input(
        "{} does not exist. Only a run with --validation-fraction or --validation-data keeps its best "
        "weights.",
        best.url());
  }
  for (int attempt = 0; attempt < kOpeningAttempts; ++attempt) {
    if (auto reader = newest_valid_in(location, console)) return std::move(*reader);
  }
  throw keeps_changing(location.url());
}

CheckpointReader open_checkpoint(const Group& group, const std::string& url, Pick pick,
                                 const Console& console) {
  for (int attempt = 1;; ++attempt) {
    std::optional<CheckpointReader> reader;
    on_first_rank(group, [&] { reader.emplace(open_checkpoint(url, pick, console)); });
    const std::string chosen = broadcast_value(group, reader ? reader->path() : "");
    const Index checksum = broadcast_value(group, reader ? reader->number(kMetadataChecksum) : 0);
    try {
      const LocalCopy copy =
          copy_for_each_node(group, chosen, reader ? std::optional(reader->file()) : std::nullopt);
      run_collectively(group, [&] {
        if (reader) return;
        reader.emplace(copy.is_copy() ? verified(copy) : CheckpointReader(copy));
        if (reader->number(kMetadataChecksum) != checksum) throw keeps_changing(chosen);
      });
      return std::move(*reader);
    } catch (const SharedError&) {
      if (attempt == kOpeningAttempts) throw;
    }
  }
}

LocalCopy copy_for_each_node(const Group& group, const std::string& url, std::optional<LocalCopy> own) {
  int first_here = 0;
  while (group.host(first_here) != group.host(group.rank())) ++first_here;
  const auto fetch_if = [&](bool wanted) {
    const auto fetch = [&] { own.emplace(Location(url)); };
    propagate_error(group, wanted && !own ? failure_of(fetch) : std::nullopt, false);
  };
  fetch_if(first_here == group.rank());
  const std::string path = all_gather_value(group, own && own->is_copy() ? own->path() : "")[first_here];
  const std::string shown = broadcast_value(group, own ? own->url() : "");
  // Ranks in containers of their own may not see each other's temporary files.
  if (!own && path_exists(path)) own = LocalCopy::borrowed(path, shown);
  fetch_if(true);
  return *own;
}

}  // namespace codistill
