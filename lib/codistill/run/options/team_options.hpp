#pragma once

#include "codistill/run/options/model_folder.hpp"
#include "codistill/run/options/train_options.hpp"

// --team T:KEY=VALUE, which gives one team its own value of an option.
namespace codistill {

Option team_option(std::map<Index, Settings>& team_settings);

/// Checks each team's settings, and rewrites them as a config stores them. The run's own settings were
/// `given`, and its --model may have been a `folder`.
void resolve_team_settings(TrainOptions& run, const Settings& given,
                           const std::optional<ModelFolder>& folder);

/// The run's options as each team has them, those at other sites too.
std::vector<TrainOptions> options_of_all_teams(const TrainOptions& run);
/// Only for the teams of this job.
std::vector<TrainOptions> options_of_teams(const TrainOptions& run);

/// As a config writes it. Empty for an option that is not set, or that the team's model does not use.
std::string value_of(const std::string& key, TrainOptions team);

/// Names and values of options.
using OptionTexts = std::map<std::string, std::string>;

/// For each team, its values of the options in which teams differ. Nothing if all are alike.
std::vector<OptionTexts> differences_of_teams(const TrainOptions& run);

/// "hidden=64 lr=0.01".
std::string format_option_texts(const OptionTexts& texts);

}  // namespace codistill
