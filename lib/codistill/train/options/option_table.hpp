#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace codistill {

struct TrainOptions;

/// How one option's value is read from text and shown again.
struct OptionCodec {
  /// How it is written in TOML. A flag takes no value on the command line, and paths may be given several
  /// times.
  enum class Form { number, text, path, paths, flag };

  Form form;
  std::string value_name;
  /// Throws std::invalid_argument with what the value must be.
  std::function<void(TrainOptions&, const std::string&)> read;
  /// Nothing where the option is not set.
  std::function<std::vector<std::string>(const TrainOptions&)> show;
  /// Whether a text, like paths, may be given several times.
  bool adds_up = false;
};

/// One row serves the command line, --help, config files, and the comparison at a resume.
struct OptionSpec {
  /// Whether a resumed run must keep it, because it touches the arithmetic.
  enum OnResume { fixed, free };

  std::string name;
  OnResume on_resume;
  OptionCodec codec;
  std::string help;
};

struct OptionSection {
  std::string title;
  std::vector<OptionSpec> options;
};

const std::vector<OptionSection>& option_sections();
const std::vector<OptionSpec>& all_options();

/// The default as --help shows it; empty where there is none.
std::string default_of(const OptionSpec& option);

/// Options as the user gave them: each name with its values, still as text.
using Settings = std::map<std::string, std::vector<std::string>>;

}  // namespace codistill
