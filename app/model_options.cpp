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

}  // namespace codistill::app
