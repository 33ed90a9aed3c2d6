#include "codistill/run/options/defaults.hpp"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "codistill/core/text.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/run/options/team_options.hpp"

namespace codistill {
namespace {

/// The options whose defaults the model or the data can change.
const std::set<std::string> kAdaptingOptions{"eval-every",         "length",    "lr",       "normalize",
                                             "normalize-targets",  "optimizer", "patience", "schedule",
                                             "validation-fraction"};

/// The options whose defaults a resumed run keeps: those above, and those that only a release changes.
std::vector<std::string> kept_options() {
  std::set<std::string> names{"accept",   "checkpoint-every", "encoding",       "last",        "outer-lr",
                              "unmerged", "outer-momentum",   "share-min-rows", "warmup-steps"};
  names.insert(kAdaptingOptions.begin(), kAdaptingOptions.end());
  return {names.begin(), names.end()};
}

bool is_given(const TrainOptions& options, const std::string& name) {
  if (name == "length") return options.given.contains("epochs") || options.given.contains("steps");
  return options.given.contains(name) || (name == "validation-fraction" && !options.validation_data.empty());
}

std::string kept_name_of(const std::string& option) {
  return option == "epochs" || option == "steps" ? "length" : option;
}

void take_unless_given(Settings settings, TrainOptions& options) {
  std::erase_if(settings, [&](const auto& setting) { return options.given.contains(setting.first); });
  apply_settings(settings, "", options);
}

}  // namespace

void add_omitted_options(Settings& stored) {
  if (stored.contains("share-min-rows")) return;
  // These values belong to the stored files. They never change with a default.
  stored.insert({{"augment", {"none"}},
                 {"betas", {"0.9,0.999"}},
                 {"decay", {"all"}},
                 {"missing", {"error"}},
                 {"nesterov", {"false"}},
                 {"normalize-targets", {"none"}},
                 {"sync", {"none"}},
                 {"sync-delay", {"0"}},
                 {"sync-every", {"50"}}});
  if (stored.at("sync").back() == "diloco")
    stored.insert({{"outer-lr", {"0.7"}}, {"outer-momentum", {"0.9"}}});
}

void add_earlier_behaviour(Settings& stored) {
  if (stored.contains("share-min-rows")) return;
  add_omitted_options(stored);
  stored.insert({{"accept", {"all"}}, {"last", {"true"}}, {"share-min-rows", {"1"}}, {"unmerged", {"true"}}});
}

bool may_adapt(const TrainOptions& options, const std::string& name) {
  const std::string kept = kept_name_of(name);
  return kAdaptingOptions.contains(kept) && !is_given(options, kept);
}

void keep_defaults_of_run(const hdf5::Attributes& earlier, TrainOptions& options) {
  if (!earlier.contains("config")) {
    std::ranges::copy_if(kept_options(), std::back_inserter(options.defaulted),
                         [&](const std::string& name) { return !is_given(options, name); });
    return;
  }
  options.defaulted = earlier.contains(kDefaultedAttribute)
                          ? split(hdf5::text_in(earlier, kDefaultedAttribute), ' ')
                          : kept_options();
  TrainOptions before = options_in(earlier, options.out);
  Settings kept;
  for (const Option& option : options_of(before)) {
    const std::string name = kept_name_of(option.name);
    if (std::ranges::count(options.defaulted, name) > 0 && !is_given(options, name) &&
        !option.value.show().empty())
      kept[option.name] = option.value.show();
  }
  apply_settings(kept, "", options);
  for (const auto& [name, values] : kept) options.given.insert(name);
  options.given.insert("epochs");  // No run that has begun chooses its length anew.
}

void take_fine_tuning_defaults(TrainOptions& options) {
  take_unless_given({{"schedule", {"linear"}}}, options);
  if (options.given.contains("optimizer")) return;
  if (token_format_of(options))
    return take_unless_given({{"optimizer", {"adamw"}}, {"lr", {options.lora() ? "5e-4" : "1e-4"}}}, options);
  // Convolutions before a norm may have any size. timm's are so large that smaller steps hardly move them.
  take_unless_given({{"lr", {"3e-3"}}}, options);
}

void choose_optimizer_of_new_model(Index tokens_of_batch, TrainOptions& options,
                                   std::vector<std::string>& notes) {
  if (options.given.contains("optimizer")) return;
  // Newton-Schulz costs as much as a batch of four tokens for each unit of width, and halves the steps.
  constexpr Index kLeastTokensPerWidth = 8;
  const auto pays = [&](const TrainOptions& team) {
    return tokens_of_batch >= kLeastTokensPerWidth * team.size("width");
  };
  if (std::ranges::all_of(options_of_all_teams(options), pays)) {
    apply_settings({{"optimizer", {"muon"}}}, "", options);
    // Most of its gain comes from bearing a higher rate, which a team with another optimizer may not.
    const auto has_muon = [&](const TrainOptions& team) { return team.optimizer == options.optimizer; };
    if (std::ranges::all_of(options_of_all_teams(options), has_muon))
      take_unless_given({{"lr", {"3e-3"}}}, options);
    return;
  }
  notes.push_back(fmt::format(
      "The optimizer is adam, not muon, which pays only if {} is known to have {} times --width tokens.",
      options.is_site() ? "each site's batch" : "a batch", kLeastTokensPerWidth));
}

void choose_length(Index most_rows, Index batch_size, Index fewest_rows, bool has_split,
                   TrainOptions& options) {
  constexpr Index kLeastSteps = 1000;
  const auto kept_rows =
      most_rows - std::llround(options.validation_fraction * static_cast<double>(most_rows));
  if (options.total_steps(divide_up(kept_rows, batch_size)) >= kLeastSteps) return;
  const bool has_rows = has_split || options.validation_fraction > 0 || !options.validation_data.empty();
  const bool may_hold_out = fewest_rows >= 10 && !options.given.contains("validation-fraction") &&
                            (options.evaluators == 0 || !options.has_data_for_each_team());
  const auto decays = [](const TrainOptions& team) { return team.schedule != Decay::constant; };
  // Patience goes by the teams' mean, so in a sweep the worst team would stop the best.
  const bool is_sweep = !options.team_settings.empty() && options.distill == Distill::none;
  if (options.sync != Sync::none || is_sweep || std::ranges::any_of(options_of_all_teams(options), decays) ||
      (options.given.contains("patience") && options.patience == 0) || (!has_rows && !may_hold_out)) {
    // --patience asks for validation rows all the same.
    if (options.patience > 0 && !has_rows && may_hold_out) options.validation_fraction = 0.1;
    return apply_settings({{"steps", {std::to_string(kLeastSteps)}}}, "", options);
  }
  take_unless_given({{"steps", {"10000"}}, {"patience", {"10"}}}, options);
  // Ten evaluations must outlast the lag of a batch norm's running statistics.
  if (most_rows <= 3 * batch_size) take_unless_given({{"eval-every", {"3"}}}, options);
  if (!has_rows) options.validation_fraction = 0.1;
}

}  // namespace codistill
