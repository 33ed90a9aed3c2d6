#pragma once

#include <memory>

#include "codistill/models/model_spec.hpp"

// Each architecture has a struct of its own for its options, with a member function options() that binds
// them.
namespace codistill {

/// The struct, filled from those of the given options that it has.
template <class Config>
Config config_of(const ModelOptions& given) {
  Config config;
  read_settings(given.config, config.options());
  return config;
}

/// For Architecture::options: the options of such a struct, which they keep alive.
template <class Config>
Options bind_config(const ModelOptions& given) {
  const auto config = std::make_shared<Config>(config_of<Config>(given));
  Options all = config->options();
  for (Option& option : all) option.value.show = [config, show = option.value.show] { return show(); };
  return all;
}

/// For the architectures that have it. An option that several share must mean the same in each.
Option dropout_option(double& probability);

}  // namespace codistill
