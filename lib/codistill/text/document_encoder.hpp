#pragma once

#include "codistill/text/text_format.hpp"

namespace codistill {

/// One line of a JSONL file.
struct Document {
  enum Form { text, completion, chat };

  /// Bad input that says what is wrong with the line, without naming it. For `prompts_only`, as in
  /// generation, the completion may be missing.
  static Document parse(std::string_view line, bool prompts_only = false);

  Form form;
  std::string prompt = {}, answer = {};  ///< A text is an answer to no prompt.
  std::vector<ChatMessage> messages = {};
};

struct EncodedDocument {
  std::vector<Token> tokens;
  std::vector<std::uint8_t> is_target;  ///< Whether the model learns to predict each.
};

/// One thread's use of a format, which must outlive it.
class DocumentEncoder {
 public:
  explicit DocumentEncoder(const TextFormat& format);

  EncodedDocument encode(const Document& document);
  /// The tokens that a model continues: a text or prompt, or a chat up to the assistant's next turn.
  std::vector<Token> encode_prompt(const Document& document);

 private:
  EncodedDocument encode_chat(const std::vector<ChatMessage>& messages, bool asks_for_answer);
  std::vector<Token> with_start_token(const std::string& text);

  const TextFormat& format_;
  Encoder encoder_;
  std::optional<Token> end_;
  const ChatFormat* chat_ = nullptr;  ///< This and its stop token are looked up when they are first needed.
  Token stop_ = 0;
};

}  // namespace codistill
