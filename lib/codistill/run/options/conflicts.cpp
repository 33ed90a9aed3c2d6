#include "codistill/run/options/conflicts.hpp"

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

void check_teams(const TrainOptions& o) {
  const int teams = o.all_team_count();
  refuse_if(o.distill != Distill::none && teams == 1,
            "--distill needs at least 2 teams, since teams learn from each other, but --teams is 1.");
  refuse_if(o.has_data_for_each_team() && std::ssize(o.data) != teams,
            fmt::format("--data is given {} times, but --teams is {}. Give it once, or once for each team.",
                        o.data.size(), teams));
  refuse_if(o.split_data && teams == 1,
            "--split-data divides the rows among teams, but there is only one. Add --teams.");
  refuse_if(o.split_data && o.has_data_for_each_team(),
            "--split-data divides one data set, but each team has its own --data already.");
  refuse_if(
      o.distill == Distill::logit && (o.split_data || o.has_data_for_each_team()),
      fmt::format("--distill logit compares the teams' outputs on the same rows, but {} gives them different "
                  "rows. Use --distill weights.",
                  o.split_data ? "--split-data" : "one --data for each team"));
  refuse_if(o.distill == Distill::logit && o.distill_overlap,
            "--distill-overlap hides the exchange of weights, so it needs --distill weights.");
  refuse_if(o.distill == Distill::logit && o.exchange_dtype != ExchangeType::f32,
            "--exchange-dtype is the type in which weights are exchanged, so it needs --distill weights.");
  refuse_if(o.distill == Distill::logit && o.distill_every != TrainOptions().distill_every,
            "--distill-every is for --distill weights: logits are exchanged in every step.");
}

void check_sync(const TrainOptions& o) {
  const TrainOptions usual;
  refuse_if(
      o.sync != Sync::diloco && (o.outer_lr != usual.outer_lr || o.outer_momentum != usual.outer_momentum),
      "--outer-lr and --outer-momentum set the outer optimizer of --sync diloco. Add that, or drop them.");
  if (o.sync == Sync::none) {
    refuse_if(is_quantized(o.exchange_dtype),
              "--exchange-dtype int4 and int2 round the change since the last merge, so they need --sync. "
              "For whole weights, use bf16.");
    return refuse_if(
        o.sync_every != usual.sync_every || o.sync_delay != usual.sync_delay,
        "--sync-every and --sync-delay say when weights are merged, so they need --sync average or diloco.");
  }
  refuse_if(o.all_team_count() == 1,
            "--sync needs at least 2 teams, since it merges their weights, but --teams is 1.");
  refuse_if(o.distill != Distill::none,
            "--sync makes the teams train one model, which leaves --distill no other to learn from. Choose "
            "one of them.");
  refuse_if(o.sync_delay >= o.sync_every,
            fmt::format("--sync-delay is {}, but a merge must take effect before the next begins. Keep it "
                        "below --sync-every, which is {}.",
                        o.sync_delay, o.sync_every));
  ModelOptions model;
  for (const auto& [team, settings] : o.team_settings) {
    for (const auto& [key, values] : settings) {
      refuse_if(key == "init-from" || std::ranges::count(options_of(model), key, &Option::name) > 0,
                fmt::format("--sync makes the teams train one model, so team {} cannot have its own {}. Give "
                            "that to the whole run, or use --distill weights.",
                            team, key));
    }
  }
}

void check_distillation(const TrainOptions& o) {
  refuse_if(!o.unlabelled_data.empty() && !o.distils(),
            "--unlabelled-data has only a distillation loss, so it needs --teacher or --distill.");
  const bool has_other_method = o.distill == Distill::none && (o.sync != Sync::none || !o.teachers.empty());
  refuse_if(has_other_method && (o.distill_overlap || o.distill_every != TrainOptions().distill_every),
            fmt::format("--distill-every and --distill-overlap are for --distill weights. {}",
                        o.sync == Sync::none ? "A teacher runs in every step."
                                             : "For --sync, use --sync-every and --sync-delay."));
  for (const auto& [team, settings] : o.team_settings) {
    for (const char* key : {"distill-weight", "distill-loss", "temperature"}) {
      refuse_if(settings.contains(key) && !o.distils(),
                fmt::format("--team {}: {} is for the distillation loss, so it needs --teacher or --distill.",
                            team, key));
    }
  }
}

