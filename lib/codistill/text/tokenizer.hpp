#pragma once

#include <set>

#include "codistill/text/bpe.hpp"
#include "codistill/text/word_splitter.hpp"

namespace codistill {

/// Turns UTF-8 into the tokens that the `tokenizers` library gives, and back. Threads may share it.
class Tokenizer {
 public:
  explicit Tokenizer(TokenizerSpec spec);

  const TokenizerSpec& spec() const { return spec_; }
  /// One more than the highest id.
  Index size() const { return std::ssize(spec_.tokens); }
  /// The token that the file spells so.
  std::optional<Token> find(std::string_view spelling) const;
  /// The part of a text that a token stands for. It is empty for a special one, and beyond the vocabulary.
  std::string_view decode(Token token) const;
  /// The same, with the special ones.
  std::string_view spell(Token token) const {
    return token < size() ? bpe_.bytes_of(token) : std::string_view();
  }
  /// The last point where a text can be cut so that its parts give the same tokens, or 0.
  std::size_t last_cut(std::string_view text) const;

 private:
  friend class Encoder;

  /// Finds the leftmost of some added tokens, and there the longest.
  struct Finder {
    struct Match {
      std::string_view before, after;
      const AddedToken* token = nullptr;
    };
    void add(const std::string& content, const AddedToken& token);
    Match first_in(std::string_view text) const;

    TextMap<AddedToken> tokens;
    std::set<std::size_t, std::greater<>> lengths;
    std::array<bool, 256> begins_one{};
  };

  std::string normalized(std::string_view text, bool is_continued) const;

  TokenizerSpec spec_;
  Bpe bpe_;
  Finder in_raw_text_, in_normalized_text_;
  std::set<Token> special_;
  bool keeps_words_apart_ = true;  ///< No token reaches across the space or line break before a word.
};

/// One thread's use of a tokenizer, which must outlive it. It remembers the words that it has met.
class Encoder {
 public:
  explicit Encoder(const Tokenizer& tokenizer);

  /// Where a text lies in the whole, which decides whether it gets a space in front.
  enum Part { start, after_added_token, after_cut };
  /// Appends the tokens, without the start token.
  void encode(std::string_view text, std::vector<Token>& tokens, Part part = start);

 private:
  void encode_piece(std::string piece, Part part, std::vector<Token>& tokens);
  void split_by_patterns(std::string_view text, std::size_t stage, std::vector<Token>& tokens);
  void split_at_marks(std::string_view text, std::vector<Token>& tokens);
  void encode_word(std::string_view word, std::vector<Token>& tokens);

  const Tokenizer& tokenizer_;
  std::vector<WordSplitter> splitters_;
  TextMap<std::vector<Token>> known_words_;
};

}  // namespace codistill
