#pragma once

#include "codistill/nn/graph.hpp"

// Models are written plainly, in float32, and these change a finished graph. They run in this order, and each
// is a file in passes/.
namespace codistill {

/// The parameters of LoRA for the linear layer with this weight: "layer.lora_A.weight" and
/// "layer.lora_B.weight".
std::array<std::string, 2> adapter_names(const std::string& weight);

/// LoRA (Hu et al., 2021), as PEFT adds it to "all-linear": each linear layer but the head gets A [rank, in]
/// and B [out, rank], which starts at 0. All other parameters become the base.
void add_adapters(Graph& graph, Index rank, double alpha);

/// Freezes the parameters that the patterns name. A norm with a frozen statistic behaves as in evaluation. A
/// pattern that names nothing is bad input.
void freeze(Graph& graph, const std::vector<std::string>& patterns);

/// For each tensor, whether a pattern is its name or that of a module that holds it, perhaps with wildcards.
/// Throws as freeze() does.
std::vector<bool> match_frozen(const std::vector<std::string>& patterns,
                               const std::vector<std::string>& names);

/// Merges each node into the one before it, where that can do its work and nothing else reads the tensor
/// between them.
void fuse(Graph& graph);

/// As torch.autocast with bfloat16: gives each tensor and parameter the dtype that Operator::autocast asks
/// for, and adds casts between them. The output stays float32.
void autocast(Graph& graph);

/// Makes the backward pass run each block again, so that only the blocks' inputs are kept until then. A graph
/// that marks no blocks is cut into some.
void recompute(Graph& graph);

}  // namespace codistill
