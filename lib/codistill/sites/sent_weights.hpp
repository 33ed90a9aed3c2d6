// A model's weights as a site publishes them for --distill weights.
#pragma once

#include "codistill/nn/weights.hpp"
#include "codistill/sites/exchange.hpp"

namespace codistill {

/// One site's model, of which the frozen weights travel once, as float32, and the others every so many steps.
class SentWeights {
 public:
  struct Arrived {
    Index step;
    std::vector<float> values, frozen;  ///< The latter only if they were asked for.
    bool is_withdrawn = false;  ///< The site has diverged, so its earlier weights must not be used either.
  };

  SentWeights(const Model& model, DType dtype);

  Message message_of(const Weights& weights, bool frozen) const;
  bool has_frozen() const { return !frozen_.empty(); }
  /// The site's newest weights that are whole, if they are of a later step than `after`. Weights that cannot
  /// be used are bad input.
  std::optional<Arrived> fetch(const Exchange& exchange, const std::string& site, Index after,
                               bool with_frozen) const;
  /// visit(the parameter's number, its tensor, its values)
  void for_each(const Arrived& arrived,
                const std::function<void(int, const TensorSpec&, std::span<const float>)>& visit) const;

 private:
  using Tensors = std::map<int, TensorSpec>;  ///< By their parameters' numbers.

  std::optional<std::vector<float>> read(const Exchange& exchange, const std::string& site,
                                         const std::string& name, bool frozen) const;

  DType dtype_;
  Tensors changing_, frozen_;
};

}  // namespace codistill
