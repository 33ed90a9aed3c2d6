#include "codistill/run/options/team_options.hpp"

#include <set>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"

namespace codistill {
namespace {

std::vector<std::string> model_keys() {
  ModelOptions defaults;
  std::vector<std::string> keys;
  for (const Option& option : options_of(defaults)) keys.push_back(option.name);
  return keys;
}

std::vector<std::string> team_keys() {
  std::vector<std::string> keys = model_keys();
  keys.insert(keys.end(), {"init-from", "seed", "optimizer", "lr", "head-lr", "weight-decay", "decay",
                           "momentum", "nesterov", "betas", "clip-norm", "schedule", "warmup-steps",
                           "label-smoothing", "distill-weight", "distill-loss", "temperature"});
  return keys;
}

bool has(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

void require_team_key(const std::string& key) {
  if (has(team_keys(), key)) return;
  TrainOptions defaults;
  if (std::ranges::count(options_of(defaults), key, &Option::name) == 0)
    throw bad_input("there is no option {}. Did you mean {}?", excerpt(key),
                    suggest_option(key, team_keys()));
  throw bad_input(
      "all teams share --{0}. A team can have its own model, initial weights, optimizer and loss.", key);
}

/// An empty init-from undoes the run's.
void read_team_settings(Settings settings, TrainOptions& team) {
  if (settings.contains("init-from") && settings["init-from"].back().empty()) {
    settings.erase("init-from");
    team.init_from.clear();
  }
  read_settings(settings, options_of(team));
}

void require_same_samples(const TrainOptions& team, const TrainOptions& run) {
  if (architecture_of(team).is_language_model != architecture_of(run).is_language_model) {
    throw bad_input("all teams train on the same kind of data, so {} cannot run beside --model {}.",
                    team.model, run.model);
  }
  const TokenFormat own = token_format_of(team), shared = token_format_of(run);
  if (own.context == shared.context && own.vocabulary == shared.vocabulary) return;
  throw bad_input(
      "it would have a context of {} and a vocabulary of {}, but all teams share the run's --context {} and "
      "--vocabulary {}.",
      own.context, own.vocabulary, shared.context, shared.vocabulary);
}

void resolve_team(Settings& settings, const TrainOptions& run, const Settings& given,
                  const std::optional<ModelFolder>& folder_of_run) {
  for (const auto& [key, values] : settings) require_team_key(key);
  const bool has_own_model = settings.contains("model");
  const std::optional<ModelFolder> folder = ModelFolder::take_from(settings, true);
  if (has_own_model && folder_of_run && run.init_from == folder_of_run->url())
    settings.insert({"init-from", {""}});
  TrainOptions team = run;
  read_team_settings(settings, team);
  refuse_unused_options(team, settings);
  if (folder || (folder_of_run && !has_own_model)) {
    Settings kept = settings;
    for (const char* key : {"dropout", "attention-dropout", "embedding-dropout"}) {
      if (given.contains(key)) kept[key];
    }
    kept["context"];
    (folder ? folder : folder_of_run)->apply(team, kept);
  }
  if (const auto check = architecture_of(team).check) check(team);
  require_same_samples(team, run);
  // The run's config leaves out what its own --model does not use.
  for (const Option& option : architecture_of(team).options({})) {
    const std::string& key = option.name;
    const bool is_lost = given.contains(key) && !architecture_of(run).uses(key);
    if ((folder || is_lost) && !value_of(key, team).empty()) settings[key];
  }
  for (auto& [key, values] : settings) values = {value_of(key, team)};
}

}  // namespace

Option team_option(std::map<Index, Settings>& team_settings) {
  const auto read = [&team_settings](const std::string& text) {
    const auto entry = TableEntry::parse(text);
    const auto team = entry ? parse_number<Index>(entry->table) : std::nullopt;
    if (!entry || !team || *team < 0)
      throw std::invalid_argument("a team's number, an option and its value, such as 1:lr=0.01");
    team_settings[*team][entry->key] = {entry->value};
  };
  const auto show = [&team_settings] {
    std::vector<std::string> texts;
    for (const auto& [team, settings] : team_settings) {
      for (const auto& [key, values] : settings)
        texts.push_back(TableEntry{std::to_string(team), key, values.back()}.text());
    }
    return texts;
  };
  // It clears nothing, so that the command line adds to the tables of a config file. A resume compares each
  // team's options.
  return {"team",
          Option::free,
          {OptionValue::Form::tables, "T:KEY=VALUE", read, show, [] {}},
          "Team T's own value of an option of the model, the optimizer or the loss, such as 1:hidden=64. "
          "Repeat it for more"};
}

void resolve_team_settings(TrainOptions& run, const Settings& given,
                           const std::optional<ModelFolder>& folder) {
  for (auto& [team, settings] : run.team_settings) {
    if (run.is_site() && team >= run.all_team_count())
      throw bad_input("--team names team {}, but --sites has {}, and they count from 0.", team,
                      counted(run.all_team_count(), "site"));
    if (team >= run.all_team_count()) {
      throw bad_input("--team names team {}, but the run has {}, and they count from 0. Pass --teams {}.",
                      team, counted(run.team_count(), "team"), team + 1);
    }
    Settings& own = settings;
    if (const auto failure = failure_of([&] { resolve_team(own, run, given, folder); }))
      throw Error(failure->code(), "--team {}: {}", team, failure->what());
  }
}

std::vector<TrainOptions> options_of_all_teams(const TrainOptions& run) {
  std::vector<TrainOptions> teams(run.all_team_count(), run);
  std::set<bool> uses_sgd;
  for (Index number = 0; TrainOptions & team : teams) {
    read_team_settings(team.team_settings[number++], team);
    uses_sgd.insert(team.optimizer == OptimizerKind::sgd);
  }
  // An ONNX file and a built-in model have other names for their weights, so the run's --freeze is for the
  // file.
  const bool has_file =
      std::ranges::any_of(teams, [](const TrainOptions& team) { return architecture_of(team).is_imported; });
  for (Index number = 0; TrainOptions & team : teams) {
    if (!team.team_settings[number++].contains("freeze") && has_file && !architecture_of(team).is_imported)
      team.freeze.clear();
  }
  if (uses_sgd.size() == 1) return teams;
  // The run's --momentum is for the teams with sgd, and its --betas for the others.
  for (Index number = 0; TrainOptions & team : teams) {
    const Settings& own = team.team_settings[number++];
    const bool is_sgd = team.optimizer == OptimizerKind::sgd;
    if (is_sgd && !own.contains("betas")) team.betas = TrainOptions().betas;
    if (!is_sgd && !own.contains("momentum")) team.momentum = 0;
    if (!is_sgd && !own.contains("nesterov")) team.nesterov = false;
  }
  return teams;
}

std::vector<TrainOptions> options_of_teams(const TrainOptions& run) {
  const std::vector<TrainOptions> all = options_of_all_teams(run);
  return run.is_site() ? std::vector{all.at(run.site_number())} : all;
}

std::string value_of(const std::string& key, TrainOptions team) {
  const Options options = options_of(team);
  const Option& option = *std::ranges::find(options, key, &Option::name);
  const std::vector<std::string> shown = option.value.show();
  if (!shown.empty()) return shown.front();
  if (key == "distill-loss" || (key != "model" && has(model_keys(), key))) return "";
  return option.default_text;
}

std::vector<OptionTexts> differences_of_teams(const TrainOptions& run) {
  std::set<std::string> keys;
  for (const auto& [team, settings] : run.team_settings) {
    for (const auto& [key, values] : settings) keys.insert(key);
  }
  const std::vector<TrainOptions> teams = options_of_teams(run);
  std::vector<OptionTexts> differences;
  for (const std::string& key : keys) {
    std::vector<std::string> values;
    values.reserve(teams.size());
    for (const TrainOptions& team : teams) values.push_back(value_of(key, team));
    if (std::ranges::count(values, values.front()) == std::ssize(values)) continue;
    differences.resize(teams.size());
    for (std::size_t team = 0; team < teams.size(); ++team) {
      if (!values[team].empty()) differences[team][key] = values[team];
    }
  }
  return differences;
}

std::string format_option_texts(const OptionTexts& texts) {
  std::string line;
  for (const auto& [name, value] : texts)
    line += fmt::format("{}{}={}", line.empty() ? "" : " ", name, value);
  return line;
}

}  // namespace codistill
