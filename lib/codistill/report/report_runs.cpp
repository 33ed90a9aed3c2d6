#include "codistill/report/report_runs.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "codistill/config/config_file.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/report/run_history.hpp"
#include "codistill/run/options/defaults.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/run/options/run_inputs.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/run/run_folder.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/storage/run_files.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

std::string run_folder_at(const std::string& url) {
  const auto folder = local_path_of(url);
  if (!folder) {
    throw bad_input(
        "{} is not local, but report reads only local folders. Fetch it with `codistill ckpt copy`.",
        without_secrets(url));
  }
  if (path_exists(*folder + "/" + kMetricsName) || path_exists(*folder + "/" + kLaunchesName)) return *folder;
  throw bad_input("{} {}. Give a folder that was the --out of `codistill train`.", *folder,
                  path_exists(*folder) ? "has no metrics.jsonl" : "does not exist");
}

/// Through TrainOptions, so that an option which an earlier version lacked shows the value that it had.
TrainOptions add_options(const std::string& folder, RunHistory& run) {
  const std::string path = folder + "/" + kConfigName;
  TrainOptions options;
  const auto failure = failure_of([&] {
    Settings stored = read_config(path, options_of(options));
    add_earlier_behaviour(stored);
    apply_settings(stored, path, options);
    resolve_team_settings(options, {}, {});
    for (const OptionTexts& own : differences_of_teams(options))
      run.differences.push_back(format_option_texts(own));
  });
  run.has_one_model = options.sync != Sync::none;
  if (failure) Console(true).warn("the report lacks this run's options: {}", failure->what());

  for (const Option& option : options_of(options)) {
    if (option.name == "out") continue;  // It always differs, and the run's name says it.
    run.options.emplace_back(option.name,
                             failure ? "" : fmt::format("{}", fmt::join(option.value.show(), ", ")));
  }
  return failure ? TrainOptions() : options;
}

/// The folder's own name, with as many of the folders above it as set it apart from the others.
std::string short_name(const std::string& path, const std::vector<std::string>& all) {
  std::size_t slash = path.rfind('/');
  const auto ends_alike = [&](const std::string& other) {
    return other != path && other.ends_with(path.substr(slash));
  };
  while (slash > 0 && std::ranges::any_of(all, ends_alike)) slash = path.rfind('/', slash - 1);
  return path.substr(slash + 1);
}

}  // namespace

CommandResult report_runs(const std::vector<std::string>& urls, const std::string& output) {
  std::vector<std::string> folders, paths, inputs;
  for (const std::string& url : urls) {
    const std::string& folder = folders.emplace_back(run_folder_at(url));
    paths.push_back(absolute_path(folder));
    for (const std::string& file : files_of_run(folder)) inputs.push_back(file);
  }
  std::vector<RunHistory> runs;
  Json document{{"output", output}, {"runs", Json::array()}, {"differing_options", Json::array()}};
  for (const std::string& folder : folders) {
    RunHistory& run = runs.emplace_back(read_run_history(folder));
    run.name = short_name(paths[runs.size() - 1], paths);
    std::ranges::move(inputs_of_run(add_options(folder, run), folder), std::back_inserter(inputs));
    document["runs"].push_back({{"path", folder},
                                {"state", name_of(run.state)},
                                {"steps", run.steps},
                                {"launches", run.launches.size()}});
  }
  for (const std::size_t option : differing_options(runs)) {
    document["differing_options"].push_back(runs.front().options[option].first);
  }
  const std::string page = report_page(runs);
  OutputFile(output, inputs).write([&](const OpenFile& to) { to.write(page); });
  return {fmt::format("Wrote {} ({}, {}).", printable(output), counted(std::ssize(runs), "run"),
                      format_bytes(static_cast<double>(page.size()))),
          json_text(document, 2)};
}

}  // namespace codistill
