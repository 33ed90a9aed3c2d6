#include "codistill/onnx/tensor_bytes.hpp"

#include <filesystem>

#include "codistill/core/text.hpp"
#include "codistill/storage/files.hpp"

namespace codistill::importing {
namespace {

/// Constants go into every checkpoint and export.
constexpr Index kMostConstantBytes = 40'000'000;

}  // namespace

std::string TensorBytes::read(const proto::TensorProto& tensor, Range bytes) {
  const Index size = bytes_of_values(tensor);
  if (tensor.data_location() != proto::TensorProto::EXTERNAL) {
    const std::string_view listed(reinterpret_cast<const char*>(tensor.float_data().data()),
                                  tensor.float_data_size() * sizeof(float));
    const std::string_view all = tensor.has_raw_data() ? std::string_view(tensor.raw_data()) : listed;
    if (std::ssize(all) != size)
      throw bad_input("the tensor {} has {}, but its shape needs {}", excerpt(tensor.name()),
                      counted(std::ssize(all), "byte"), size);
    return std::string(all.substr(bytes.first, bytes.count));
  }
  std::map<std::string, std::string> external{{"offset", "0"}, {"length", std::to_string(size)}};
  for (const auto& entry : tensor.external_data()) external[entry.key()] = entry.value();
  InputFile& file = open(external["location"]);
  const Index offset = parse_number<Index>(external["offset"]).value_or(-1);
  if (offset < 0 || offset > file.size() - size || parse_number<Index>(external["length"]) != size) {
    throw bad_input(
        "its data file {} does not hold the tensor {}. It is cut short, or belongs to another model",
        excerpt(external["location"]), excerpt(tensor.name()));
  }
  return bytes.count == 0 ? "" : file.text_at({offset + bytes.first, bytes.count});
}

void TensorBytes::take_in(proto::TensorProto& tensor) {
  constant_bytes_ += bytes_of_values(tensor);
  if (constant_bytes_ > kMostConstantBytes)
    throw bad_input("its buffers and constants take more than {}", format_bytes(kMostConstantBytes));
  if (tensor.data_location() == proto::TensorProto::EXTERNAL)
    tensor.set_raw_data(read(tensor, {0, bytes_of_values(tensor)}));
  tensor.clear_data_location();
  tensor.clear_external_data();
  constant_of(tensor);
}

InputFile& TensorBytes::open(const std::string& name) {
  if (files_.contains(name)) return *files_.at(name);
  const auto elsewhere = [&] {
    return bad_input("it keeps weights in {}, but they may lie only in a file beside the model",
                     excerpt(name));
  };
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of(std::string("/\\\0", 3)) != std::string::npos)
    throw elsewhere();
  const Location file = model_.parent() / name;
  if (!file.exists())
    throw bad_input("its weights lie in {}, which is missing. Copy that file too, and keep its name",
                    excerpt(name));
  if (const auto path = file.local_path()) {
    // A link may lead only to where the model's own link leads, as in the cache of the Hugging Face hub.
    namespace fs = std::filesystem;
    const bool is_beside = !fs::is_symlink(*path) || fs::canonical(*path).parent_path() ==
                                                         fs::canonical(*model_.local_path()).parent_path();
    if (!is_beside || !is_regular_file(*path)) throw elsewhere();
  }
  return *(files_[name] = file.open());
}

}  // namespace codistill::importing
