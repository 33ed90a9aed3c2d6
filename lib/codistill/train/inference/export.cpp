#include "codistill/train/inference/export.hpp"

#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/output_file.hpp"

namespace codistill {
namespace {

std::vector<safetensors::Tensor> tensors_of(const SavedModel& model, const std::string& folder) {
  std::vector<safetensors::Tensor> tensors;
  for (const auto& layer : Perceptron::layers_of(model.widths)) {
    for (const TensorSpec& tensor : layer) {
      tensors.push_back({tensor.name, model.reader.dataset(folder + tensor.name).shape()});
    }
  }
  return tensors;
}

safetensors::Metadata metadata_of(const SavedModel& model) {
  safetensors::Metadata metadata = model.meaning();
  metadata.insert({{"format", "pt"},  // Loaders of the PyTorch world look for it.
                   {"codistill_format", "1"},
                   {"architecture", "perceptron"},
                   {"widths", format_shape(model.widths)},
                   {"task", metadata.at("classes") == "[]" ? "regress" : "classify"},
                   {"team", std::to_string(model.teams.front())},
                   {"step", std::to_string(model.reader.number("step"))}});
  return metadata;
}

void copy_values(const hdf5::Dataset& from, const OpenFile& to) {
  hdf5::Dataset::for_each_piece({0, element_count(from.shape())}, hdf5::Type::float32, [&](Range piece) {
    std::string bytes(piece.count * sizeof(float), '\0');
    from.read(piece, hdf5::Type::float32, bytes.data());
    to.write(bytes);
  });
}

}  // namespace

CommandResult export_model(const ModelChoice& choice, const std::string& output) {
  Pulse pulse;
  const SavedModel model(open_checkpoint(choice.url, choice.pick, pulse, Console(true)), choice);
  const std::string folder = weights_folder(model.teams.front());
  const auto tensors = tensors_of(model, folder);
  OutputFile(output, model.files()).write([&](const OpenFile& file) {
    file.write(safetensors::format_header(tensors, metadata_of(model)));
    for (const auto& tensor : tensors) copy_values(model.reader.dataset(folder + tensor.name), file);
  });
  const auto parameters = static_cast<Index>(Perceptron::parameter_count(model.widths));
  return {
      fmt::format("Wrote {}: {}, from {}.", output, counted(parameters, "parameter"), model.description()),
      json_text({{"output", output},
                 {"parameters", parameters},
                 {"checkpoint", model.reader.path()},
                 {"step", model.reader.number("step")},
                 {"team", model.teams.front()}},
                2)};
}

}  // namespace codistill
