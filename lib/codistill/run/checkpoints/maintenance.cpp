#include "codistill/run/checkpoints/maintenance.hpp"

#include <optional>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/core/clock.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/checkpoints/store.hpp"
#include "codistill/storage/folder_lock.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {
namespace {

using TextRows = std::vector<std::vector<std::string>>;

std::string dump(const Json& document) { return json_text(document, 2); }

struct Target {
  Location file;
  std::optional<Index> number;
  FileInfo info;
};

/// best.h5 first, so that the newest comes last.
std::vector<Target> targets_at(const Location& location) {
  const FileInfo found = require_checkpoints(location);
  if (!found.is_folder) return {{location, CheckpointStore::number_of(location.name()), found}};
  const Location folder = checkpoints_folder(location);
  std::vector<Target> targets;
  if (const auto best = (folder / kBestName).status()) targets.push_back({folder / kBestName, {}, *best});
  for (const StoredCheckpoint& stored : numbered_in(folder)) {
    targets.push_back({folder / stored.info.name, stored.number, stored.info});
  }
  return targets;
}

std::vector<Target> some_targets_at(const std::string& url) {
  auto targets = targets_at(Location(url));
  if (targets.empty()) throw bad_input("{} holds no checkpoint.", url);
  return targets;
}

/// Nothing if a running job has just pruned the file.
template <class Work>
auto unless_pruned(const Location& file, Work work) -> std::optional<decltype(work())> {
  try {
    return work();
  } catch (const Error&) {
    if (file.exists()) throw;
    return std::nullopt;
  }
}

/// For a listing, a newer format is only one more reason why a file cannot be read.
HeaderResult read_header_of_any_version(const Location& file) {
  try {
    return read_header(file);
  } catch (const Error& error) {
    if (error.code() != ExitCode::bad_input) throw;
    return {std::nullopt, error.what()};
  }
}

/// Everything that is wrong with a file; for a damaged dataset, with its name.
Json faults_of(const LocalCopy& file) {
  Json faults = Json::array();
  const auto unreadable = failure_of([&] {
    const CheckpointReader reader(file);
    reader.hdf5_file().verify_structures();
    for (const DatasetInfo& dataset : reader.datasets()) {
      const auto damage = failure_of([&] { reader.verify(dataset); });
      if (damage) faults.push_back({{"dataset", "/" + dataset.name}, {"error", damage->what()}});
    }
  });
  const bool is_newer = unreadable && unreadable->code() == ExitCode::bad_input;
  if (is_newer) throw Error(*unreadable);
  if (unreadable) faults.push_back({{"dataset", nullptr}, {"error", unreadable->what()}});
  return faults;
}

}  // namespace

CommandResult list_checkpoints(const std::string& path) {
  Json entries = Json::array();
  TextRows rows{{"number", "step", "epoch", "size", "age", "file"}};
  for (const Target& target : targets_at(Location(path))) {
    const auto result = unless_pruned(target.file, [&] { return read_header_of_any_version(target.file); });
    if (!result || (!result->header && !target.file.exists())) continue;
    const std::optional<CheckpointHeader>& header = result->header;
    Json entry{{"number", target.number ? Json(*target.number) : Json()},
               {"path", target.file.url()},
               {"step", header ? Json(header->step) : Json()},
               {"epoch", header ? Json(header->epoch) : Json()},
               {"bytes", target.info.bytes},
               {"age_seconds", std::max(0.0, wall_time() - target.info.modified)}};
    if (!header) entry["error"] = result->damage;
    const auto cell = [&](const char* key) { return entry[key].is_null() ? "-" : entry[key].dump(); };
    rows.push_back({cell("number"), cell("step"), cell("epoch"), format_bytes(entry["bytes"]),
                    format_duration(entry["age_seconds"]),
                    target.file.url() + (header ? "" : " (unreadable)")});
    entries.push_back(entry);
  }
  return {entries.empty() ? printable(path) + " holds no checkpoint." : format_table(rows),
          dump({{"checkpoints", entries}})};
}

