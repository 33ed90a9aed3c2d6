#include "codistill/run/records/launches.hpp"

#include <array>
#include <cmath>

#include "codistill/core/clock.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {
namespace {

/// Taken as the program is loaded, so that a launch's time includes reading the data.
const double kProgramStart = wall_time();

constexpr std::array kEndingNames{"running", "finished", "stopped", "failed", "interrupted"};

std::string launches_path(const std::string& run_folder) { return run_folder + "/" + kLaunchesName; }

std::string line_of(const Launch& launch) {
  const auto time = [](std::optional<double> at) { return at ? Json(std::round(*at * 1e3) / 1e3) : Json(); };
  const auto count = [](std::optional<Index> value) { return value ? Json(*value) : Json(); };
  const auto text = [](const std::string& value) { return value.empty() ? Json() : Json(value); };
  Json line({{"first_step", launch.first_step},
             {"last_step", count(launch.last_step)},
             {"started", time(launch.started)},
             {"ended", time(launch.ended)},
             {"ending", name_of(launch.ending)},
             {"cause", text(launch.cause)},
             {"ranks", count(launch.ranks)},
             {"nodes", count(launch.nodes)},
             {"device", text(launch.device)},
             {"transport", text(launch.transport)},
             {"version", text(launch.version)},
             {"slurm_job", text(launch.slurm_job)}});
  if (launch.exit_code) line["exit_code"] = *launch.exit_code;
  return json_text(line) + '\n';
}

}  // namespace

const char* name_of(Ending ending) { return kEndingNames.at(static_cast<std::size_t>(ending)); }

std::vector<Launch> read_launches(const std::string& run_folder) {
  std::vector<Launch> launches;
  for (const std::string& text : split(read_file(launches_path(run_folder)).value_or(""), '\n')) {
    const Json line = Json::parse(text, nullptr, false);
    const auto first_step = count_in(line, "first_step");
    const auto* ending = std::ranges::find(kEndingNames, text_in(line, "ending"));
    if (!first_step || ending == kEndingNames.end()) continue;
    launches.push_back({.first_step = *first_step,
                        .last_step = count_in(line, "last_step"),
                        .started = number_in(line, "started"),
                        .ended = number_in(line, "ended"),
                        .ending = static_cast<Ending>(ending - kEndingNames.begin()),
                        .cause = text_in(line, "cause"),
                        .ranks = count_in(line, "ranks"),
                        .nodes = count_in(line, "nodes"),
                        .device = text_in(line, "device"),
                        .transport = text_in(line, "transport"),
                        .version = text_in(line, "version"),
                        .slurm_job = text_in(line, "slurm_job"),
                        .exit_code = count_in(line, "exit_code")});
  }
  return launches;
}

bool has_diverged_since(const std::string& run_folder, Index step) {
  bool has_diverged = false;
  for (const Launch& launch : read_launches(run_folder)) {
    // Earlier releases recorded only the cause.
    if (launch.exit_code == static_cast<Index>(ExitCode::numerical) ||
        launch.cause.starts_with("the loss is not finite"))
      has_diverged = launch.last_step >= step;
    if (launch.ending == Ending::finished) has_diverged = false;
  }
  return has_diverged;
}

void mark_last_sign_of_life(Launch& launch, const std::string& run_folder,
                            const std::vector<MetricLine>& lines) {
  launch.last_step = std::max(launch.first_step, lines.empty() ? 0 : lines.back().step);
  launch.ended = launch.started;
  if (launch.started && launch.last_step > launch.first_step) {
    launch.ended =
        std::max(*launch.started, wall_time() - seconds_since_modified(run_folder + "/" + kMetricsName));
  }
}

LaunchLog::LaunchLog(const std::string& run_folder, const std::vector<MetricLine>& lines, Launch launch)
    : path_(launches_path(run_folder)), launch_(std::move(launch)) {
  std::vector<Launch> earlier = read_launches(run_folder);
  const auto saved = [](const Launch& old) {
    return old.first_step > 0 || old.ending == Ending::finished || old.ending == Ending::stopped;
  };
  if (launch_.first_step == 0 && std::ranges::any_of(earlier, saved)) {
    earlier.clear();  // Their checkpoints were taken away, and this is another run.
  } else if (earlier.empty() && !lines.empty()) {
    const bool finished = path_exists(run_folder + "/" + kSummaryName);
    earlier.push_back(
        {.last_step = lines.back().step, .ending = finished ? Ending::finished : Ending::running});
  }
  if (!earlier.empty() && earlier.back().ending == Ending::running) {
    earlier.back().ending = Ending::interrupted;
    mark_last_sign_of_life(earlier.back(), run_folder, lines);
    // A file that has just come from a mirror does not tell when it was written.
    if (earlier.back().ended > kProgramStart) earlier.back().ended.reset();
    earlier.back().last_step = std::max(*earlier.back().last_step, launch_.first_step);
    killed_at_ = earlier.back().last_step;
  }
  for (const Launch& old : earlier) earlier_lines_ += line_of(old);
  launch_.started = kProgramStart;
  replace_file(path_, earlier_lines_ + line_of(launch_));
}

void LaunchLog::end(Index step, Ending ending, const std::string& cause,
                    std::optional<Index> exit_code) const {
  Launch ended = launch_;
  ended.last_step = step;
  ended.ended = wall_time();
  ended.ending = ending;
  ended.cause = cause;
  ended.exit_code = exit_code;
  replace_file(path_, earlier_lines_ + line_of(ended));
}

}  // namespace codistill
