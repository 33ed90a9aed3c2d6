#pragma once

#include "codistill/onnx/importer.hpp"

namespace codistill::importing {

using ReadValues = std::function<std::vector<double>(const proto::TensorProto&)>;

/// Whether the graph begins by scaling an input as values from 0 to 255. Its nodes are in order.
bool scales_bytes(const proto::GraphProto& graph, const std::string& input, const ReadValues& read);

}  // namespace codistill::importing
