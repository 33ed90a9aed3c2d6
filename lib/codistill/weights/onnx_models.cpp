#include "codistill/weights/onnx_models.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/model_inputs.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/tasks/own_loss.hpp"

namespace codistill {
namespace {

std::string read_graph_of_loss(const std::string& url, const hdf5::Attributes& earlier) {
  const Location file(url);
  const OwnLoss stored = DataSpec::from_attributes(earlier).own_loss;
  return !file.exists() && stored ? stored.graph : read_onnx_loss(file);
}

}  // namespace

std::vector<InputArray> input_arrays_of(const std::string& graph) {
  std::vector<InputArray> arrays;
  for (const OnnxInput& input : inputs_of_onnx(graph))
    arrays.push_back(
        {.input = input.name, .index_limit = input.index_limit, .scales_bytes = input.scales_bytes});
  return arrays;
}

std::vector<RowPart> parts_of_inputs(const ModelSpec& spec, const std::vector<InputArray>& arrays) {
  const std::vector<OnnxInput> inputs = inputs_of_onnx(spec.graph);
  const auto order = match_inputs(input_arrays_of(spec.graph), arrays);
  if (!order) {
    throw bad_input("{} has {}, but the data has no array for each. Name them with --features.", spec.model,
                    counted(std::ssize(inputs), "input"));
  }
  std::vector<RowPart> parts;
  for (const Index number : *order)
    parts.push_back({layout_for_input(spec.model, inputs[parts.size()], arrays[number].shape),
                     columns_of_array(arrays, number).first});
  return parts;
}

OnnxModels::OnnxModels(const Group& world, const TrainOptions& options, const hdf5::Attributes& earlier)
    : teams_(options_of_all_teams(options)), scales_bytes_(teams_.size()), graphs_(teams_.size()) {
  for (int team = 0; team < std::ssize(teams_); ++team) {
    if (!is_onnx_name(teams_[team].model)) continue;
    const auto first = std::ranges::find(teams_, teams_[team].model, &TrainOptions::model) - teams_.begin();
    if (first == team) on_first_rank(world, [&] { graphs_[team] = read_graph(team, earlier); });
    graphs_[team] = first == team ? broadcast_value(world, graphs_[team]) : graphs_[first];
    scales_bytes_[team] = broadcast_value(world, scales_bytes_[first]);
  }
  if (options.has_own_loss()) {
    loss_graph_ = broadcast_result(world, [&] { return read_graph_of_loss(options.loss, earlier); });
    activation_of_run_ =
        broadcast_result(world, [&] { return DataSpec::from_attributes(earlier).own_loss.activation; });
  }
  if (options.distill == Distill::logit && is_onnx_name(options.model) && options.team_settings.empty() &&
      options.init_from.empty()) {
    warnings_.emplace_back(
        "with --distill logit, all teams start from the file's weights and see the same rows, so only "
        "dropout can make them differ. Export the model with other weights for --team 1:model=FILE, or use "
        "--distill weights.");
  }
}

std::string OnnxModels::read_graph(int team, const hdf5::Attributes& earlier) {
  const TrainOptions& options = teams_[team];
  const Location location(options.model);
  if (!location.exists() && earlier.contains("models")) {
    const std::vector<ModelSpec> specs = specs_from_json(hdf5::text_in(earlier, "models"), options.out);
    scales_bytes_[team] = options_in(earlier, options.out).normalize == Normalize::none ? 1 : 0;
    if (team < std::ssize(specs) && specs[team].model == location.name()) return specs[team].graph;
  }
  OnnxFile file = read_onnx(location);
  scales_bytes_[team] = file.scales_bytes ? 1 : 0;
  for (const auto& [text, objection] : file.warnings)
    warnings_.emplace_back(location.name() + " " + text, objection);
  if (!file.unsure.empty() && options.freeze.empty()) {
    warnings_.emplace_back(
        fmt::format("{} does not say whether the module has {} as parameters or as buffers, so they would be "
                    "trained. Name its buffers in --freeze.",
                    location.name(), format_list(file.unsure, 5)),
        Objection::buffers);
  }
  if (file.has_norms_in_evaluation && options.freeze.empty()) {
    warnings_.emplace_back(
        fmt::format("{} has batch norms that were exported in evaluation mode, which also drops dropout. "
                    "They would be trained all the same. Call model.train() before the export, or keep their "
                    "statistics with --freeze '*.running_mean'.",
                    location.name()),
        Objection::evaluation_mode);
  }
  return std::move(file.graph);
}

bool OnnxModels::has_channels(int team) const {
  if (graphs_[team].empty()) return architecture_of(teams_[team]).has_channels;
  const std::vector<OnnxInput> inputs = inputs_of_onnx(graphs_[team]);
  return inputs.size() == 1 &&
         (!teams_[team].layout.empty() || !teams_[team].input_shape.empty() || inputs[0].has_channels);
}

InputNeeds OnnxModels::input_needs() const {
  InputNeeds needs{.tokens = token_format_of(teams_.front()), .language_model = suggested_language_model()};
  needs.one_scales_bytes = std::ranges::count(scales_bytes_, 1) > 0;
  needs.all_scale_bytes = std::ranges::count(scales_bytes_, 0) == 0;
  for (int team = static_cast<int>(teams_.size()) - 1; team >= 0; --team) {
    needs.has_channels = needs.has_channels || has_channels(team);
    if (graphs_[team].empty()) continue;
    const std::vector<OnnxInput> inputs = inputs_of_onnx(graphs_[team]);
    const OnnxInput input = inputs.size() == 1 ? inputs.front() : OnnxInput();
    needs.index_limit = std::max(needs.index_limit, input.index_limit);
    needs.own_loss.activation = final_activation_of_onnx(graphs_[team]);
    if (inputs.size() >= needs.inputs.size()) needs.inputs = input_arrays_of(graphs_[team]);
    if (inputs.size() == needs.inputs.size() && inputs.size() > 1)
      needs.parts_for = [this, team](const Schema& schema) {
        return spec_of(team, {.schema = schema}, 0).parts;
      };
    needs.output_shape = [this, team](const DataSpec& data) {
      return spec_of(team, data, 0).build().output_shape();
    };
    needs.label_axes = [this, team](const DataSpec& data) {
      return label_axes_for(spec_of(team, data, 0), data.schema.label_shape());
    };
    if (input.has_channels)
      needs.layout_for = [this, team](const Shape& shape) {
        return architecture_of(teams_[team]).layout_for(spec_of(team, {}, 0), shape);
      };
  }
  const TrainOptions& run = teams_.front();
  if (needs.parts_for && (needs.has_channels || needs.index_limit > 0))
    throw bad_input(
        "all teams get the same rows, so a model of several inputs runs only beside others of its kind, or "
        "beside the default model.");
  if (needs.parts_for && (!run.layout.empty() || !run.input_shape.empty()))
    throw bad_input(
        "--layout and --input-shape are for a model of one input. Store each array with its axes.");
  if (!loss_graph_.empty()) add_needs_of_loss(needs);
  return needs;
}

void OnnxModels::add_needs_of_loss(InputNeeds& needs) const {
  const std::vector<OnnxInput> inputs = inputs_of_onnx(loss_graph_);
  needs.own_loss.graph = loss_graph_;
  needs.own_loss_takes_classes = inputs.back().index_limit > 0;
  needs.own_loss_outputs = inputs.front().shape;
  needs.own_loss_masks = masks_labels;
  if (!activation_of_run_.empty()) needs.own_loss.activation = activation_of_run_;
}

ModelSpec OnnxModels::spec_of(int team, const DataSpec& data, Index outputs) const {
  ModelSpec spec{teams_[team],  data.schema.sample_shape(),
                 outputs,       has_channels(team) ? data.layout.axes : "",
                 graphs_[team], data.positions()};
  spec.model = file_name(spec.model);  // An export should not tell where the file lay.
  spec.has_one_logit = data.has_one_logit && outputs > 0;
  if (spec.has_one_logit) spec.outputs = 1;
  if (spec.graph.empty()) return spec;
  if (inputs_of_onnx(spec.graph).size() > 1) spec.parts = parts_of_inputs(spec, data.schema.arrays);
  if (data.task != TaskKind::classify && data.task != TaskKind::multi_label) return spec;
  spec.graph = giving_logits(spec.graph, spec.model);
  spec.has_classes_last = data.class_axis == ClassAxis::last;
  return spec;
}

}  // namespace codistill
