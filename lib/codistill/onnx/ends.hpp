#pragma once

#include "codistill/onnx/importer.hpp"

namespace codistill::importing {

using ReadValues = std::function<std::vector<double>(const proto::TensorProto&)>;

/// Whether the graph begins by scaling values from 0 to 255. Its nodes are in order.
bool scales_bytes(const proto::GraphProto& graph, const ReadValues& read);

}  // namespace codistill::importing
