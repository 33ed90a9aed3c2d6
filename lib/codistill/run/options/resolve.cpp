#include "codistill/run/options/resolve.hpp"

#include <fmt/ranges.h>

#include <set>

#include "codistill/checkpoint/format.hpp"
#include "codistill/config/config_file.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/label_form.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/run/options/conflicts.hpp"
#include "codistill/run/options/defaults.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

void refuse_options_of_other_models(const TrainOptions& o, Settings given) {
  bool has_channels = false;
  for (const TrainOptions& team : options_of_all_teams(o)) {
    for (const Option& option : architecture_of(team).options({})) given.erase(option.name);
    has_channels = has_channels || architecture_of(team).has_channels;
  }
  refuse_unused_options(o, given);
  for (const char* name : {"layout", "input-shape"}) {
    refuse_if(given.contains(name) && !has_channels && !o.augment.is_on(),
              fmt::format("--model {} takes flat rows, so it does not use --{} without --augment. Drop it, "
                          "or choose another --model.",
                          o.model, name));
  }
}

/// A language model implies its task, and takes no columns and no scaling.
void resolve_language_model(TrainOptions& o) {
  const bool is_one = architecture_of(o).is_language_model;
  refuse_if(o.task != TaskKind::automatic && is_one != (o.task == TaskKind::language_model),
            fmt::format("--model {} cannot do --task {}. Drop --task, or choose another --model.", o.model,
                        name_of(o.task)));
  for (const auto& [name, value] :
       {std::pair("token-dtype", o.token_dtype), {"tokenizer", o.tokenizer}, {"base", o.base}})
    refuse_if(!is_one && !value.empty(),
              fmt::format("--{} is for a language model. Drop it, or choose another --model.", name));
  if (!is_one) return;
  o.task = TaskKind::language_model;
  const std::map<std::string, bool> is_set{
      {"labels", !o.labels.empty()},
      {"ignore", !o.ignore.empty()},
      {"categorical", !o.categorical.empty()},
      {"missing", o.missing != Missing::error},
      {"sample-weights", !o.sample_weights.empty()},
      {"class-weights", !o.class_weights.empty()},
      {"normalize-targets", o.normalize_targets != NormalizeTargets::none},
      {"augment", o.augment.is_on()},
      {"loss", !o.loss.empty() && loss_named(o.loss) != TaskLoss::cross_entropy},
      {"ignore-index", o.ignore_index.value_or(kUsualIgnoreIndex) != kUsualIgnoreIndex},
      {"missing-targets", o.missing_targets == MissingTargets::skip},
      {"head-lr", o.head_lr.has_value()},
      {"classes", !o.classes.empty()},
      {"normalize", standardizes(o.normalize)}};
  for (const auto& [name, set] : is_set)
    refuse_if(set, fmt::format("--model {} takes tokens as they are, so it does not use --{}. Drop it.",
                               o.model, name));
}

/// What a message calls an option's value.
std::string value_text(const Option& option) {
  const std::vector<std::string> texts = option.value.show();
  return texts.empty() ? option.default_text : format_list(texts);
}

/// A change that all teams share is listed once.
void add_changes(TrainOptions& before, TrainOptions& now, Index team, Compared compared,
                 std::vector<std::string>& changes) {
  const std::set<std::string> rates{"lr",           "head-lr",  "clip-norm",
                                    "warmup-steps", "outer-lr", "outer-momentum"};
  const Options earlier = options_of(before);
  const Options sizes = options_of(static_cast<ModelOptions&>(now));
  for (auto same = earlier.begin(); const Option& option : options_of(now)) {
    const std::string was = value_text(*same++);
    const std::string is = value_text(option);
    const bool is_idle =
        (option.name == "grains" && !now.reproducible) ||
        (option.name == "model" && architecture_of(before).is_imported && architecture_of(now).is_imported) ||
        (option.name == "loss" && before.has_own_loss() &&
         now.has_own_loss()) ||  // Their graphs are compared.
        (&architecture_of(before) != &architecture_of(now) &&
         std::ranges::count(sizes, option.name, &Option::name) > 0 && option.name != "model");
    if (option.rule != Option::fixed || was == is || is_idle) continue;
    if (rates.contains(option.name) != (compared == Compared::rates)) continue;
    const bool is_own =
        before.team_settings[team].contains(option.name) || now.team_settings[team].contains(option.name);
    const std::string change = fmt::format("--{}{} was {} and is now {}", option.name,
                                           is_own ? fmt::format(" of team {}", team) : "", was, is);
    if (std::ranges::count(changes, change) == 0) changes.push_back(change);
  }
}

