#pragma once

#include <optional>
#include <string>
#include <vector>

namespace codistill {

constexpr const char* kRenderChatsYourself =
    "Write prompts and completions instead: with the tokenizer of transformers, the prompt is "
    "apply_chat_template(messages[:-1], tokenize=False, add_generation_prompt=True), "
    "and the completion is messages[-1]['content'].";

struct ChatMessage {
  std::string role;  ///< system, user or assistant.
  std::string content;
};

/// How a chat is written as text: ChatML, or Llama 3's format. No template is ever run. A model gets a format
/// only if its template is one of those that are known to render the same.
class ChatFormat {
 public:
  /// `start` is the template's bos_token, and `date` stands for today's, as in "26 Jul 2024".
  static std::optional<ChatFormat> of_template(const std::string& jinja, const std::string& start,
                                               const std::string& date);

  /// Each begins with a special token, so it can be tokenised alone.
  struct Turn {
    std::string header;  ///< Up to the content.
    std::string text;    ///< With the header, and the stop token.
    bool is_answer;
  };
  /// With `asks_for_answer`, the header of the assistant's next turn follows.
  std::vector<Turn> render(std::vector<ChatMessage> messages, bool asks_for_answer) const;

  const char* stop_token() const { return is_chatml() ? "<|im_end|>" : "<|eot_id|>"; }
  /// False where the template rewrites the assistant's turns, as Qwen3's does to add and drop its reasoning.
  bool renders_answers() const { return kind_ != chatml_prompts; }

 private:
  enum Kind { chatml, chatml_prompts, llama3, llama3_with_fixed_date, llama3_with_todays_date };

  bool is_chatml() const { return kind_ == chatml || kind_ == chatml_prompts; }

  Kind kind_ = chatml;
  std::string start_;
  std::string system_;  ///< ChatML's default system message, or what Llama 3 puts before any.
};

}  // namespace codistill
