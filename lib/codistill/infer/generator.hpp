#pragma once

#include "codistill/infer/sampling.hpp"
#include "codistill/nn/network.hpp"

namespace codistill {

struct Continuation {
  std::vector<Token> tokens;  ///< Without the stop token.
  bool has_stopped = false;   ///< Otherwise it has reached a limit of its length.
};

/// Continues several prompts at once. Each has a slot of a key-value cache, so a new token costs one
/// position.
class Generator {
 public:
  struct Options {
    Index slots;
    Index max_tokens;
    std::vector<Token> stop_tokens;
    SamplingOptions sampling;
  };

  /// A prompt and its continuation end where the model's samples do. The weights must outlive it.
  Generator(const Weights& weights, Options options);

  /// At most one prompt for each slot. `first` is the number of the first among all. `on_token` gets each new
  /// one.
  std::vector<Continuation> run(std::span<const std::vector<Token>> prompts, Index first,
                                const std::function<void(Token)>& on_token = {});

 private:
  /// Documents on the host. `positions` is empty for a prompt.
  struct Step {
    std::vector<std::int32_t> tokens, starts, slots, positions;
  };

  /// The logits after each document's last token: [documents, vocabulary].
  std::vector<float> logits_after(const Step& step);

  const Weights& weights_;
  Options options_;
  Index length_, vocabulary_;
  Network network_;
  TypedBuffer cache_;
  DeviceBuffer<std::int32_t> step_;
  DeviceBuffer<float> logits_;
};

}  // namespace codistill
