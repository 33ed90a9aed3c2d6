#pragma once

#include "codistill/nn/model.hpp"

namespace codistill {

enum class Mode { training, inference };

/// All that a Network does with one micro-batch, in order, and the buffers that each step touches. A tensor
/// that is recomputed has two buffers, which live at different times.
struct Schedule {
  static constexpr int kNone = -1;

  struct Buffer {
    enum Owner {
      arena,
      input,      ///< The caller's. Its number is that of the graph's input.
      output,     ///< The caller's: the graph's output, and after the loss its gradient.
      head_input  ///< In inference. It must outlast other networks' passes through a shared arena.
    };

    Index size;  ///< For each sample.
    DType dtype;
    Owner owner = arena;
  };

  /// The first step to reach a gradient writes it, and later ones add to it. So nothing needs zeroing.
  struct GradientBuffer {
    int buffer = kNone;
    bool accumulate = false;
  };

  struct Step {
    enum Kind {
      forward,
      recompute,
      loss,  ///< The output is complete. If it has an input, that buffer holds it and is copied out.
      backward,
      reduce,         ///< A bucket's gradients are complete.
      input_gradient  ///< So is that of one of the graph's inputs, in `grad_output`.
    };

    Kind kind;
    Index index = 0;               ///< Of the node, or of the bucket.
    std::vector<int> inputs = {};  ///< Buffers, as are the next three.
    int output = kNone, saved = kNone, grad_output = kNone;
    std::vector<GradientBuffer> grad_inputs = {};
    std::vector<bool> adds_to_parameters = {};  ///< Whether an earlier step has written each one's gradient.
  };

  Schedule(const Model& model, Mode mode);

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// The steps that run once for each chunk of the output: the head's passes, with the loss between them. In
  /// a graph without a head, they are all steps.
  Range chunked;
};

}  // namespace codistill
