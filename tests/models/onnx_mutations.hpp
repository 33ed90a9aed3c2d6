#pragma once

#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

#include "models/onnx_support.hpp"

// Models that are valid protobuf, but whose graphs no exporter would write.
namespace codistill::testing {

/// The files that PyTorch exported, copied with their data files into a folder where they may be changed.
class OnnxSamples {
 public:
  OnnxSamples() {
    std::filesystem::copy(ONNX_SAMPLES, folder_.path());
    for (const char* name : {"encoder", "encoder-23", "field", "field-legacy", "mobilenet", "tagger",
                             "tokens", "unet", "unet-13", "volume"})
      files.push_back(Location(folder_ / (name + std::string(".onnx"))).read_text());
  }

  OnnxFile read(const std::string& bytes) const {
    const Location file(folder_ / "trial.onnx");
    std::ofstream(file.url(), std::ios::binary) << bytes;
    return read_onnx(file);
  }

  std::vector<std::string> files;

 private:
  ScratchFolder folder_;
};

/// With one to three nodes, attributes, shapes or small constants changed.
inline std::string with_mutated_graph(const std::string& file, std::mt19937& random) {
  proto::ModelProto model;
  model.ParseFromString(file);
  proto::GraphProto& graph = *model.mutable_graph();
  const auto any_of = [&](auto& list) -> auto& { return *std::next(list.begin(), random() % list.size()); };
  const auto number = [&]() -> std::int64_t {
    static const std::vector<std::int64_t> extremes{INT64_MIN, INT64_MAX, INT32_MAX,
                                                    INT32_MIN, 1 << 20,   1LL << 40};
    return random() % 4 == 0 ? any_of(extremes) : static_cast<std::int64_t>(random() % 10) - 3;
  };
  const auto change_list = [&](auto& list) {
    if (list.empty() || random() % 8 == 0) return list.Add(number());
    random() % 8 == 0 ? list.RemoveLast() : void(any_of(list) = number());
  };
  const auto change_tensor = [&](proto::TensorProto& tensor) {
    const std::size_t size =
        tensor.data_type() == proto::TensorProto::FLOAT ? sizeof(float) : sizeof(std::int64_t);
    if (tensor.raw_data().size() < size || random() % 4 == 0) return change_list(*tensor.mutable_dims());
    const std::int64_t integer = number();
    const float real = random() % 8 == 0 ? NAN : static_cast<float>(integer) / 2;
    char* address = tensor.mutable_raw_data()->data() + random() % (tensor.raw_data().size() / size) * size;
    size == sizeof(float) ? std::memcpy(address, &real, size) : std::memcpy(address, &integer, size);
  };
  static const auto operators = onnx_operators();
  for (auto changes = 1 + random() % 3; changes > 0; --changes) {
    proto::NodeProto& node = any_of(*graph.mutable_node());
    const auto kind = random() % 12;
    if (kind == 0) {
      change_tensor(any_of(*graph.mutable_initializer()));
    } else if (kind == 1) {
      auto& type = *graph.mutable_input(0)->mutable_type()->mutable_tensor_type();
      any_of(*type.mutable_shape()->mutable_dim()).set_dim_value(number());
    } else if (kind < 4) {
      node.set_op_type(any_of(operators).first);
      if (kind == 2) node.clear_attribute();
    } else if (kind == 4 && node.input_size() > 0) {
      node.mutable_input()->RemoveLast();
    } else if (kind < 7 || node.attribute_size() == 0) {
      const std::string other = any_of(graph.node()).output(0);
      (node.input_size() == 0 || kind == 5 ? *node.add_input() : any_of(*node.mutable_input())) = other;
    } else if (proto::AttributeProto& attribute = any_of(*node.mutable_attribute()); attribute.has_t()) {
      change_tensor(*attribute.mutable_t());
    } else {
      attribute.set_i(number());
      attribute.set_f(static_cast<float>(number()));
      change_list(*attribute.mutable_ints());
    }
  }
  return model.SerializeAsString();
}

/// For samples that have the shape which the file asks for.
inline ModelSpec spec_for_own_shape(const OnnxFile& file) {
  Shape shape = inputs_of_onnx(file.graph).front().shape;
  for (Index& extent : shape) extent = extent == 0 ? 4 : extent;
  return spec_of(file, shape);
}

}  // namespace codistill::testing