CommandResult inspect_checkpoint(const std::string& path) {
  const CheckpointReader reader{LocalCopy(some_targets_at(path).back().file)};
  Json document{{"path", reader.path()}};
  TextRows facts{{"file", reader.path()}};
  for (const auto& [name, value] : reader.attributes()) {
    const auto* number = std::get_if<Index>(&value);
    document[name] = number != nullptr ? Json(*number) : Json(reader.text(name));
    if (name != "config") {
      facts.push_back({name, number != nullptr ? std::to_string(*number) : reader.text(name)});
    }
  }
  document["classes"] = Json::parse(reader.text("classes"));
  if (document.contains("models")) document["models"] = Json::parse(reader.text("models"));
  TextRows rows{{"dataset", "shape", "size", "crc32"}};
  for (const DatasetInfo& dataset : reader.datasets()) {
    document["datasets"].push_back({{"name", "/" + dataset.name},
                                    {"shape", dataset.shape},
                                    {"bytes", dataset.bytes()},
                                    {"crc32", dataset.checksum}});
    rows.push_back({"/" + dataset.name, format_shape(dataset.shape),
                    format_bytes(static_cast<double>(dataset.bytes())), std::to_string(dataset.checksum)});
  }
  return {fmt::format("{}\n\n{}\n\n{}", format_table(facts), format_table(rows), reader.text("config")),
          dump(document)};
}

CommandResult verify_checkpoints(const std::string& path) {
  Json entries = Json::array();
  TextRows rows;
  bool all_valid = true;
  for (const Target& target : some_targets_at(path)) {
    const auto found = unless_pruned(target.file, [&] { return faults_of(LocalCopy(target.file)); });
    if (!found || (!found->empty() && !target.file.exists())) continue;
    const Json& faults = *found;
    all_valid = all_valid && faults.empty();
    entries.push_back({{"path", target.file.url()}, {"valid", faults.empty()}, {"faults", faults}});
    if (faults.empty()) rows.push_back({"valid", target.file.url()});
    for (const Json& fault : faults) rows.push_back({"DAMAGED", fault["error"]});
  }
  return {format_table(rows), dump({{"valid", all_valid}, {"checkpoints", entries}}),
          all_valid ? ExitCode::done : ExitCode::failed};
}

CommandResult prune_checkpoints(const std::string& path, Index keep, bool dry_run) {
  const Location location(path);
  if (!location.is_folder()) throw bad_input("{} is not a folder. Give the run folder to prune.", path);
  const Location folder = checkpoints_folder(location);
  std::optional<FolderLock> lock;
  if (const auto local = folder.local_path(); local && !dry_run) {
    const std::string run_folder = parent_of(absolute_path(*local));
    // A full disk has no space for the lock, and that is when pruning is needed most.
    const auto refusal = failure_of([&] {
      if (path_exists(run_folder + "/" + kConfigName)) lock.emplace(run_folder);
    });
    if (refusal && refusal->code() != ExitCode::storage) throw Error(*refusal);
  }

  const auto header_if_valid = [&](const StoredCheckpoint& stored) {
    const Location file = folder / stored.info.name;
    const auto copy = unless_pruned(file, [&] { return LocalCopy(file); });
    std::optional<CheckpointHeader> header;
    failure_of([&] {
      const CheckpointReader reader(copy.value());
      reader.verify();
      header = header_of(reader);
    });
    return header;
  };
  Json removed = Json::array();
  TextRows rows;
  for (const StoredCheckpoint& old : surplus_among(numbered_in(folder), keep, header_if_valid)) {
    if (!dry_run) (folder / old.info.name).remove();
    removed.push_back(old.path);
    rows.push_back({dry_run ? "would remove" : "removed", old.path});
  }
  return {rows.empty() ? "Nothing to remove." : format_table(rows),
          dump({{"removed", removed}, {"dry_run", dry_run}})};
}

}  // namespace codistill
