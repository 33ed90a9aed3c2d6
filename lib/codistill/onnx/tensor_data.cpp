#include "codistill/onnx/tensor_data.hpp"

#include <cstring>

#include "codistill/core/text.hpp"
#include "codistill/onnx/onnx.hpp"
#include "codistill/storage/url.hpp"

namespace codistill::importing {
namespace {

using Proto = proto::TensorProto;

/// visit(T()) for the C++ type of an element.
template <class Visit>
auto with_element_type(Index data_type, const Visit& visit) {
  switch (data_type) {
    case Proto::FLOAT: return visit(0.0F);
    case Proto::DOUBLE: return visit(0.0);
    case Proto::INT64: return visit(std::int64_t{});
    case Proto::INT32: return visit(std::int32_t{});
    case Proto::INT16: return visit(std::int16_t{});
    case Proto::INT8: return visit(std::int8_t{});
    case Proto::UINT8:
    case Proto::BOOL: return visit(std::uint8_t{});
    default: break;
  }
  const bool is_known = data_type > 0 && data_type <= Proto::DataType_MAX &&
                        Proto::DataType_IsValid(static_cast<int>(data_type));
  throw bad_input("a tensor has the type {}, but models must compute in float32",
                  is_known
                      ? lower_case(std::string(Proto::DataType_Name(static_cast<Proto::DataType>(data_type))))
                      : std::to_string(data_type));
}

}  // namespace

Shape shape_of(const Proto& tensor) {
  Shape shape(tensor.dims().begin(), tensor.dims().end());
  checked_size(shape);
  return shape;
}

OnnxTensor::Type type_of(Index data_type) {
  const bool is_real = with_element_type(data_type, []<class T>(T) { return std::is_floating_point_v<T>; });
  return is_real ? OnnxTensor::real : data_type == Proto::BOOL ? OnnxTensor::boolean : OnnxTensor::integer;
}

Index bytes_of_values(const Proto& tensor) {
  return element_count(shape_of(tensor)) *
         with_element_type(tensor.data_type(), []<class T>(T) { return Index{sizeof(T)}; });
}

OnnxTensor constant_of(const Proto& tensor) {
  std::vector<double> values;
  const auto append = [&](const auto& list) { values.insert(values.end(), list.begin(), list.end()); };
  with_element_type(tensor.data_type(), [&]<class T>(T) {
    std::vector<T> raw(tensor.raw_data().size() / sizeof(T));
    if (!raw.empty()) std::memcpy(raw.data(), tensor.raw_data().data(), raw.size() * sizeof(T));
    append(raw);
  });
  append(tensor.float_data());
  append(tensor.double_data());
  append(tensor.int64_data());
  append(tensor.int32_data());
  return OnnxTensor::constant(std::move(values), shape_of(tensor), type_of(tensor.data_type()));
}

proto::ModelProto parse_graph(const std::string& graph) {
  proto::ModelProto model;
  if (!model.ParseFromString(graph) || model.graph().input_size() < 1 || model.graph().output_size() != 1 ||
      model.opset_import_size() != 1)
    throw bad_input("the stored ONNX graph is damaged.");
  return model;
}

std::string encoded_name(const std::string& name) {
  return name == "." ? "%2E" : percent_encoded(name, ":% ");
}

}  // namespace codistill::importing

// A percent sign is not encoded, so only what encoding can have written is decoded.
std::string codistill::decoded_name(const std::string& name) {
  std::string decoded;
  for (std::size_t at = 0; at < name.size(); ++at) {
    const std::string letter = name[at] == '%' ? from_hex(name.substr(at + 1, 2)) : "";
    const bool is_encoded = !letter.empty() && percent_encoded(letter, ":% ") == name.substr(at, 3);
    decoded += is_encoded ? letter.front() : name[at];
    at += is_encoded ? 2 : 0;
  }
  return name == "%2E" ? "." : decoded;
}
