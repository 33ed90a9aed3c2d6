#pragma once

#include "codistill/config/values.hpp"
#include "codistill/models/model_spec.hpp"

namespace codistill {

/// `--model FOLDER` stands for the options of the folder's model, and for --init-from FOLDER. A run's config
/// has those, so nothing needs the folder once there is a checkpoint, unless it is the base of LoRA.
class ModelFolder {
 public:
  /// If `settings` name a folder, they get its architecture and --init-from in its place. The path of an ONNX
  /// file becomes absolute.
  static std::optional<ModelFolder> take_from(Settings& settings, bool is_for_a_team = false);

  const std::string& url() const { return url_; }

  /// Gives the options the folder's sizes. The user's `given` context and dropout stay, and any other size is
  /// bad input.
  void apply(ModelOptions& options, const Settings& given) const;

 private:
  ModelFolder(std::string url, Settings settings) : url_(std::move(url)), settings_(std::move(settings)) {}

  std::string url_;
  Settings settings_;
};

}  // namespace codistill
