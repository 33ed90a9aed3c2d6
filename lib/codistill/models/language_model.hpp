#pragma once

#include "codistill/models/config.hpp"

namespace codistill {

constexpr Index kLargestModelSize = 1 << 20;

/// The options that all language models have.
struct LanguageModelConfig {
  Index layers = 4, width = 128, heads = 4, context = 128, vocabulary = 256;
  std::optional<Index> max_context, lora;
  std::optional<double> lora_alpha;

  Index longest_context() const { return max_context.value_or(context); }
  Options options();
  /// Throws for a context that is too long, and for heads that `must_divide_width` but do not.
  void check(bool must_divide_width) const;
};

/// Binds a setting of config.json to an option. A bad value is an error under the file's name for it.
void take_hub_setting(const std::string& key, const std::string& value, const std::string& option,
                      Options all, const std::string& source, Settings& settings);

}  // namespace codistill
