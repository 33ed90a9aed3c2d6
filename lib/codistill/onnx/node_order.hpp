#pragma once

#include "codistill/onnx/tensor_data.hpp"

namespace codistill::importing {

/// Leaves one list of nodes, without branches, in which each comes after those that write its inputs.
void put_nodes_in_order(proto::GraphProto& graph);

}  // namespace codistill::importing
