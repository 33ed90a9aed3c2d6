#include "codistill/checkpoint/maintenance.hpp"

#include <nlohmann/json.hpp>
#include <optional>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/checkpoint/store.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/folder_lock.hpp"

namespace codistill {
namespace {

using Json = nlohmann::ordered_json;
using TextRows = std::vector<std::vector<std::string>>;

std::string dump(const Json& document) {
  return document.dump(2, ' ', false, Json::error_handler_t::replace);
}

CheckpointStore store_at(const std::string& folder) {
  const CheckpointStore of_run = CheckpointStore::of_run(folder);
  return is_folder(of_run.folder()) ? of_run : CheckpointStore(folder);
}

struct Target {
  std::string path;
  std::optional<Index> number;
};

/// best.h5 first, so that the newest comes last.
std::vector<Target> targets_at(const std::string& path) {
  if (!path_exists(path)) throw bad_input("{} does not exist. Give a checkpoint file or a run folder.", path);
  if (!is_folder(path)) return {{path, CheckpointStore::number_of(path)}};
  const CheckpointStore store = store_at(path);
  std::vector<Target> targets;
  if (path_exists(store.best_path())) targets.push_back({store.best_path(), std::nullopt});
  for (const StoredCheckpoint& stored : store.list()) targets.push_back({stored.path, stored.number});
  return targets;
}

std::vector<Target> some_targets_at(const std::string& path) {
  auto targets = targets_at(path);
  if (targets.empty()) throw bad_input("{} holds no checkpoint.", path);
  return targets;
}

/// Everything that is wrong with a file; for a damaged dataset, with its name.
Json faults_of(const std::string& path) {
  Json faults = Json::array();
  Pulse pulse;
  const auto unreadable = failure_of([&] {
    const CheckpointReader reader(path);
    for (const DatasetInfo& dataset : reader.datasets()) {
      const auto damage = failure_of([&] { reader.verify(dataset, pulse); });
      if (damage) faults.push_back({{"dataset", "/" + dataset.name}, {"error", damage->what()}});
    }
  });
  const bool is_newer = unreadable && unreadable->code() == ExitCode::bad_input;
  if (is_newer) throw Error(*unreadable);
  if (unreadable) faults.push_back({{"dataset", nullptr}, {"error", unreadable->what()}});
  return faults;
}

}  // namespace

Answer list_checkpoints(const std::string& path) {
  Json entries = Json::array();
  TextRows rows{{"number", "step", "epoch", "size", "age", "file"}};
  for (const Target& target : targets_at(path)) {
    Json entry{{"number", target.number ? Json(*target.number) : Json()},
               {"path", target.path},
               {"step", nullptr},
               {"epoch", nullptr},
               {"bytes", 0},
               {"age_seconds", 0}};
    const auto failure = failure_of([&] {
      entry["bytes"] = file_size(target.path);
      entry["age_seconds"] = seconds_since_modified(target.path);
      const CheckpointReader reader(target.path);
      entry["step"] = reader.number("step");
      entry["epoch"] = reader.number("epoch");
    });
    if (failure && !path_exists(target.path)) continue;  // A running job has just pruned it.
    if (failure) entry["error"] = failure->what();
    const auto cell = [&](const char* key) { return entry[key].is_null() ? "-" : entry[key].dump(); };
    rows.push_back({cell("number"), cell("step"), cell("epoch"), format_bytes(entry["bytes"]),
                    format_duration(entry["age_seconds"]), target.path + (failure ? " (unreadable)" : "")});
    entries.push_back(entry);
  }
  return {entries.empty() ? path + " holds no checkpoint." : format_table(rows),
          dump({{"checkpoints", entries}})};
}

Answer inspect_checkpoint(const std::string& path) {
  const CheckpointReader reader(some_targets_at(path).back().path);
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

Answer verify_checkpoints(const std::string& path) {
  Json entries = Json::array();
  TextRows rows;
  bool all_sound = true;
  for (const Target& target : some_targets_at(path)) {
    const Json faults = faults_of(target.path);
    if (!faults.empty() && !path_exists(target.path)) continue;  // A running job has just pruned it.
    all_sound = all_sound && faults.empty();
    entries.push_back({{"path", target.path}, {"sound", faults.empty()}, {"faults", faults}});
    if (faults.empty()) rows.push_back({"sound", target.path});
    for (const Json& fault : faults) rows.push_back({"DAMAGED", fault["error"]});
  }
  return {format_table(rows), dump({{"sound", all_sound}, {"checkpoints", entries}}),
          all_sound ? ExitCode::done : ExitCode::failed};
}

Answer prune_checkpoints(const std::string& path, Index keep, bool dry_run) {
  if (!is_folder(path)) throw bad_input("{} is not a folder. Give the run folder to prune.", path);
  const CheckpointStore store = store_at(path);
  Pulse pulse;
  std::optional<FolderLock> lock;
  const std::string run_folder = parent_of(absolute_path(store.folder()));
  if (!dry_run && path_exists(run_folder + "/config.toml")) {
    // A full disk has no room for the lock, and that is when pruning is needed most.
    const auto refusal = failure_of([&] { lock.emplace(run_folder, pulse); });
    if (refusal && refusal->code() != ExitCode::storage) throw Error(*refusal);
  }

  const auto is_sound = [&](const CheckpointReader& reader) {
    return !failure_of([&] { reader.verify(pulse); });
  };
  Json removed = Json::array();
  TextRows rows;
  for (const StoredCheckpoint& old : store.surplus(keep, is_sound)) {
    if (!dry_run) remove_file(old.path);
    removed.push_back(old.path);
    rows.push_back({dry_run ? "would remove" : "removed", old.path});
  }
  return {rows.empty() ? "Nothing to remove." : format_table(rows),
          dump({{"removed", removed}, {"dry_run", dry_run}})};
}

}  // namespace codistill
