#include "codistill/run/run_folder.hpp"

#include <set>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/records/records.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {
namespace {

std::string without_trailing_slashes(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

}  // namespace

std::vector<std::string> files_of_run(const std::string& folder) {
  std::vector<std::string> paths{CheckpointStore::of_run(folder).folder()};
  for (const char* name : {kConfigName, kMetricsName, kSummaryName, kLaunchesName, kSitesName, kLockName}) {
    paths.push_back(folder + "/" + name);
  }
  return paths;
}

RunFolder::RunFolder(const Job& job, const Group& training, const std::string& path)
    : job_(job),
      console_(job.rank() == 0),
      group_(training.during("use the run folder")),
      path_(without_trailing_slashes(path)),
      store_(CheckpointStore::of_run(path_)) {
  if (broadcast_value(group_, path_exists(path_))) claim();
}

void RunFolder::claim() {
  require_visible(broadcast_result(group_, [&] {
    if (path_exists(path_) && !is_folder(path_)) {
      throw bad_input("--out {} is a file, but must be a folder.", path_);
    }
    make_folders(path_);
    return lock_.emplace(path_).token();
  }));
  claimed_ = true;
}

void RunFolder::require_owned() const {
  if (lock_) lock_->require_held();
}

void RunFolder::require_visible(const std::string& token) const {
  const bool visible = wait_until_visible([&] { return FolderLock::shows(path_, token); });
  const std::vector<int> sees_it = all_gather_value(group_, visible ? 1 : 0);
  std::vector<int> without;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (sees_it[rank] == 0) without.push_back(rank);
  }
  if (without.empty()) return;
  throw SharedError(bad_input(
      "{} (node {}) cannot see the folder {} that rank 0 (node {}) uses. All ranks write each checkpoint "
      "together, so --out must be on a file system that every node shares, not on a node's own disk such "
      "as /tmp.",
      format_ranks(without), group_.host(without.front()), path_, group_.host(0)));
}

void RunFolder::set_others_files_aside(const std::string& config, const std::string& run_id) const {
  const auto move = [&](const std::string& from, const std::string& to, const char* reason) {
    rename_durably(from, to);
    console_.warn("{} {}, and is now {}.", from, reason, to);
  };
  const std::string first_line = config.substr(0, config.find('\n') + 1);
  if (!read_file(file(kConfigName)).value_or(first_line).starts_with(first_line)) {
    move(file(kConfigName), fmt::format("{}/config-{}.toml", path_, unique_token().substr(0, 6)),
         "was not written by codistill");
  }
  std::string owner = run_id;
  failure_of([&] { owner = CheckpointReader(store_.best_path()).text("run_id"); });
  if (owner != run_id) {
    move(store_.best_path(), fmt::format("{}/best-{}.h5", store_.folder(), unique_token().substr(0, 6)),
         "is of an earlier run");
  }
}

void RunFolder::keep_records_of_parent() const {
  const std::string token = unique_token().substr(0, 6);
  std::vector<std::string> copies;
  for (const std::string name : {kMetricsName, kSummaryName, kConfigName}) {
    const std::string text = read_file(path_ + "/" + name).value_or("");
    if (text.empty() && name == kMetricsName) return;
    if (text.empty()) continue;
    const std::size_t dot = name.rfind('.');
    replace_file(
        copies.emplace_back(fmt::format("{}/{}-{}{}", path_, name.substr(0, dot), token, name.substr(dot))),
        text);
  }
  console_.info("The records so far are kept as {}.", format_list(copies));
}

void RunFolder::begin(Index step, const std::string& config, const std::string& run_id, bool starts_branch) {
  const bool was_new = !claimed_;
  if (was_new) claim();
  on_first_rank(group_, [&] {
    require_owned();
    if (was_new && !store_.list().empty()) {
      throw bad_input("another job has just written to {}. Start again.", path_);
    }
    make_folders(store_.folder());
    remove_temporary_files(path_);
    remove_temporary_files(store_.folder());
    set_others_files_aside(config, run_id);
    if (starts_branch) keep_records_of_parent();
    replace_file(file(kConfigName), config);
    std::vector<MetricLine> lines = read_metrics();
    // The run is worth more than this record, and a full disk will show at the next checkpoint.
    const auto unrecorded = failure_of([&] { launches_.emplace(path_, lines, this_launch(step)); });
    if (unrecorded) console_.warn("this launch will be missing from reports: {}", unrecorded->what());
    if (launches_ && launches_->killed_at() > step && !starts_branch) {
      console_.info(
          "The last launch was killed after step {}, before it could save, so the steps after {} are "
          "repeated.",
          *launches_->killed_at(), step);
    }
    remove_file(file(kSummaryName));
    metrics_.emplace(file(kMetricsName), step);
    std::erase_if(lines, [&](const MetricLine& line) { return line.step > step; });
    update_events([&] { events_.emplace(file("tensorboard"), lines); });
  });
}

Launch RunFolder::this_launch(Index step) const {
  std::set<std::string> nodes;
  for (int rank = 0; rank < job_.size(); ++rank) nodes.insert(job_.host(rank));
  return {.first_step = step,
          .ranks = job_.size(),
          .nodes = std::ssize(nodes),
          .device = Device::kind(),
          .transport = job_.transport(),
          .version = std::string(version()),
          .slurm_job = environment("SLURM_JOB_ID").value_or("")};
}

std::vector<MetricLine> RunFolder::read_metrics() const {
  return parse_metrics(read_file(file(kMetricsName)).value_or(""));
}

void RunFolder::update_events(const std::function<void()>& update) const {
  const auto failure = failure_of(update);
  if (!failure) return;
  events_.reset();
  console_.warn("{} TensorBoard's files stop here, and the next launch completes them.", failure->what());
}

void RunFolder::end_launch(Index step, Ending ending, const std::string& cause,
                           std::optional<Index> exit_code) const {
  if (!launches_) return;
  failure_of([&] {
    require_owned();
    launches_->end(step, ending, cause, exit_code);
  });
}

std::optional<std::string> RunFolder::results_at(Index step, const std::string& test_fingerprint,
                                                 bool with_best) const {
  std::string json;
  on_first_rank(group_, [&] {
    require_owned();
    json = read_file(file(kSummaryName)).value_or("");
    const auto verify_best = [&] { CheckpointReader(store_.best_path()).verify(); };
    if (!is_summary_of(json, step, test_fingerprint) || (with_best && failure_of(verify_best))) json.clear();
    json.erase(json.find_last_not_of('\n') + 1);
    if (json.empty()) return;
    update_events([&] { events_.emplace(file("tensorboard"), read_metrics()); });
  });
  json = broadcast_value(group_, json);
  return json.empty() ? std::nullopt : std::optional(json);
}

void RunFolder::write_summary(const std::string& json) const {
  end_launch(steps_of_summary(json), Ending::finished, "");
  on_first_rank(group_, [&] {
    require_owned();
    replace_file(file(kSummaryName), json + '\n');
  });
}

void RunFolder::append_metrics(const StepReport& report) const {
  if (!metrics_) return;
  require_owned();
  const std::string lines = metrics_->append(report);
  if (events_) update_events([&] { events_->append(parse_metrics(lines)); });
}

void RunFolder::sync_metrics() const {
  if (metrics_) metrics_->sync();
}

}  // namespace codistill
