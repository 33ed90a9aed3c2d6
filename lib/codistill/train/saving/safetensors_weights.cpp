#include "codistill/train/saving/safetensors_weights.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/report/linear_layers.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/hdf5_dataset.hpp"

namespace codistill {
namespace {

safetensors::ReadBytes bytes_of_file(InputFile& file) {
  return [&file](Range range) {
    std::string bytes(range.count, '\0');
    file.read(range.first, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  };
}

void require_same_widths(const std::vector<safetensors::LinearLayer>& layers, const State& model,
                         const std::string& place) {
  Shape theirs{layers.front().weight.shape[1]};
  for (const auto& layer : layers) theirs.push_back(layer.weight.shape[0]);
  Shape ours{model.tensors.front().shape[1]};
  for (std::size_t i = 0; i < model.tensors.size(); i += 2) ours.push_back(model.tensors[i].shape[0]);
  if (theirs == ours) return;
  const std::string hidden = fmt::format("{}", fmt::join(theirs.begin() + 1, theirs.end() - 1, ","));
  throw bad_input("{} holds a model of the widths {}, but this run's are {}. {}", place, format_shape(theirs),
                  format_shape(ours),
                  theirs.front() == ours.front() && theirs.back() == ours.back()
                      ? fmt::format("Pass --hidden {}.", hidden.empty() ? "none" : hidden)
                      : "The first must be the data's features, and the last its classes or targets.");
}

}  // namespace

bool is_safetensors(const LocalCopy& file) {
  if (!is_regular_file(file.path())) return false;
  const auto input = Location(file.path()).open();
  const std::string start = bytes_of_file(*input)({0, std::min<Index>(input->size(), 16)});
  if (start.starts_with("PK\3\4")) {
    throw bad_input(
        "{} is a zip archive, as torch.save writes them, but --init-from reads HDF5 and safetensors. Save it "
        "with "
        "safetensors.torch.save_file(model.state_dict(), path).",
        file.url());
  }
  return safetensors::looks_like(start) ||
         (file.path().ends_with(".safetensors") && !start.starts_with("\x89HDF"));
}

safetensors::Metadata read_safetensors_weights(const LocalCopy& file, const State& model, Pulse& pulse,
                                               const Console& console) {
  const auto input = Location(file.path()).open();
  const safetensors::ReadBytes read = bytes_of_file(*input);
  const safetensors::Header header = safetensors::read_header(read, input->size(), file.url());
  const auto layers = safetensors::linear_layers(header, file.url());
  require_same_widths(layers, model, file.url());

  const auto fill = [&](const safetensors::Tensor& tensor, Floats to) {
    hdf5::Dataset::for_each_piece({0, to.size()}, hdf5::Type::float64, [&](Range piece) {
      const std::vector<float> values = safetensors::read_values(read, tensor, piece);
      if (!std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); })) {
        throw bad_input("the tensor {} of {} holds NaN, or values too large for float32.",
                        excerpt(tensor.name), file.url());
      }
      copy_to_device(values, to.window(piece));
      pulse.beat();
    });
  };
  for (std::size_t i = 0; i < layers.size(); ++i) {
    fill(layers[i].weight, model.tensors[2 * i].values);
    if (layers[i].bias) {
      fill(*layers[i].bias, model.tensors[2 * i + 1].values);
    } else {
      zero(model.tensors[2 * i + 1].values);
      console.info("Layer {} of {} has no bias, so this run's starts at 0.", i, file.url());
    }
  }
  return header.metadata;
}

}  // namespace codistill
