#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill {

using Token = std::int32_t;

/// What stands for a space in a vocabulary that is not byte-level: U+2581.
constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

/// A token that is found in the text before that is split into words.
struct AddedToken {
  std::string content;
  Token id = 0;
  bool is_special = false;
  bool strips_left = false, strips_right = false;  ///< It takes the white space on that side with it.
  bool is_normalized = false;                      ///< It is looked for after the normaliser has run.
};

/// The patterns by which byte-level tokenizers split a text. Each match and each gap between two is a word.
enum class WordPattern { single_digits, runs_of_digits, byte_level, llama3, qwen2, tekken };

/// As tokenizer.json spells it, for Oniguruma.
const char* regex_of(WordPattern pattern);

/// What a tokenizer.json of the `tokenizers` library says, as far as it is BPE.
struct TokenizerSpec {
  /// A part that we do not compute is bad input that names it. `source` names the file in errors.
  static TokenizerSpec from_json(const std::string& json, const std::string& source);
  /// Each byte is the token of its value.
  static TokenizerSpec of_bytes();

  std::vector<std::string> tokens;           ///< By id, as the file spells them. An unused id has none.
  std::vector<std::array<Token, 3>> merges;  ///< Left, right and result, the first to apply first.
  std::vector<AddedToken> added;
  std::optional<Token> unknown;
  std::optional<Token> start;  ///< What the post-processor puts before a text.
  bool is_byte_level =
      false;  ///< Otherwise its symbols are letters, which fall back on tokens such as <0x0A>.
  bool fuses_unknown = false;
  bool prefers_whole_words = false;  ///< A word that is a token is taken without merging.

  // The normaliser.
  bool composes = false;  ///< To NFC.
  bool prepends_mark = false, replaces_spaces = false;

  // The pre-tokenizer.
  std::vector<WordPattern> patterns;  ///< Each splits the words of the one before.
  enum class Prefix { never, first, always };
  Prefix prefix_space = Prefix::never;  ///< Which pieces between added tokens get a space, if they lack one.
  bool is_metaspace = false, splits_at_marks = false;
};

/// Of the tokens and their ids alone, so that two files which were saved by other versions compare equal. It
/// takes any kind of tokenizer that has a vocabulary.
std::uint64_t hash_of_vocabulary(const std::string& json, const std::string& source);

/// The letter that spells a byte in a byte-level vocabulary, as UTF-8.
std::string spelling_of_byte(std::uint8_t byte);

}  // namespace codistill
