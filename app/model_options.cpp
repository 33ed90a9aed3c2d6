#include "model_options.hpp"

#include "codistill/core/text.hpp"
#include "codistill/train/options/resolve.hpp"

namespace codistill::app {

std::vector<Parameter> model_parameters(const std::vector<Parameter>& more) {
  std::vector<Parameter> parameters{
      {"checkpoint", Parameter::value, "FILE|RUN_DIR",
       "A checkpoint, or a run folder for its newest; may be a URL"},
      {"best", Parameter::flag, "", "Take the run folder's weights with the best validation loss"},
      {"team", Parameter::value, "T", "Whose model to take", "0"}};
  parameters.insert(parameters.end(), more.begin(), more.end());
  parameters.push_back(json_flag());
  return parameters;
}

ModelChoice model_choice(const Settings& settings) {
  const std::string text = value_of(settings, "team", "0");
  const auto team = parse_number<Index>(text);
  if (!team || *team < 0) throw bad_input("--team is \"{}\", but must be a whole number from 0.", text);
  const bool ensemble = is_set(settings, "ensemble");
  if (ensemble && settings.contains("team"))
    throw bad_input("--team and --ensemble both choose the model. Keep one.");
  return {required_value(settings, "checkpoint"), is_set(settings, "best") ? Pick::best : Pick::newest,
          ensemble ? std::nullopt : team};
}

std::vector<Parameter> inference_parameters(const std::vector<Parameter>& more) {
  std::vector<Parameter> parameters{
      {"ensemble", Parameter::flag, "", "Average all teams' probabilities, or a regression's outputs"},
      {"data", Parameter::value, "PATH", "The rows, in any format that train reads"},
      {"features", Parameter::value, "NAME", "The dataset of the inputs, if it is not the run's"},
      {"labels", Parameter::value, "NAME", "The dataset or column of the labels, if it is not the run's"},
      {"ignore", Parameter::repeatable, "COLUMNS", "Columns that are neither features nor labels"},
      {"data-memory", Parameter::value, "SIZE", "The most that rows may take on each node, such as 50MB"},
      {"timeout", Parameter::value, "TIME", "How long a rank may be silent before the job fails", "60s"}};
  parameters.insert(parameters.end(), more.begin(), more.end());
  return model_parameters(parameters);
}

InferenceRequest inference_request(const Settings& settings) {
  Settings shared;
  for (const char* name : {"features", "labels", "ignore", "data-memory", "timeout"}) {
    if (settings.contains(name)) shared[name] = settings.at(name);
  }
  TrainOptions as_in_train;
  apply_settings(shared, "", as_in_train);
  return {.model = model_choice(settings),
          .data = required_value(settings, "data"),
          .features = as_in_train.features,
          .labels = as_in_train.labels,
          .ignore = as_in_train.ignore,
          .data_memory = as_in_train.data_memory,
          .timeout = as_in_train.timeout,
          .json = is_set(settings, "json")};
}

}  // namespace codistill::app
