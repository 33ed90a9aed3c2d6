#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill {

/// A site's sites.json: who has taken part so far.
struct SiteRecord {
  struct Site {
    std::string name;
    Index rounds = 0;
  };

  /// Nothing for a run that is no site.
  static std::optional<SiteRecord> read(const std::string& run_folder);
  void write(const std::string& run_folder) const;
  /// With `site`, `rounds`, `sites` and `sites_with_few_rounds`.
  std::string json() const;

  /// Under nine in ten.
  bool has_few_rounds(const Site& one) const { return 10 * one.rounds < 9 * rounds; }
  /// A sentence about those. Empty if there are none.
  std::string remark() const;

  std::string site;
  Index rounds = 0;
  std::vector<Site> sites = {};
  /// What the last launches have waited for in vain, and how many they were.
  std::string waited_for = {};
  Index vain_waits = 0;
};

}  // namespace codistill
