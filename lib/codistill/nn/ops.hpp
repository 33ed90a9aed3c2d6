#pragma once

#include "codistill/compute/norm_kernels.hpp"
#include "codistill/compute/strided.hpp"
#include "codistill/compute/unary.hpp"
#include "codistill/nn/graph.hpp"
#include "codistill/nn/window_options.hpp"

// What models are built from. Each function works like its namesake in PyTorch, and its operator is in ops/.
namespace codistill {

struct LinearOptions {
  bool bias = true;
  bool transposed = false;  ///< The weight is [in, out_features], as in transformers' Conv1D.
  double std_dev = 0;       ///< Unless it is 0, the weight starts normal with this std, and the bias at 0.
};

/// [..., in] to [..., out_features], with the parameters NAME.weight [out_features, in] and NAME.bias.
Value linear(const std::string& name, const Value& x, Index out_features, const LinearOptions& options = {});

Value activation(const Value& x, Activation kind);
Value dropout(const Value& x, double probability);

/// Both have one shape.
Value operator+(const Value& a, const Value& b);

/// Along the last axis, with NAME.weight and NAME.bias.
Value layer_norm(const std::string& name, const Value& x);

/// Along the last axis, with NAME.weight.
Value rms_norm(const std::string& name, const Value& x, double epsilon);

/// silu(gate) · up. Both have one shape, and no other reader.
Value swiglu(const Value& gate, const Value& up);

/// To int32, unless it is that already. What is no index becomes -1.
Value to_indices(const Value& x);
/// For the autocast pass: an operator that converts its input to its output's dtype.
std::unique_ptr<Operator> make_cast();

/// Tokens [...] to [..., width], with NAME.weight [vocabulary, width], which starts normal. The row
/// `padding` gets no gradient from it.
Value embedding(const std::string& name, const Value& tokens, Index vocabulary, Index width, double std_dev,
                Index padding = -1);
/// Adds the first rows of NAME.weight [positions, width] to x [length, width].
Value add_position_embedding(const std::string& name, const Value& x, Index positions, double std_dev);

/// [length, 3 · width] to [length, width]. A position has its queries, keys and values one after another.
Value causal_attention(const Value& qkv, Index heads, double dropout_probability);

struct AttentionHeads {
  Index heads, kv_heads;  ///< Neighbouring heads of the queries share one of the keys and values.
  Index window = 0;       ///< Unless it is 0, a position sees only so many, with itself.
};
/// The same for such heads, without dropout.
Value causal_attention(const Value& qkv, const AttentionHeads& heads);

/// From tokens [length] to the cosines, and then the sines, of each position times the frequencies.
Value rotary_angles(const Value& tokens, std::vector<float> frequencies);
/// Rotates each head of q and k by those angles, and puts the three side by side, as attention takes them.
Value rotary_qkv(const Value& q, const Value& k, const Value& v, const Value& angles);

/// Attention without dropout. A CPU is slow at this unless it is causal, with a scale of 1 / √(a head's
/// size).
Value attention(const Value& qkv, Index heads, bool is_causal, float scale);

/// These two are views, and add no node.
inline Value reshape(const Value& x, Shape shape) { return {x.graph, x.id, std::move(shape)}; }
inline Value flatten(const Value& x) { return reshape(x, {element_count(x.shape)}); }

// Unlike in PyTorch, the values of the functions below have their channels last, behind one to three spatial
// axes: [height, width, channels]. Their parameters have PyTorch's shapes.

Value to_channels_last(const Value& x);
Value to_channels_first(const Value& x);

struct ConvOptions {
  Index groups = 1;
  bool bias = true;
  bool kaiming_normal = false;  ///< Start from weights that are normal with a variance of 2 / fan_out.
};

/// With NAME.weight [out_channels, in_channels / groups, kernel, ...] and NAME.bias.
Value conv(const std::string& name, const Value& x, Index out_channels, const WindowOptions& sliding,
           const ConvOptions& options = {});

Value max_pool(const Value& x, const WindowOptions& sliding);
Value avg_pool(const Value& x, const WindowOptions& sliding);
/// To [channels].
Value global_avg_pool(const Value& x);

/// With NAME.weight, .bias, .running_mean and .running_var. In training it takes its statistics over the
/// team.
Value batch_norm(const std::string& name, const Value& x);
/// With NAME.weight and NAME.bias.
Value group_norm(const std::string& name, const Value& x, Index groups);

// The layers again, for a model whose parameters are given: first the weight, and then any bias. They check
// no shapes.

Value linear(const Value& x, const std::vector<Parameter>& parameters, bool is_transposed);
Value embedding(const Value& tokens, const Parameter& table, Index width, Index padding = -1);
/// Without a bias it is an RMS norm.
Value layer_norm(const Value& x, double epsilon, const std::vector<Parameter>& parameters);
/// No groups make it a batch norm, whose running mean and variance follow the bias.
Value norm(const Value& x, Index groups, NormOptions options, std::vector<Parameter> parameters);
Value conv(const Value& x, const Window& window, Index out_channels, Index groups,
           const std::vector<Parameter>& parameters);
/// x lies on the window's outputs, and the result on its inputs. The weight is [in, out / groups, kernel,
/// ...].
Value conv_transpose(const Value& x, const Window& window, Index out_channels, Index groups,
                     const std::vector<Parameter>& parameters);
/// An axis of the window may have any number of outputs, if each covers some input.
Value max_pool_over(const Value& x, const Window& window);
Value avg_pool_over(const Value& x, const Window& window);

// Arithmetic on whole tensors. These check no shapes either.

/// The elements at offset + Σ index · stride of a sample. A stride of 0 repeats them.
struct StridedView {
  /// Whether it is all of so many elements, in their order.
  bool is_all_of(Index size) const;

  Index offset = 0;
  Shape extents, strides;
};

/// A dense tensor of the view's extents. It adds no node where x already is that.
Value copy_view(const Value& x, const StridedView& view);
/// The same for a parameter, of which each sample gets a copy.
Value copy_view(Graph& graph, const Parameter& parameter, const StridedView& view);

Value concat(const std::vector<Value>& parts, Index axis);
/// Along the axes that are 1 in `shape`.
Value sum_to(const Value& x, const Shape& shape, bool is_mean);
/// Both have one rank, and axes of 1 are broadcast.
Value binary(Binary kind, const Value& a, const Value& b);
Value unary(Unary function, const Value& x);
/// Along the last axis.
Value softmax(const Value& x, bool is_log);
/// [..., m, k] by [..., k, n], with the same leading axes.
Value matmul(const Value& a, const Value& b);

struct SparseEntry {
  Index index;
  float weight;
};
using SparseRows = std::vector<std::vector<SparseEntry>>;
/// Each position along the axis becomes the weighted sum that its row lists. That gathers, pads and
/// interpolates.
Value resample(const Value& x, Index axis, const SparseRows& rows);

/// A unary function as an ONNX operator. A default of 0 means that it lacks that attribute.
struct UnaryForm {
  const char* type;
  Unary defaults;
  const char* beta_name = "beta";
};
std::span<const UnaryForm> unary_forms();

}  // namespace codistill
