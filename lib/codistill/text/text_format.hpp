#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "codistill/text/chat_format.hpp"
#include "codistill/text/tokenizer.hpp"

namespace codistill {

/// How a model's texts become tokens, as the files that came with it say. Each part is read when it is first
/// needed, so a tokenizer that we do not compute hinders no run on ready tokens. Threads may share it.
class TextFormat {
 public:
  /// Among the files: the day on which they were read, which a template may ask for.
  static constexpr const char* kDate = "date";
  static std::string today();

  /// `files` are those of a Hugging Face folder by name, and `source` says where they came from.
  TextFormat(std::map<std::string, std::string> files, std::string source);

  const std::string& source() const { return source_; }
  /// Without one, a byte is a token.
  bool has_tokenizer() const { return files_.contains("tokenizer.json"); }
  const Tokenizer& tokenizer() const;
  /// Equal for two formats whose ids mean the same.
  std::uint64_t vocabulary_hash() const;
  /// Of what else decides a document's tokens: the start and end tokens, and the chat template.
  std::uint64_t document_hash() const;
  bool has_same_vocabulary(const TextFormat& other) const;

  /// End-of-sequence.
  std::optional<Token> end_token() const;
  /// That one, and all others at which the model's files or its chat format stop generating.
  std::vector<Token> stop_tokens() const;
  /// The token that tokenizer_config.json has under a key such as bos_token. Empty if there is none.
  std::string special_token(const char* key) const;

  /// Empty if there is none.
  std::string chat_template() const;
  /// Bad input, with advice, if the template is unknown.
  const ChatFormat& chat() const;
  /// Nothing instead.
  const ChatFormat* known_chat() const;

 private:
  std::vector<Token> end_tokens_in(const char* file) const;

  std::map<std::string, std::string> files_;
  std::string source_;
  mutable std::recursive_mutex mutex_;
  mutable std::optional<Tokenizer> tokenizer_;
  mutable std::optional<ChatFormat> chat_;
};

}  // namespace codistill
