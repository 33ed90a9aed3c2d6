#pragma once

#include <string>
#include <vector>

#include "codistill/compute/cast.hpp"
#include "codistill/compute/documents.hpp"
#include "codistill/compute/forms.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/metric_kernels.hpp"
#include "codistill/compute/window.hpp"
#include "codistill/core/tensor.hpp"

namespace codistill {

class OnnxBuilder;
struct Epilogue;

/// The tensors of one node, for one micro-batch. In the backward pass, those that the operator did not save
/// have their shape and dtype, but no memory.
struct OperatorCall {
  Index batch = 0;  ///< Samples.
  std::vector<ConstTensor> inputs;
  Tensor output;
  std::vector<TypedSpan> parameters;  ///< Only a running statistic may be written.
  TypedSpan saved;                    ///< batch · Saves::extra, for the backward pass. Empty in inference.
  Floats workspace;                   ///< All nodes share it, so nothing in it outlasts a pass.
  SumOverTeam sum_over_team;  ///< Empty on a rank that is its whole team. Every rank must make each call.
  bool is_training = false;
  bool is_recomputing = false;  ///< The pass has run before, so it must change no running statistic.
  DropoutKey key;
  Documents documents;  ///< If they are packed, each is a sample, and the tensors hold only their tokens.
  KeyValueCache cache;  ///< In generation: this node's part.
};

/// Where a gradient goes. A tensor's has that tensor's dtype, and a parameter's is float32.
struct Gradient {
  TypedSpan values;  ///< Empty if it is not needed.
  bool accumulate = false;

  /// Of a parameter.
  SumTarget as_sums() const { return {values.floats(), accumulate}; }

  /// For a gradient that has been computed elsewhere, in either dtype.
  void store(ConstTypedSpan gradient) const {
    const bool is_there = values.data().address() == gradient.data().address() && !accumulate;
    if (!values.empty() && !is_there) cast(gradient, values, accumulate);
  }
};

struct Gradients {
  TypedSpan output;  ///< The operator may overwrite it, unless it keeps_gradient().
  std::vector<Gradient> inputs;
  std::vector<Gradient> parameters;
};

/// What a backward pass reads. The memory of all else is reused once the forward pass is done with it.
struct Saves {
  bool inputs = false;
  bool inputs_if_trained = false;  ///< Only the gradient of its first parameter needs them.
  bool output = false;
  Index extra = 0;                      ///< Further values that the operator saves for each sample.
  bool extra_has_output_dtype = false;  ///< Otherwise they are float32.
};

/// The dtypes that an operator takes under --precision bf16. The autocast pass adds the casts that it needs.
struct Autocast {
  enum Compute {
    float32,
    bfloat16,  ///< As matrix products do. So is its first parameter.
    widest     ///< bfloat16 if all its inputs are, and otherwise float32.
  };

  Compute compute = float32;                         ///< The dtype of its inputs and its output.
  bool converts_inputs = false;                      ///< It reads inputs of either dtype.
  bool converts_output = false;                      ///< It writes either dtype, so a cast behind it can go.
  bool reads_bfloat16_weight = compute == bfloat16;  ///< Its first parameter. All others are float32.
};

/// What an operator needs to know to size its workspace.
struct WorkspaceQuery {
  Index batch;  ///< The answer must hold for smaller ones too.
  bool is_training;
  DType input_dtype, output_dtype;
  Index output_size;    ///< Of the batch.
  Index documents = 0;  ///< The most that are packed into it, if any.
};

/// What an operator asks of the way in which a team divides its batch.
struct BatchNeeds {
  /// Its result depends on the other rows of the team's micro-batch.
  bool has_batch_statistics = false;
  Index least_rows = 1;  ///< Of such a micro-batch.

  void add(const BatchNeeds& other) {
    *this = {has_batch_statistics || other.has_batch_statistics, std::max(least_rows, other.least_rows)};
  }
};

/// One node's arithmetic. It owns no memory, and knows nothing of ranks, buckets or checkpoints.
class Operator {
 public:
  virtual ~Operator() = default;

  /// Its kind, in profiles.
  virtual const char* name() const = 0;
  virtual Autocast autocast() const { return {}; }
  virtual Saves saves(const Shape& /*output_shape*/) const { return {}; }
  /// In floats.
  virtual Index workspace_size(const WorkspaceQuery& /*query*/) const { return 0; }
  /// How a GPU computes its passes, if that is by more than our own kernels.
  virtual std::vector<Form> forms(const WorkspaceQuery& /*query*/) const { return {}; }
  virtual BatchNeeds batch_needs() const { return {}; }
  /// The values that it keeps of a sample in a generator's cache.
  virtual Index cache_size() const { return 0; }
  virtual void forward(const OperatorCall& call) const = 0;
  virtual void backward(const OperatorCall& call, const Gradients& gradients) const = 0;
  /// Adds the nodes that compute it in evaluation, and returns the name of its output. No pass has run.
  virtual std::string to_onnx(OnnxBuilder& onnx) const;

  /// Whether its backward pass leaves the gradient of every input in that of the output. They can then share
  /// memory.
  virtual bool passes_gradient() const { return false; }
  /// Whether its backward pass only reads the gradient of its output.
  virtual bool keeps_gradient() const { return false; }
  /// Whether, as a head, it also takes an output that has its input's dtype and rows of padded_width().
  virtual bool takes_padded_output() const { return false; }

  /// Whether it is a linear layer or a convolution.
  virtual bool multiplies_by_weight() const { return false; }

  /// From now on it uses its running statistics in training too, and leaves them as they are.
  virtual void freeze_statistics() {}

  /// If it is a linear layer, it takes LoRA's A and B as two more parameters from now on, and adds
  /// scale · B A x to its product.
  virtual bool add_adapter(Index /*rank*/, float /*scale*/) { return false; }
  /// Takes over the work of `next`, which alone reads its output, if it can.
  virtual bool fuse(const Operator& /*next*/) { return false; }
  /// The two kinds of operator that another can take over describe themselves here.
  virtual const Epilogue* as_pointwise() const { return nullptr; }
  virtual const Window* as_max_pool() const { return nullptr; }
};

/// An activation followed by dropout, either of which may be absent, as the last stage of an operator.
struct Epilogue {
  Activation activation = Activation::none;
  float dropout_probability = 0;
  int dropout_stream = 0;

  /// Takes over the work of `next`, if the two make one epilogue.
  bool fuse(const Operator& next);

  Saves saves(const Shape& output_shape) const;
  /// The operator's kernel applies the activation, and writes its derivatives to call.saved. This follows it.
  void apply_dropout(const OperatorCall& call) const;
  /// Turns the gradient of the output into that of the values before the activation, in place. A bias gets
  /// the sums of that gradient's columns.
  void backward(const OperatorCall& call, TypedSpan grad_output, const Gradient& bias = {}) const;
  bool is_identity() const { return activation == Activation::none && dropout_probability == 0; }
};

}  // namespace codistill