/// `team` is empty, or the start of a message about one.
void check_optimizer(const TrainOptions& o, const std::string& team) {
  refuse_if(o.momentum > 0 && o.optimizer != OptimizerKind::sgd,
            team + "--momentum is for --optimizer sgd; the others have moments of their own.");
  refuse_if(o.nesterov && o.momentum == 0,
            team + "--nesterov needs --optimizer sgd and a --momentum above 0.");
  refuse_if(o.betas != TrainOptions().betas && o.optimizer == OptimizerKind::sgd,
            team + "--betas is for adam, adamw and lamb. For sgd, use --momentum.");
}

}  // namespace

void refuse_if(bool nonsense, const std::string& reason) {
  if (nonsense) throw Error(ExitCode::bad_input, reason);
}

bool is_site_name(const std::string& name) {
  return !name.empty() && name.size() <= 64 && !name.starts_with('.') && percent_encoded(name) == name;
}

void refuse_conflicts_of_sites(const TrainOptions& o) {
  constexpr Index kMostSites = 1000;
  if (!o.is_site()) {
    return refuse_if(!o.sites.empty() || !o.site.empty() || o.min_sites || !o.exchange_key.empty() ||
                         o.site_timeout != TrainOptions().site_timeout,
                     "--sites, --site, --min-sites, --site-timeout and --exchange-key need --exchange, the "
                     "folder or URL that the sites share.");
  }
  const std::vector<std::string> names = o.site_names();
  refuse_if(
      names.size() < 2 || std::ssize(names) > kMostSites,
      fmt::format("--exchange needs --sites with 2 to {} names, such as --sites north,south.", kMostSites));
  for (std::set<std::string> seen; const std::string& name : names) {
    refuse_if(
        !is_site_name(name),
        fmt::format(
            "--sites has {}, but a name is up to 64 of the letters a to z, digits, -, _ and inner periods.",
            excerpt(name)));
    refuse_if(!seen.insert(lower_case(name)).second, fmt::format("--sites has {} twice.", name));
  }
  refuse_if(o.site_number() == std::ssize(names),
            fmt::format("--site must say which of {} this is{}.", format_list(names),
                        o.site.empty() ? "" : ", but is " + excerpt(o.site)));
  refuse_if(o.min_sites > std::ssize(names),
            fmt::format("--min-sites is more than the {} of --sites.", names.size()));
  refuse_if(o.teams > 1 || o.has_data_for_each_team(),
            "a site is one team with one --data. Drop --teams, and give only this site's --data.");
  refuse_if(o.sync == Sync::none && o.distill != Distill::weights,
            "--exchange needs --sync average, --sync diloco or --distill weights.");
  refuse_if(o.distill_overlap,
            "sites never wait for each other's weights, so --distill-overlap does nothing. Drop it.");
  const auto folder = local_path_of(o.exchange);
  refuse_if(
      folder && !o.out.empty() && (absolute_path(o.out) + "/").starts_with(absolute_path(*folder) + "/"),
      "--out lies in --exchange, where the other sites would see this site's checkpoints. Choose another "
      "folder.");
  refuse_if(!o.mirror.empty() && (absolute_url(o.mirror) + "/").starts_with(absolute_url(o.exchange) + "/"),
            "--mirror lies in --exchange, where the other sites would see this site's checkpoints. Choose "
            "another folder.");
}

