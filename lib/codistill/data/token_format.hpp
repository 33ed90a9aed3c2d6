#pragma once

#include <cstdint>
#include <memory>

#include "codistill/core/index.hpp"

namespace codistill {

class TextFormat;

/// How a language model takes a sequence of tokens. Other models have no context.
struct TokenFormat {
  Index context = 0;
  Index vocabulary = 0;
  /// Null for a run that began before there were tokenizers. It takes each file's bytes, and all as targets.
  std::shared_ptr<const TextFormat> text = {};
  /// Where any set has documents, no sample is longer. Models are then built for this in place of the
  /// context.
  Index document_length = 0;

  explicit operator bool() const { return context > 0; }

  Index sample_length() const { return document_length > 0 ? document_length : context; }
  /// A multiple of 16 keeps the activations aligned.
  void fit_to_documents(Index longest) { document_length = std::min(context, divide_up(longest, 16) * 16); }
  /// In memory, a token has only as many bytes as the vocabulary needs, the lowest first.
  Index token_bytes() const { return vocabulary <= 1 << 8 ? 1 : vocabulary <= 1 << 16 ? 2 : 3; }

  void store(std::uint32_t token, std::uint8_t* to) const {
    for (Index i = 0; i < token_bytes(); ++i) to[i] = static_cast<std::uint8_t>(token >> 8 * i);
  }
  std::uint32_t load(const std::uint8_t* from) const {
    std::uint32_t token = 0;
    for (Index i = 0; i < token_bytes(); ++i) token |= std::uint32_t{from[i]} << 8 * i;
    return token;
  }
};

}  // namespace codistill
