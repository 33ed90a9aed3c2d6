#include "codistill/run/records/site_record.hpp"

#include <fmt/core.h>

#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {

std::optional<SiteRecord> SiteRecord::read(const std::string& run_folder) {
  const Json stored = Json::parse(read_file(run_folder + "/" + kSitesName).value_or(""), nullptr, false);
  if (!stored.is_object()) return std::nullopt;
  SiteRecord record{.site = text_in(stored, "site"),
                    .rounds = count_in(stored, "rounds").value_or(0),
                    .waited_for = text_in(stored, "waited_for"),
                    .vain_waits = count_in(stored, "vain_waits").value_or(0)};
  for (const Json& one : stored.value("sites", Json::array()))
    record.sites.push_back({text_in(one, "name"), count_in(one, "rounds").value_or(0)});
  return record;
}

std::string SiteRecord::json() const {
  Json document{
      {"site", site}, {"rounds", rounds}, {"sites", Json::array()}, {"sites_with_few_rounds", Json::array()}};
  for (const Site& one : sites) {
    document["sites"].push_back({{"name", one.name}, {"rounds", one.rounds}});
    if (has_few_rounds(one)) document["sites_with_few_rounds"].push_back(one.name);
  }
  return json_text(document);
}

void SiteRecord::write(const std::string& run_folder) const {
  Json document = Json::parse(json());
  if (vain_waits > 0) document.update({{"waited_for", waited_for}, {"vain_waits", vain_waits}});
  make_folders(run_folder);
  replace_file(run_folder + "/" + kSitesName, json_text(document, 2) + "\n");
}

std::string SiteRecord::remark() const {
  std::vector<std::string> items;
  for (const Site& one : sites) {
    if (has_few_rounds(one))
      items.push_back(printable(one.name) + " took part in " +
                      (one.rounds == 0 ? "none" : fmt::format("only {}", one.rounds)));
  }
  return items.empty() ? "" : fmt::format("Of the {}, {}.", counted(rounds, "round"), format_list(items, 20));
}

}  // namespace codistill
