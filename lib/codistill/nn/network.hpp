#pragma once

#include "codistill/compute/head_loss.hpp"
#include "codistill/nn/memory_plan.hpp"
#include "codistill/nn/weights.hpp"

namespace codistill {

/// The largest batch of a network.
struct BatchLimit {
  BatchLimit(Index samples = 0, Index packed = 0)  // NOLINT(google-explicit-constructor)
      : rows(samples), documents(packed) {}

  Index rows;       ///< Documents count as the samples of full length that their tokens would fill.
  Index documents;  ///< 0 unless batches are packed.
};

/// Runs a model's schedule on batches up to a limit. The caller owns the weights, the inputs
/// and the gradients, and the network all in between.
///
/// The output is a matrix [rows, width], and comes in chunks of rows if the graph has a head. A language
/// model's logits therefore never exist all at once.
class Network {
 public:
  /// Overwrites these rows of the output with their gradient.
  using Loss = std::function<void(Range rows, Floats outputs)>;

  /// The same for logits as the head's product leaves them, which saves a GPU two copies of them.
  using HeadLoss = std::function<void(const HeadLogits& logits)>;

  struct GradientSink {
    Floats gradients;  ///< Flat, in the model's layout.
    bool accumulate = false;
    /// Gets each bucket as soon as its gradients are final.
    std::function<void(const ParameterLayout::Bucket&)> on_complete = {};
    /// Gets that of each input which needs one. It lasts only until the call returns.
    std::function<void(ConstFloats)> on_input_gradient = {};
  };

  /// In training, operators that take statistics over the batch add them up with `sum_over_team`.
  Network(const Model& model, Mode mode, BatchLimit limit, SumOverTeam sum_over_team = {});

  /// For inference, one network for each model. They share one arena, so no two calls may overlap.
  static std::vector<Network> sharing_memory(std::span<const Model> models, BatchLimit limit);
  /// The bytes that each sample takes in such networks.
  static Index shared_bytes(std::span<const Model> models);

  /// The forward pass, with dropout and an update of the running statistics, the loss, and the backward pass.
  /// If there is a `head_loss`, the network may call that instead of `loss`.
  void train(const Weights& weights, const Batch& batch, DropoutKey key, const Loss& loss,
             const GradientSink& sink, const HeadLoss& head_loss = {}) {
    run_pass(weights, batch, key, loss, &sink, head_loss);
  }
  /// Only its forward pass and its loss. It changes no running statistic and no gradient.
  void measure(const Weights& weights, const Batch& batch, DropoutKey key, const Loss& loss,
               const HeadLoss& head_loss) {
    run_pass(weights, batch, key, loss, nullptr, head_loss);
  }

  /// Inference up to the head. The weights and the batch's memory must last until the last write_outputs().
  void start(const Weights& weights, const Batch& batch);
  /// Follows start(). Without a head, the rows must be all.
  void write_outputs(Range rows, Floats outputs);
  /// The two at once.
  void infer(const Weights& weights, const Batch& batch, Floats outputs);

 private:
  /// What networks may share.
  struct Scratch {
    Scratch(std::span<const Model> models, Mode mode, BatchLimit limit);

    DeviceBuffer<std::byte> arena;
    DeviceBuffer<float> workspace;
  };

  Network(const Model& model, Mode mode, BatchLimit limit, Scratch scratch);

  void run_pass(const Weights& weights, const Batch& batch, DropoutKey key, const Loss& loss,
                const GradientSink* sink, const HeadLoss& head_loss);
  void run(Range steps);
  void run_node(const Schedule::Step& step);
  void bind_gradients(const Schedule::Step& step);
  /// The values in the batch, of a tensor that has so many in a full sample.
  Index size_in_batch(Index of_sample) const;
  TypedSpan buffer(int number) const;
  Tensor tensor(int number, const Graph::Edge& edge, const Shape& row_shape) const;

  const Model& model_;
  Schedule schedule_;
  MemoryPlan plan_;
  Shape head_input_shape_, head_output_shape_;  ///< Of one row.
  Scratch scratch_;
  DeviceBuffer<float> constants_, own_outputs_;
  TypedBuffer head_input_;

  // The pass that is under way. These are members so that a step allocates nothing.
  const Weights* weights_ = nullptr;
  std::vector<ConstTypedSpan> inputs_;
  Index batch_ = 0;
  Index full_rows_ = 0;  ///< As BatchLimit::rows counts them.
  KeyValueCache cache_;  ///< What later nodes have of it.
  Range chunk_;          ///< Of the output's rows.
  bool is_in_head_ = false;
  TypedSpan outputs_;
  const Loss* loss_ = nullptr;
  const HeadLoss* head_loss_ = nullptr;  ///< Null unless it is the one to call.
  const GradientSink* sink_ = nullptr;   ///< Null in inference and in measure().
  OperatorCall call_;
  Gradients gradients_;
};

/// Verifies the forms in which a GPU will run a model, and lists them, as in "linear: cuBLASLt (49)".
/// On a CPU it is empty.
std::string verify_forms(const Model& model, Mode mode, BatchLimit limit);

}  // namespace codistill
