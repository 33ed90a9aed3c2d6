#pragma once

#include <cstdint>

#include "codistill/compute/batch.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/model/layout.hpp"

namespace codistill {

/// An architecture and its working memory. The weights are the caller's, so one model can run any team's.
class Model {
 public:
  virtual ~Model() = default;

  virtual const Layout& layout() const = 0;
  virtual Index outputs() const = 0;
  virtual void initialize(Floats weights, std::uint64_t seed) const = 0;

  /// The training pass: with dropout, and keeping what backward() needs.
  virtual void forward(ConstFloats weights, const Batch& batch, DropoutKey key, Floats outputs) = 0;

  /// Without dropout. It may come between forward() and backward().
  virtual void predict(ConstFloats weights, const Batch& batch, Floats outputs) = 0;

  /// Writes (or adds) one bucket's gradients. Call it for each bucket, from the last to the first.
  virtual void backward(const Layout::Bucket& bucket, ConstFloats weights, const Batch& batch,
                        ConstFloats output_gradient, Floats gradients, bool accumulate) = 0;
};

}  // namespace codistill
