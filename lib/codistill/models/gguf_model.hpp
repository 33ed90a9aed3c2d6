#pragma once

#include "codistill/storage/gguf.hpp"

namespace codistill {

class TextFormat;

/// A language model as llama.cpp knows it.
struct GgufModel {
  std::string architecture;
  gguf::Metadata settings;  ///< Without the architecture's name before their keys.
  /// Applied to each tensor's name in turn: a part of it, and what takes its place.
  std::vector<std::pair<std::string, std::string>> renamings;
  /// Unless it is 0, llama.cpp's RoPE pairs neighbours in the heads of attn_q and attn_k, which have this
  /// size.
  Index interleaved_head_size = 0;
  std::vector<float> rope_divisors = {};
};

/// The tokenizer, with its special tokens and template, for a model of so many logits. Bad input if llama.cpp
/// would give other tokens.
gguf::Metadata gguf_vocabulary(const TextFormat& text, Index vocabulary);

}  // namespace codistill
