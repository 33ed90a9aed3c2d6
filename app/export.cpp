#include "codistill/train/inference/export.hpp"

#include "model_options.hpp"

namespace codistill::app {

Command export_command() {
  return {"export", "Write one team's model as safetensors",
          model_parameters({{"output", Parameter::value, "FILE", "The file to write"}}),
          [](const Settings& settings) {
            return run_on_first_rank(settings, [&] {
              const ModelChoice choice = model_choice(settings);
              return export_model(choice, required_value(settings, "output"));
            });
          }};
}

}  // namespace codistill::app
