#include "codistill/core/error.hpp"
#include "codistill/onnx/onnx.hpp"

namespace codistill {
namespace {

Error no_onnx() {
  return bad_input("this codistill was built without ONNX. Build it with -DCODISTILL_ONNX=ON.");
}

}  // namespace

OnnxFile read_onnx(const Location& /*file*/) { throw no_onnx(); }
std::string read_onnx_loss(const Location& /*file*/) { throw no_onnx(); }
std::vector<OnnxInput> inputs_of_onnx(const std::string& /*graph*/) { throw no_onnx(); }
std::string final_activation_of_onnx(const std::string& /*graph*/) { throw no_onnx(); }
std::string giving_logits(const std::string& /*graph*/, const std::string& /*name*/) { throw no_onnx(); }
ClassAxis class_axis_of_onnx(const std::string& /*graph*/, Index /*rank*/) { throw no_onnx(); }
std::string decoded_name(const std::string& name) { return name; }
std::map<std::string, ConstantTensor> buffers_of_onnx(const std::string& /*graph*/) { throw no_onnx(); }
Value import_onnx(const std::string& /*graph*/, const OnnxImport& /*options*/) { throw no_onnx(); }
std::map<std::string, bool> onnx_operators() { return {}; }
std::string serialize_onnx(const OnnxExport& /*model*/) { throw no_onnx(); }

}  // namespace codistill
