#include "codistill/train/train.hpp"

#include "command.hpp"

namespace codistill::app {

Command train_command() {
  Command command{.name = "train",
                  .help = "Train one model for each team of ranks, with or without online distillation",
                  .parameters = {{"config", Parameter::value, "FILE",
                                  "A TOML file of these options; the command line wins"},
                                 json_flag()},
                  .run = [](const Settings& settings) {
                    return train({settings, value_of(settings, "config"), is_set(settings, "json")});
                  }};
  for (const OptionSection& section : option_sections()) {
    for (const OptionSpec& option : section.options) {
      Parameter::Kind kind = Parameter::value;
      if (option.codec.form == OptionCodec::Form::flag) kind = Parameter::flag;
      if (option.codec.form == OptionCodec::Form::paths || option.codec.adds_up) kind = Parameter::repeatable;
      command.parameters.push_back(
          {option.name, kind, option.codec.value_name, option.help, default_of(option), section.title});
    }
  }
  return command;
}

}  // namespace codistill::app