/// A run's config.toml with another --out is how a variation is started. It must not take over the mirror.
void require_own_mirror(const TrainOptions& o, const std::string& configured_out) {
  if (o.mirror.empty() || configured_out.empty() || absolute_path(configured_out) == absolute_path(o.out))
    return;
  throw bad_input(
      "the config file's mirror is that of the run in {}, but --out is {}. Pass --mirror: a new one for a "
      "new run, or the same to continue that run here.",
      configured_out, o.out);
}

/// A key of a later file replaces that of an earlier one.
Settings read_configs(const std::vector<std::string>& paths, const Options& known) {
  Settings all;
  for (const std::string& path : paths) {
    Settings later = read_config(path, known);
    // Only a run's own config.toml is likely to have all of these.
    if (later.contains("grains") && later.contains("data-seed") && later.contains("transport"))
      add_omitted_options(later);
    if (later.contains("steps")) all.erase("epochs");
    if (later.contains("epochs")) all.erase("steps");
    later.merge(all);
    all = std::move(later);
  }
  return all;
}

}  // namespace

void apply_settings(const Settings& settings, const std::string& source, TrainOptions& options) {
  refuse_if(settings.contains("epochs") && settings.contains("steps"),
            fmt::format("{}epochs and {}steps both give the run's length. Keep one.",
                        source.empty() ? "--" : source + ": ", source.empty() ? "--" : ""));
  if (settings.contains("steps")) options.epochs.reset();
  if (settings.contains("epochs")) options.steps.reset();
  read_settings(settings, options_of(options), source);
}

TrainOptions resolve_options(Settings command_line, const std::vector<std::string>& config_paths) {
  TrainOptions options;
  Settings configured = read_configs(config_paths, options_of(options));
  std::optional<ModelFolder> folder = ModelFolder::take_from(configured);
  if (command_line.contains("model")) {
    if (folder && configured.at("init-from").back() == folder->url()) configured.erase("init-from");
    folder = ModelFolder::take_from(command_line);
  }
  apply_settings(configured, fmt::format("{}", fmt::join(config_paths, " or ")), options);
  const std::string configured_model = options.model;
  const std::string configured_out = options.out;
  apply_settings(command_line, "", options);
  // An ONNX file's names mean nothing to a built-in model that the command line puts in its place.
  if (architecture_of({configured_model}).is_imported && !architecture_of(options).is_imported &&
      !command_line.contains("freeze"))
    options.freeze.clear();
  if (!command_line.contains("mirror")) require_own_mirror(options, configured_out);
  refuse_conflicts_of_sites(options);
  if (options.is_site()) options.teams = 1;
  if (!options.teams) {
    const bool needs_two = options.distill != Distill::none || options.sync != Sync::none;
    options.teams = std::max<Index>(std::ssize(options.data), needs_two ? 2 : 1);
  }
  Settings given = command_line;
  given.insert(configured.begin(), configured.end());
  for (const auto& [name, values] : given) options.given.insert(name);
  for (const auto& [name, values] : command_line) options.on_command_line.insert(name);
  if (folder) {
    folder->apply(options, given);
    options.model_folder = folder->url();
  }
  if (const Index size = architecture_of(options).fine_tuning_batch_size;
      folder && size > 0 && !given.contains("batch-size"))
    options.batch_size = size;
  if (const auto check = architecture_of(options).check) check(options);
  resolve_team_settings(options, given, folder);
  refuse_options_of_other_models(options, command_line);
  // Where the command line changes the model or --augment, the file's options for the other one are left
  // unused.
  if (command_line.contains("augment")) {
    for (const char* name : {"layout", "input-shape"}) configured.erase(name);
  }
  if (options.model == configured_model) refuse_options_of_other_models(options, configured);
  resolve_language_model(options);
  refuse_conflicts(options);
  return options;
}

TrainOptions options_in(const hdf5::Attributes& attributes, const std::string& source) {
  TrainOptions options;
  const std::string config = require_attribute<std::string>(attributes, "config", source);
  Settings stored = parse_config(config, options_of(options), source);
  add_earlier_behaviour(stored);
  apply_settings(stored, source, options);
  // Beside an ONNX --model, earlier releases stored a team's built-in model as if it were a path.
  for (auto& [team, settings] : options.team_settings) {
    if (const auto model = settings.find("model");
        model != settings.end() && !is_onnx_name(model->second.back()))
      model->second = {file_name(model->second.back())};
  }
  return options;
}

std::vector<std::string> changed_options(const TrainOptions& before, const TrainOptions& now,
                                         Compared compared) {
  std::vector<TrainOptions> earlier = options_of_teams(before), later = options_of_teams(now);
  std::vector<std::string> changes;
  for (Index team = 0; team < std::min(before.team_count(), now.team_count()); ++team)
    add_changes(earlier[team], later[team], team, compared, changes);
  return changes;
}

}  // namespace codistill
