#include "codistill/report/run_history.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "codistill/core/clock.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/report/page/html.hpp"
#include "codistill/report/page/sections.hpp"

namespace codistill {
namespace {

const char* colour_of(Ending state) {
  if (state == Ending::finished) return "c2";
  if (state == Ending::running) return "c0";
  return state == Ending::stopped ? "c1" : "c7";
}

std::string facts_of(const RunHistory& run) {
  std::vector<std::string> facts{counted(run.steps, "step")};
  if (!run.teams.empty()) {
    facts.push_back(counted(run.teams.front().back().epoch, "epoch"));
    facts.push_back(counted(std::ssize(run.teams), "team"));
  }
  if (run.launches.size() > 1) facts.push_back(counted(std::ssize(run.launches) - 1, "restart"));
  if (run.samples_per_second)
    facts.push_back(format_count(std::llround(*run.samples_per_second)) + " samples/s");
  if (run.best_step) facts.push_back("best validation loss at step " + format_count(*run.best_step));
  return fmt::format("{}", fmt::join(facts, " · "));
}

std::string article_of(const RunHistory& run) {
  const std::string options = html::option_table(run);
  return fmt::format("<article><h1>{} <span class='state {}'>{}</span></h1>\n<p>{}</p>\n",
                     html::escaped(run.name), colour_of(run.state), name_of(run.state), facts_of(run)) +
         html::section(run.state == Ending::finished ? "Results" : "Latest results",
                       html::results_of_teams(run)) +
         html::section("Curves", html::curves_of_teams(run)) + html::section("Sites", html::site_table(run)) +
         html::section("Where the time went", html::time_table(run)) +
         html::section("Launches and restarts", html::launch_table(run)) +
         (options.empty() ? "" : "<details><summary>Options</summary>\n" + options + "</details>\n") +
         "</article>\n";
}

std::string comparison_of(const std::vector<RunHistory>& runs) {
  const std::string options = html::differing_option_table(runs);
  return fmt::format(
             "<article><h1>{} compared</h1>\n<p>Figures and solid curves are means over a run's teams.</p>\n",
             counted(std::ssize(runs), "run")) +
         html::section("Results", html::results_of_runs(runs)) +
         html::section("Options that differ", options.empty() ? "<p>None.</p>\n" : options) +
         html::section("Curves", html::curves_of_runs(runs)) + "</article>\n";
}

}  // namespace

std::string report_page(const std::vector<RunHistory>& runs) {
  std::string body = runs.size() > 1 ? comparison_of(runs) : "";
  std::vector<std::string> names;
  for (const RunHistory& run : runs) {
    body += article_of(run);
    names.push_back(run.name);
  }
  body += fmt::format("<footer>Written by codistill {} on {}.</footer>\n", version(),
                      html::format_moment(wall_time()));
  return html::document(format_list(names, 3) + " · codistill", body);
}

}  // namespace codistill
