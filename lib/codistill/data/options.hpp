#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "codistill/compute/augment.hpp"
#include "codistill/compute/loss_kernels.hpp"
#include "codistill/config/option.hpp"
#include "codistill/data/normalization.hpp"
#include "codistill/data/token_format.hpp"

namespace codistill {

/// What the labels are read as. tasks/ has the Task that goes with each kind.
enum class TaskKind { automatic, classify, regress, multi_label, language_model };

/// As --task takes them, in the same order.
inline std::vector<std::string> task_names() {
  return {"auto", "classify", "regress", "multi-label", "language-model"};
}
inline std::string name_of(TaskKind task) { return task_names().at(static_cast<std::size_t>(task)); }

/// `automatic` for a name that is none of them.
inline TaskKind task_named(const std::string& name) {
  const std::vector<std::string> names = task_names();
  return static_cast<TaskKind>((std::ranges::find(names, name) - names.begin()) % names.size());
}

/// As --loss takes them, in the order of TaskLoss.
inline std::vector<std::string> loss_names() { return {"cross_entropy", "bce", "mse", "l1", "huber"}; }
inline std::string name_of(TaskLoss loss) { return loss_names().at(static_cast<std::size_t>(loss)); }
/// Nothing for any other text.
std::optional<TaskLoss> loss_named(const std::string& name);

enum class Missing { error, impute };
enum class MissingTargets { error, skip };
enum class NormalizeTargets { none, standard };

/// How to read a data set, for every command that reads one. Empty texts stand for the usual choices.
struct SourceOptions {
  std::string features;  ///< This and the other lists have commas between their names.
  std::string labels;
  std::string ignore;
  std::string encoding;
  std::string categorical = {};
  Missing missing = Missing::error;
  std::optional<MissingTargets> missing_targets = {};
  std::string sample_weights = {};
  std::string keep_columns = {};
  std::string token_dtype = {};  ///< Of raw tokens.
  std::string accept = {};       ///< Names of objections.
};

/// With `of_run`, --help says that the defaults are those of a training run.
Options options_of(SourceOptions& options, bool of_run = false);
/// Those that only a training set is read with. For other sets, the training has decided.
Options training_set_options(SourceOptions& options);
Option keep_columns_option(SourceOptions& options, const std::string& help);
Option ignore_index_option(std::optional<Index>& label, bool of_run = false);
/// One of loss_names(), or an ONNX file.
Option loss_option(std::string& loss);
Option accept_option(std::string& accepted);
/// "balanced", or a weight for each class.
Option class_weights_option(std::string& weights);

/// What a sample's axes are. Each is empty where the data decides.
struct LayoutOptions {
  Shape input_shape;
  std::string layout;
  /// Whether the data has decided them since. A run's config.toml leaves those out, so that it can serve
  /// other data.
  bool shape_is_found = false, layout_is_found = false;

  void take_found(const SampleLayout& found) {
    *this = {found.shape, found.axes, input_shape.empty(), layout.empty()};
  }
  void forget_found() { *this = {shape_is_found ? Shape() : input_shape, layout_is_found ? "" : layout}; }
};

Options options_of(LayoutOptions& options);
Option augment_option(AugmentOptions& augment);

/// The options of `train` that say which rows a team trains on.
struct DataOptions : SourceOptions, LayoutOptions {
  std::vector<std::string> data;
  std::string test_data;
  std::string validation_data;
  std::string unlabelled_data;
  std::optional<double> data_memory;
  TaskKind task = TaskKind::automatic;
  Normalize normalize = Normalize::automatic;
  NormalizeTargets normalize_targets = NormalizeTargets::none;
  std::string class_weights;
  std::string classes;
  std::string loss;  ///< Empty for the task's.
  std::optional<Index> ignore_index;
  Index share_min_rows = 10;
  double validation_fraction = 0;
  bool split_data = false;
  bool no_shuffle = false;
  Index patience = 0;  ///< It asks for the validation split of --data, if no other rows validate.
  Index data_seed = 12345;
  Index batch_size = 128;
  AugmentOptions augment;

  bool has_own_loss() const { return !loss.empty() && !loss_named(loss); }
  bool has_data_for_each_team() const { return data.size() > 1; }
  const std::string& data_of(int team) const { return data[has_data_for_each_team() ? team : 0]; }
};

}  // namespace codistill
