#include "codistill/report/status.hpp"

#include <cmath>

#include "codistill/core/clock.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/report/run_history.hpp"
#include "codistill/sites/published_model.hpp"
#include "codistill/storage/run_files.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

CommandResult status_of_run(const std::string& folder) {
  const RunHistory run = read_run_history(folder);
  Json document{{"kind", "run"},
                {"state", name_of(run.state)},
                {"steps", run.steps},
                {"launches", run.launches.size()},
                {"teams", Json::array()}};
  const std::string cause = run.launches.empty() ? "" : run.launches.back().cause;
  std::string text =
      fmt::format("{}: {} at step {}{}", printable(folder), name_of(run.state), run.steps,
                  cause.empty() || run.state == Ending::finished ? "." : " (" + printable(cause) + ").");
  if (!cause.empty()) document["cause"] = cause;
  std::vector<std::vector<std::string>> rows{
      {"team", "train loss", "validation loss", "test loss", "test accuracy"}};
  for (const MetricLine& team : run.results) {
    document["teams"].push_back({{"team", team.team},
                                 {"train_loss", or_null(team.train_loss)},
                                 {"validation_loss", or_null(team.validation_loss)},
                                 {"test_loss", or_null(team.test_loss)},
                                 {"test_accuracy", or_null(team.test_accuracy)}});
    rows.push_back({std::to_string(team.team), format_loss(team.train_loss),
                    format_loss(team.validation_loss), format_loss(team.test_loss),
                    format_percent(team.test_accuracy)});
  }
  if (rows.size() > 1) text += "\n" + format_table(rows);
  if (!run.sites) return {text, json_text(document, 2)};
  document.update(Json::parse(run.sites->json()));
  rows = {{"site", "rounds of " + std::to_string(run.sites->rounds)}};
  for (const SiteRecord::Site& site : run.sites->sites)
    rows.push_back({site.name, std::to_string(site.rounds)});
  if (rows.size() > 1) text += "\n" + format_table(rows);
  if (run.sites->vain_waits > 0)
    text += fmt::format("\nIt has waited in vain at {}, in {} of its launches.",
                        printable(run.sites->waited_for), run.sites->vain_waits);
  return {text, json_text(document, 2)};
}

/// A job that was killed could not say so. The margin allows for clocks that differ, and for copying.
std::string state_of(const Message& status, double silence) {
  constexpr double kLongSilence = 120;
  if (status.facts.empty()) return "absent";
  return status.text("state") == "running" && silence > kLongSilence ? "silent"
                                                                     : status.text("state").substr(0, 20);
}

CommandResult status_of_exchange(const Exchange& exchange) {
  const std::optional<TrainOptions> options = published_options(exchange);
  Json sites = Json::array();
  std::vector<std::vector<std::string>> rows{
      {"site", "state", "step", "rounds", "sent", "received", "last sign of life", "waits for"}};
  Index round = 0, total_steps = 0;
  for (const std::string& name : options ? options->site_names() : exchange.sites()) {
    const Exchange::Arrival found = exchange.read(name, Exchange::kStatus);
    if (found.is_foreign)
      throw bad_input("what site {} has written to {} {}.", name, exchange.url(), found.fault);
    const Message status = found.message.value_or(Message());
    const auto count = [&](const char* key) { return std::max<Index>(status.count(key), 0); };
    const double seen = exchange.modified(name, Exchange::kStatus),
                 silence = std::max(wall_time() - seen, 0.0);
    const std::string state = state_of(status, silence),
                      waits_for = state == "running" ? status.text("waits_for").substr(0, 200) : "";
    round = std::max(round, count("round"));
    total_steps = std::max(total_steps, count("total_steps"));
    sites.push_back({{"name", name},
                     {"state", state},
                     {"step", count("step")},
                     {"rounds", count("rounds")},
                     {"bytes_sent", count("bytes_sent")},
                     {"bytes_received", count("bytes_received")},
                     {"last_seen", or_null(found.message ? std::optional(seen) : std::nullopt)},
                     {"waits_for", waits_for},
                     {"merged_hash", status.text("merged_hash").substr(0, 16)}});
    rows.push_back({name, state, format_count(count("step")), format_count(count("rounds")),
                    format_bytes(static_cast<double>(count("bytes_sent"))),
                    format_bytes(static_cast<double>(count("bytes_received"))),
                    found.message ? format_duration(std::round(silence)) + " ago" : "never", waits_for});
  }
  const Json document{
      {"kind", "exchange"}, {"rounds", round}, {"total_steps", total_steps}, {"sites", sites}};
  return {
      fmt::format("{}: {} so far{}.\n{}", printable(exchange.url()), counted(round, "round"),
                  total_steps > 0 ? ", in a run of " + counted(total_steps, "step") : "", format_table(rows)),
      json_text(document, 2)};
}

}  // namespace

CommandResult status_of(const std::string& url, const std::string& exchange_key) {
  if (Exchange::is_at(url)) return status_of_exchange(Exchange(url, exchange_key));
  const auto folder = local_path_of(url);
  const auto has = [&](const char* name) { return path_exists(*folder + "/" + name); };
  if (folder && (has(kMetricsName) || has(kLaunchesName) || has(kSitesName))) return status_of_run(*folder);
  throw bad_input(
      "{} {}. Give the --out or the --exchange of `codistill train`.", without_secrets(url),
      Location(url).exists() ? "is neither a local run folder nor an exchange" : "does not exist");
}

}  // namespace codistill
