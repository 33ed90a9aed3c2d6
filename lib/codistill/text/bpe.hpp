#pragma once

#include <string_view>
#include <unordered_map>

#include "codistill/text/tokenizer_spec.hpp"

namespace codistill {

/// A map from texts that is searched without a copy of the key.
struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};
template <class Value>
using TextMap = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

/// Byte-pair encoding of single words (Sennrich et al., 2016), with the `tokenizers` library's rules.
class Bpe {
 public:
  explicit Bpe(const TokenizerSpec& spec);

  /// Appends the word's tokens.
  void encode(std::string_view word, std::vector<Token>& tokens) const;
  /// The part of a text that a token stands for. It may end inside a letter.
  const std::string& bytes_of(Token token) const { return bytes_.at(token); }

 private:
  static constexpr Token kNone = -1;
  struct Merge {
    std::int32_t rank;
    Token result;
  };

  static std::uint64_t key_of(Token left, Token right) {
    return std::uint64_t(left) << 32 | std::uint32_t(right);
  }
  std::vector<Token> symbols_of(std::string_view word) const;
  void merge(std::vector<Token>& symbols) const;

  bool is_byte_level_, fuses_unknown_, prefers_whole_words_;
  std::optional<Token> unknown_;
  std::vector<std::string> bytes_;  ///< By token.
  TextMap<Token> ids_;              ///< By what a word has: bytes, or letters with marks for spaces.
  std::array<Token, 256> of_bytes_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace codistill
