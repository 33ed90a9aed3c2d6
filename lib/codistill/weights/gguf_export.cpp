#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/text/bpe.hpp"
#include "codistill/weights/saved_model.hpp"

namespace codistill {
namespace {

/// A tensor of the file, and how it differs from the model's.
struct GgufTensor : gguf::Entry {
  std::string stored_name;
  bool is_transposed = false;
  Index head_size = 0;  ///< Unless it is 0, the two halves of each head's rows are interleaved.
};

GgufTensor tensor_for(const TensorSpec& own, const std::string& stored_name, const GgufModel& model,
                      const Architecture& architecture) {
  GgufTensor tensor{{own.name, own.shape}, stored_name};
  for (const auto& [from, to] : model.renamings) tensor.name = replaced(tensor.name, from, to);
  tensor.is_transposed =
      architecture.has_transposed_weights && tensor.name.starts_with("blk.") && own.shape.size() == 2;
  if (tensor.is_transposed) std::swap(tensor.shape[0], tensor.shape[1]);
  if (tensor.name.find(".attn_q.") != std::string::npos || tensor.name.find(".attn_k.") != std::string::npos)
    tensor.head_size = model.interleaved_head_size;
  return tensor;
}

void write_tensor(const StoredWeights& stored, const GgufTensor& tensor, const OpenFile& to) {
  if (!tensor.is_transposed && tensor.head_size == 0)
    return read_in_pieces(stored, tensor.stored_name,
                          [&](Range, std::span<const float> values) { to.write_values(values); });
  const Index size = element_count(tensor.shape), rows = tensor.shape[0], columns = size / rows;
  const std::vector<float> values = stored.read(tensor.stored_name, {0, size});
  std::vector<float> moved(size);
  for (Index row = 0; row < rows; ++row) {
    const Index in_head = tensor.head_size > 0 ? row % tensor.head_size : 0;
    const Index source = row - in_head + in_head % 2 * (tensor.head_size / 2) + in_head / 2;
    for (Index c = 0; c < columns; ++c)
      moved[row * columns + c] = values[tensor.is_transposed ? c * rows + row : source * columns + c];
  }
  to.write_values(moved);
}

}  // namespace

void write_gguf(const SavedModel& model, const std::string& path) {
  const ModelSpec& spec = model.specs.front();
  const Architecture& architecture = architecture_of(spec);
  if (architecture.describe_in_gguf == nullptr)
    throw bad_input("GGUF is for language models, but {} is none. Name a .safetensors or .onnx file.",
                    model.description());
  const GgufModel described = architecture.describe_in_gguf(spec);
  gguf::Metadata metadata = gguf_vocabulary(*model.data.tokens.text, spec.outputs);
  metadata.insert({{"general.architecture", described.architecture}, {"general.file_type", Index{0}}});
  for (const auto& [key, value] : described.settings) metadata[described.architecture + "." + key] = value;

  const StoredWeights& stored = model.weights.front();
  const Model built(spec.build());
  const TensorNames names = match_tensors(stored, spec, built);
  std::vector<GgufTensor> tensors;
  for (const Parameter& parameter : built.graph().parameters()) {
    require_shape(stored, names.at(parameter.name), parameter.shape);
    tensors.push_back(tensor_for(parameter, names.at(parameter.name), described, architecture));
  }
  std::vector<gguf::Entry> entries(tensors.begin(), tensors.end());
  if (!described.rope_divisors.empty())
    entries.push_back({"rope_freqs.weight", {std::ssize(described.rope_divisors)}});

  OutputFile(path, model.files()).write([&](const OpenFile& file) {
    file.write(gguf::format_header(metadata, entries));
    for (std::size_t i = 0; i < entries.size(); ++i) {
      i < tensors.size() ? write_tensor(stored, tensors[i], file)
                         : file.write_values(described.rope_divisors);
      file.write(gguf::padding_after(element_count(entries[i].shape) * Index{sizeof(float)}));
    }
  });
}

}  // namespace codistill