void refuse_conflicts(const TrainOptions& o) {
  refuse_if(o.data.empty(), "--data is missing. Give an HDF5, CSV or NumPy file, or a folder, to train on.");
  refuse_if(o.out.empty(), "--out is missing. Give a folder for the run's checkpoints and metrics.");
  refuse_if(o.out.find("://") != std::string::npos,
            "--out is a URL, but must be a folder that every rank can see.");
  check_teams(o);
  check_sync(o);
  check_distillation(o);
  for (Index number = 0; const TrainOptions& team : options_of_all_teams(o)) {
    check_optimizer(team, o.team_settings.contains(number) ? fmt::format("--team {}: ", number) : "");
    refuse_if(
        o.has_own_loss() && (team.label_smoothing > 0 || !o.class_weights.empty()),
        "--class-weights and --label-smoothing are for the built-in losses. Make them a part of your own.");
    refuse_if(team.lora() && team.init_from.empty() && team.base.empty(),
              "--lora adapts a trained model, but this one would start from random weights. Give its folder "
              "as --model.");
    ++number;
  }
  refuse_if(!o.validation_data.empty() && o.validation_fraction > 0,
            "--validation-data and --validation-fraction both give the validation rows. Keep one.");
  refuse_if(
      o.evaluators > 0 && o.validation_fraction > 0 && o.has_data_for_each_team(),
      "--evaluators would have to open each team's own --data for its validation rows. Drop --evaluators or "
      "--validation-fraction.");
}

Warnings objections_to_options(const TrainOptions& o) {
  const TrainOptions usual;
  Warnings found;
  const auto idle_if = [&](bool is_idle, const char* option, const char* when) {
    if (is_idle && o.on_command_line.contains(option))
      found.emplace_back(fmt::format("--{} does nothing {}. Drop it.", option, when),
                         Objection::idle_options);
  };
  constexpr const char* kWithoutTeachers = "without --distill weights or logit, or --teacher";
  idle_if(!o.distils() && o.distill_weight != usual.distill_weight, "distill-weight", kWithoutTeachers);
  idle_if(!o.distils() && o.distill_burn_in != usual.distill_burn_in, "distill-burn-in", kWithoutTeachers);
  idle_if(!o.distils() && o.distill_every != usual.distill_every, "distill-every",
          "without --distill weights");
  idle_if(!o.distils() && o.distill_overlap, "distill-overlap", "without --distill weights");
  idle_if(!o.distils() && o.temperature != usual.temperature, "temperature", kWithoutTeachers);
  idle_if(o.distill_loss == DistillLoss::mse && o.temperature != usual.temperature, "temperature",
          "with --distill-loss mse");
  idle_if(o.distill == Distill::none && o.sync == Sync::none && o.exchange_dtype != usual.exchange_dtype,
          "exchange-dtype", "without --distill weights or --sync");
  idle_if(
      !o.teachers.empty() && std::ranges::all_of(options_of_all_teams(o),
                                                 [](const auto& team) { return team.distill_weight == 0; }),
      "teacher", "with --distill-weight 0");
  idle_if(!o.reproducible && o.grains != usual.grains, "grains", "without --reproducible");
  idle_if(o.decay != usual.decay && o.weight_decay == 0 && o.team_settings.empty(), "decay",
          "without --weight-decay");
  idle_if(o.reproducible && o.accumulate > 1, "accumulate",
          "with --reproducible, whose grains decide what is computed together");
  const auto idle_of_model = architecture_of(o).warnings;
  for (const std::string& text : idle_of_model != nullptr ? idle_of_model(o) : std::vector<std::string>())
    found.emplace_back(text, Objection::idle_options);
  if (o.init_from.empty() && path_exists(o.model + "/" + hub::kConfigName)) {
    found.emplace_back(
        fmt::format(
            "--model {0} starts from random weights. For the folder of that name, pass --model ./{0}.",
            o.model),
        Objection::random_weights);
  }
  return found;
}

}  // namespace codistill
