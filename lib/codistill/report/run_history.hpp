#pragma once

#include <string>
#include <utility>
#include <vector>

#include "codistill/run/records/launches.hpp"
#include "codistill/run/records/site_record.hpp"

namespace codistill {

/// What a run folder tells of its run, which may still be going.
struct RunHistory {
  std::string name;
  std::vector<std::pair<std::string, std::string>> options;  ///< The same names for every run; "" is not set.
  std::vector<std::vector<MetricLine>> teams;                ///< Each team's lines.
  std::vector<Launch> launches;
  std::vector<MetricLine> results;  ///< Each team's latest figures: of the summary, if there is one.
  Ending state = Ending::interrupted;
  Index steps = 0;
  std::optional<double> samples_per_second;
  std::optional<Index> best_step;
  std::optional<double> test_majority_share;
  std::vector<std::string> differences;  ///< Each team's own options. Empty if all are alike.
  bool has_one_model = false;            ///< With --sync.
  std::optional<SiteRecord> sites = {};
  std::vector<std::string> classes = {};  ///< Only where each has an IoU.
};

/// All but the name and what the config tells. It takes no lock and changes nothing.
RunHistory read_run_history(const std::string& folder);

/// Their indices in `options`.
std::vector<std::size_t> differing_options(const std::vector<RunHistory>& runs);

/// One HTML file that needs no other, and has no script.
std::string report_page(const std::vector<RunHistory>& runs);

}  // namespace codistill
