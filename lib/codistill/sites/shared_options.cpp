#include "codistill/sites/shared_options.hpp"

#include <fmt/ranges.h>

#include "codistill/core/json.hpp"
#include "codistill/core/json_limits.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/run/options/conflicts.hpp"
#include "codistill/run/options/defaults.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/run/options/team_options.hpp"

namespace codistill {
namespace {

/// Of these, only the number of paths is shared.
const std::set<std::string> kCountedOptions{"init-from", "teacher", "validation-data"};

/// Beside those that change the arithmetic.
const std::set<std::string> kSharedFreeOptions{"epochs", "eval-every", "patience", "steps"};

OptionTexts texts_of_team(TrainOptions team) {
  const std::set<std::string> own{"batch-size", "precision", "site"};
  if (architecture_of(team).is_imported) team.model = kSharedOnnxName;
  if (team.has_own_loss()) team.loss = kSharedOnnxName;
  if (team.min_sites == team.all_team_count()) team.min_sites.reset();
  OptionTexts texts;
  for (const Option& option : options_of(team)) {
    const std::vector<std::string> values = option.value.show();
    if (values.empty() || own.contains(option.name)) continue;
    if (kCountedOptions.contains(option.name)) texts[option.name] = counted(std::ssize(values), "path");
    if (option.rule == Option::fixed || kSharedFreeOptions.contains(option.name))
      texts[option.name] = fmt::format("{}", fmt::join(values, ","));
  }
  return texts;
}

OptionTexts parse_texts(const std::string& json) {
  OptionTexts texts;
  if (!exceeded_json_limit(json, 200'000)) failure_of([&] { SortedJson::parse(json).get_to(texts); });
  return texts;
}

std::string json_of_teams(const TrainOptions& options, bool omits_adapting) {
  const std::vector<TrainOptions> teams = options_of_all_teams(options);
  const auto texts_of = [&](std::size_t team) {
    OptionTexts texts = texts_of_team(teams[team]);
    const auto own = options.team_settings.find(static_cast<Index>(team));
    std::erase_if(texts, [&](const auto& text) {
      const bool is_own = own != options.team_settings.end() && own->second.contains(text.first);
      return omits_adapting && !is_own && may_adapt(options, text.first);
    });
    return texts;
  };
  const OptionTexts first = texts_of(0);
  OptionTexts all = first;
  for (std::size_t team = 1; team < teams.size() && !options.team_settings.empty(); ++team) {
    const OptionTexts own = texts_of(team);
    for (const auto& [name, value] : first) {
      if (!own.contains(name)) all[fmt::format("{}:{}", team, name)] = "";
    }
    for (const auto& [name, value] : own) {
      if (!first.contains(name) || first.at(name) != value) all[fmt::format("{}:{}", team, name)] = value;
    }
  }
  return json_text<SortedJson>(all);
}

}  // namespace

std::string shared_options(const TrainOptions& options) { return json_of_teams(options, false); }

std::string first_shared_options(const TrainOptions& options) { return json_of_teams(options, true); }

std::string difference_of_options(const std::string& own, const std::string& others,
                                  const std::string& where) {
  OptionTexts here = parse_texts(own), there = parse_texts(others), all = here;
  all.insert(there.begin(), there.end());
  std::vector<std::string> differences;
  const auto shown = [](const std::string& value) { return value.empty() ? "not set" : value.substr(0, 80); };
  for (const auto& [name, value] : all) {
    if (here[name] == there[name]) continue;
    differences.push_back(fmt::format("--{}{} is {} here, but {} {}",
                                      name.find(':') == std::string::npos ? "" : "team ", name.substr(0, 80),
                                      shown(here[name]), shown(there[name]), where));
  }
  differences.resize(std::min<std::size_t>(differences.size(), 8));
  return fmt::format("{}", fmt::join(differences, "; "));
}

TrainOptions options_from_shared(const std::string& shared, int team, const std::string& source) {
  const OptionTexts texts = parse_texts(shared);
  const std::string prefix = fmt::format("{}:", team);
  Settings settings;
  for (const auto& [name, value] : texts) {
    if (name.starts_with(prefix)) settings[name.substr(prefix.size())] = {value};
  }
  for (const auto& [name, value] : texts) settings.insert({name, {value}});
  TrainOptions options;
  const Options known = options_of(options);
  std::erase_if(settings, [&](const auto& setting) {
    const auto option = std::ranges::find(known, setting.first, &Option::name);
    return option == known.end() || setting.second.front().empty() ||
           kCountedOptions.contains(setting.first) ||
           (option->rule != Option::fixed && !kSharedFreeOptions.contains(setting.first));
  });
  apply_settings(settings, source, options);
  // They become the names of folders.
  for (const std::string& name : options.site_names()) {
    if (!is_site_name(name))
      throw bad_input("{} names the site {}, which no job can have done.", source, excerpt(name));
  }
  return options;
}

}  // namespace codistill
