#pragma once

#include <span>

#include "codistill/text/tokenizer_spec.hpp"

namespace codistill {

/// As in transformers: the temperature first, then top-k, and then top-p.
struct SamplingOptions {
  double temperature = 0;  ///< With 0, the likeliest token is taken.
  Index top_k = 0;         ///< 0 keeps all.
  double top_p = 1;
  Index seed = 42;
};

/// The draw depends only on the seed, the prompt's number and the token's, and so not on the other prompts.
Token choose_token(std::span<const float> logits, const SamplingOptions& options, Index prompt, Index token);

}  // namespace codistill
