#include "codistill/weights/stored_weights.hpp"

#include <cmath>
#include <set>

#include "codistill/checkpoint/format.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/sites/exchange.hpp"
#include "codistill/storage/run_files.hpp"
#include "codistill/storage/safetensors.hpp"
#include "codistill/weights/adapters.hpp"
#include "codistill/weights/shards.hpp"
#include "codistill/weights/target_layer.hpp"

namespace codistill {
namespace {

/// What all stored names begin with, if without it one is the model's first. DistributedDataParallel and
/// torch.compile put "module." and "_orig_mod." before the names of a state_dict.
std::string common_prefix(const StoredWeights& stored, const std::string& first_name) {
  for (const TensorSpec& candidate : stored.tensors) {
    if (!candidate.name.ends_with("." + first_name)) continue;
    std::string prefix = candidate.name.substr(0, candidate.name.size() - first_name.size());
    if (std::ranges::all_of(stored.tensors,
                            [&](const TensorSpec& other) { return other.name.starts_with(prefix); }))
      return prefix;
  }
  return "";
}

/// The first values tell, since tensors that were trained apart differ everywhere.
void require_tied(const StoredWeights& stored, const std::string& first, const std::string& second) {
  const Range start{0, std::min<Index>(element_count(stored.shape_of(first)), 1 << 16)};
  if (stored.shape_of(first) == stored.shape_of(second) &&
      stored.read(first, start) == stored.read(second, start))
    return;
  throw bad_input("{}: the tensors {} and {} differ, but this model ties them.", stored.source, first,
                  second);
}

std::string first_bytes(InputFile& file) { return file.text_at({0, std::min<Index>(file.size(), 16)}); }

/// Null unless the file is the weights of a Hugging Face folder.
const Architecture* architecture_of_folder(const LocalCopy& safetensors_file) {
  const Location file(safetensors_file.url());
  const auto settings =
      hub::is_weights_name(file.name()) ? hub::read_model_settings(file.parent()) : std::nullopt;
  return settings ? &architecture_of({settings->at("model").back()}) : nullptr;
}

}  // namespace

StoredWeights StoredWeights::in_hdf5(const hdf5::File& file, int team, bool merged) {
  const std::string folder = weights_folder(team), of_merge = fmt::format("teams/{}/sync/merged/", team);
  StoredWeights stored{{file.source()}, {}, true, hdf5::text_in(file.attributes(), kModelFiles)};
  // They keep the file open, so it may be pruned from its run in the meantime.
  const auto datasets = std::make_shared<std::map<std::string, hdf5::Dataset>>();
  for (const std::string& path : file.dataset_names()) {
    if (!path.starts_with(folder) || path.ends_with(safetensors::kBatchCounter)) continue;
    const std::string name = path.substr(folder.size());
    const hdf5::Dataset& dataset =
        datasets->emplace(name, file.dataset(merged && file.has(of_merge + name) ? of_merge + name : path))
            .first->second;
    stored.tensors.push_back({name, dataset.shape()});
  }
  stored.read = [datasets](const std::string& name, Range elements) {
    std::vector<float> values(elements.count);
    datasets->at(name).read(elements, hdf5::Type::float32, values.data());
    return values;
  };
  return stored;
}

StoredWeights StoredWeights::in_file(const LocalCopy& file) {
  const std::shared_ptr<InputFile> input = Location(file.path()).open();
  // The first release wrote safetensors under any name.
  if (is_onnx_name(file.url()) && !safetensors::looks_like(first_bytes(*input))) {
    OnnxFile onnx = read_onnx(Location(file.url()));  // Not the copy, which lacks the data file beside it.
    return {std::move(onnx.weights), std::move(onnx.read), false, {},
            std::move(onnx.graph),   onnx.scales_bytes};
  }
  StoredWeights stored = file_name(file.url()) == hub::kShardIndexName ? open_shards(Location(file.url()))
                                                                       : open_safetensors(input, file.url());
  if (file_name(file.url()) == hub::kAdapterWeightsName)
    return as_peft_adapter(stored, Location(file.url()).parent());
  if (const auto folder = hub_folder_of(file)) stored.model_files = hub::read_companion_files(*folder);
  const Architecture* of_folder = architecture_of_folder(file);
  if (of_folder != nullptr && of_folder->name_of_hub_tensor != nullptr)
    stored = renamed(stored, of_folder->name_of_hub_tensor);
  return without_target_scaling(std::move(stored));
}

TensorNames match_tensors(const StoredWeights& stored, const ModelSpec& spec, const Model& model,
                          bool may_lack_last_layer) {
  if (const auto match = architecture_of(spec).match_tensors; match != nullptr && !stored.is_hdf5)
    return match(stored.tensors.all(), spec, stored.source);
  const std::vector<Parameter>& parameters = model.graph().parameters();
  if (parameters.empty()) return {};
  const std::string prefix =
      common_prefix(stored, architecture_of(spec).name_in_exports(parameters.front().name));
  const auto constants_of = architecture_of(spec).constant_tensors;
  const auto constants =
      constants_of != nullptr ? constants_of(spec) : std::map<std::string, ConstantTensor>();
  std::vector<std::string> missing, unexpected;
  const auto own_name = architecture_of(spec).tensor_name;
  // Checkpoints, and the exports of earlier releases, have the model's own names.
  std::map<std::string, std::string> from_exported;
  std::set<std::string_view> known_names;
  for (const Parameter& parameter : parameters) {
    known_names.insert(parameter.name);
    from_exported[architecture_of(spec).name_in_exports(parameter.name)] = parameter.name;
  }
  for (const auto& [name, constant] : constants)
    from_exported[architecture_of(spec).name_in_exports(name)] = name;
  // A graph's own file may hold weights for a branch that it does not take.
  bool is_own_file = !spec.graph.empty() && stored.graph == spec.graph;
  if (!spec.graph.empty() && !stored.graph.empty() && !is_own_file)
    failure_of([&] { is_own_file = giving_logits(stored.graph, "") == spec.graph; });
  TensorNames names;
  for (const TensorSpec& tensor : stored.tensors) {
    std::string own = own_name != nullptr ? own_name(tensor.name) : tensor.name.substr(prefix.size());
    if (const TensorNames& tied = architecture_of(spec).tied_tensors;
        tied.contains(own) && !known_names.contains(own))
      own = tied.at(own);
    if (from_exported.contains(own)) own = from_exported.at(own);
    if (!known_names.contains(own)) {
      if (!constants.contains(own) && !is_own_file) unexpected.push_back(tensor.name);
    } else if (const auto [known, is_new] = names.emplace(own, tensor.name); !is_new) {
      require_tied(stored, known->second, tensor.name);
    }
  }
  for (const Parameter& parameter : parameters) {
    if (!names.contains(parameter.name) && parameter.role != Parameter::base)
      missing.push_back(parameter.name);
  }
  const bool is_backbone = may_lack_last_layer && !names.empty() && missing == model.graph().last_layer();
  if ((missing.empty() || is_backbone) && unexpected.empty()) return names;
  for (std::string& name : unexpected) name = excerpt(name);
  throw bad_input("{} holds another model than this one ({}): it {}{}{}. Compare --model and its options.",
                  stored.source, architecture_of(spec).describe(spec),
                  missing.empty() ? "" : "lacks " + format_list(missing, 3),
                  missing.empty() || unexpected.empty() ? "" : ", and ",
                  unexpected.empty() ? "" : "also has " + format_list(unexpected, 3));
}

std::vector<std::string> unfitting_last_layer(const StoredWeights& stored, const TensorNames& names,
                                              const Model& model, bool for_other_classes) {
  const Graph& graph = model.graph();
  const std::vector<std::string> layer = graph.last_layer();
  const bool fits = !for_other_classes && names.contains(layer.front()) &&
                    std::ranges::all_of(layer, [&](const std::string& name) {
                      return !names.contains(name) ||
                             stored.shape_of(names.at(name)) ==
                                 std::ranges::find(graph.parameters(), name, &Parameter::name)->shape;
                    });
  // Of a model with one layer, nothing would be left to load.
  return fits || layer.size() == graph.parameters().size() ? std::vector<std::string>() : layer;
}

void require_shape(const StoredWeights& stored, const std::string& name, const Shape& shape) {
  const Shape found = stored.shape_of(name);
  if (found == shape) return;
  std::string advice = "Compare the model's options and the data.";
  if (found.size() > 2 && found.size() == shape.size() && found[0] == shape[0]) {  // A convolution.
    advice = found[1] != shape[1]
                 ? fmt::format("These weights take samples of {}.", counted(found[1], "channel"))
                 : "Compare --kernel or --stem.";
  } else if (name.ends_with("wpe.weight") && found.size() == 2 && found[1] == shape[1]) {
    advice = fmt::format("Pass --max-context {0}, and a --context of at most {0}.", found[0]);
  }
  throw bad_input("{}: the tensor {} has the shape {}, but this model needs {}. {}", stored.source, name,
                  format_shape(found), format_shape(shape), advice);
}

void read_in_pieces(const StoredWeights& stored, const std::string& name,
                    const std::function<void(Range, std::span<const float>)>& take) {
  for (const Range piece : hdf5::pieces_of({0, element_count(stored.shape_of(name))}, hdf5::Type::float64)) {
    const std::vector<float> values = stored.read(name, piece);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      throw bad_input("{}: the tensor {} holds NaN, or values too large for float32.", stored.source, name);
    take(piece, values);
    heartbeat();
  }
}

std::uint64_t load_weights(const StoredWeights& stored, const TensorNames& names, const Weights& weights,
                           const Console& console, const std::vector<std::string>& keep) {
  Hasher hasher;
  for (const int number : weights.model().stored_order()) {
    const Parameter& tensor = weights.model().graph().parameters()[number];
    if (std::ranges::count(keep, tensor.name) > 0) continue;
    if (!names.contains(tensor.name)) {
      zero(weights.stored(number));
      visit_on_host(weights.stored(number), [&](auto zeros) { hasher.add(std::as_bytes(zeros)); });
      console.info("{} has nothing for {}, so that starts at 0.", stored.source, tensor.name);
      continue;
    }
    const std::string& name = names.at(tensor.name);
    require_shape(stored, name, tensor.shape);
    read_in_pieces(stored, name, [&](Range piece, std::span<const float> values) {
      hasher.add(std::as_bytes(values));
      write_from_host(values, weights.stored(number).subspan(piece));
    });
  }
  weights.update_working_copy();
  return hasher.value();
}

std::optional<Location> hub_folder_of(const LocalCopy& safetensors_file) {
  const Architecture* architecture = architecture_of_folder(safetensors_file);
  if (architecture == nullptr || !architecture->is_language_model) return std::nullopt;
  return Location(safetensors_file.url()).parent();
}

std::optional<std::string> weights_file_named_by(const std::string& url) {
  const Location location(url);
  const auto status = location.status();
  if (status && status->is_folder) {
    if ((location / kCheckpointsName).exists()) return std::nullopt;
    for (const char* name : {hub::kAdapterWeightsName, hub::kWeightsName, hub::kShardIndexName}) {
      if (const Location inside = location / name; inside.exists()) return inside.url();
    }
    if (Exchange::is_at(url))
      throw bad_input("{} is the sites' exchange. Save its model with `codistill export` first.",
                      location.url());
    const bool is_adapter = (location / hub::kAdapterConfigName).exists();
    if (!is_adapter && !(location / hub::kConfigName).exists()) return std::nullopt;
    throw bad_input(
        "{} has no {}. Download that file too, or save the model as safetensors with save_pretrained.",
        location.url(), is_adapter ? hub::kAdapterWeightsName : hub::kWeightsName);
  }
  if (const auto path = location.local_path(); !status || (path && !is_regular_file(*path)))
    return std::nullopt;
  const std::string start = first_bytes(*location.open());
  if (start.starts_with("PK\3\4") && !is_onnx_name(url)) {
    throw bad_input(
        "{} is a zip archive, as torch.save writes them, but weights are read from HDF5 and safetensors. "
        "Save it with safetensors.torch.save_file(model.state_dict(), path).",
        location.url());
  }
  const bool is_one = safetensors::looks_like(start) || location.name() == hub::kShardIndexName ||
                      ((url.ends_with(".safetensors") || is_onnx_name(url)) && !start.starts_with("\x89HDF"));
  return is_one ? std::optional(url) : std::nullopt;
}

}  // namespace codistill
