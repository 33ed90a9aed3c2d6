#include "codistill/text/document_encoder.hpp"

#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/json_limits.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr const char* kConvert = "docs/text.md shows how to convert other forms.";

/// The fields of an object that are not null, by their names in lower case.
using Fields = std::map<std::string, const SortedJson*>;

Fields fields_of(const SortedJson& object, const char* subject) {
  if (!object.is_object())
    throw bad_input("{} is a JSON {}, but must be an object.", subject, object.type_name());
  Fields fields;
  for (const auto& [name, value] : object.get_ref<const SortedJson::object_t&>()) {
    if (!value.is_null() && !fields.emplace(lower_case(name), &value).second)
      throw bad_input("{} has the field {} in two spellings. Keep one.", subject, excerpt(lower_case(name)));
  }
  return fields;
}

std::string text_at(const Fields& fields, const char* name, const char* subject) {
  if (!fields.contains(name)) throw bad_input("{} has no \"{}\". {}", subject, name, kConvert);
  const SortedJson& value = *fields.at(name);
  if (value.is_string()) return value;
  throw bad_input("{} has a JSON {} as \"{}\", which must be a string. {}", subject, value.type_name(), name,
                  kConvert);
}

/// Templates render these in ways of their own.
void refuse_tools(const Fields& fields) {
  for (const char* name : {"tools", "tool_calls", "function_call", "reasoning_content", "weight"}) {
    if (fields.contains(name) && !fields.at(name)->empty())
      throw bad_input("it has \"{}\", which codistill does not render. {}", name, kRenderChatsYourself);
  }
}

std::vector<ChatMessage> messages_in(const SortedJson& list) {
  if (!list.is_array() || list.empty()) throw bad_input("its \"messages\" must be a list that is not empty.");
  std::vector<ChatMessage> messages;
  for (const SortedJson& message : list) {
    const Fields fields = fields_of(message, "a message");
    refuse_tools(fields);
    const std::string role = lower_case(text_at(fields, "role", "a message"));
    if (role != "system" && role != "user" && role != "assistant")
      throw bad_input("a message has the role {}, but must have system, user or assistant.", excerpt(role));
    messages.push_back({role, text_at(fields, "content", "a message")});
  }
  return messages;
}

SortedJson parse_line(std::string_view line) {
  if (line.starts_with('['))
    throw bad_input("it begins an array, but each line must be an object. `jq -c '.[]'` converts the file.");
  if (const auto limit = exceeded_json_limit(line, 1'000'000))
    throw bad_input("it has {}, which is the limit.", *limit);
  try {
    return SortedJson::parse(line);
  } catch (const SortedJson::parse_error& error) {
    throw bad_input("it is not valid JSON at byte {}. Each line must hold one whole object.", error.byte);
  } catch (const SortedJson::out_of_range&) {
    throw bad_input("it has a number that is too large for JSON.");
  }
}

}  // namespace

Document Document::parse(std::string_view line, bool prompts_only) {
  const SortedJson object = parse_line(line);
  const Fields fields = fields_of(object, "it");
  const bool has_text = fields.contains("text"), has_chat = fields.contains("messages");
  // Data sets of chats often repeat the first message as "prompt".
  const bool has_prompt = fields.contains("completion") ||
                          (fields.contains("prompt") && !has_chat && (prompts_only || !has_text));
  if (int{has_text} + int{has_chat} + int{has_prompt} != 1) {
    std::vector<std::string> names;
    for (const auto& [name, value] : fields) names.push_back(excerpt(name));
    throw bad_input(
        R"(it must have either "text", or "prompt" and "completion", or "messages", but has {}. {})",
        names.empty() ? "no field" : format_list(names, 6), kConvert);
  }
  if (has_text) return {.form = text, .answer = text_at(fields, "text", "it")};
  if (has_prompt)
    return {completion, text_at(fields, "prompt", "it"),
            prompts_only ? "" : text_at(fields, "completion", "it")};
  refuse_tools(fields);
  return {.form = chat, .messages = messages_in(*fields.at("messages"))};
}

DocumentEncoder::DocumentEncoder(const TextFormat& format)
    : format_(format), encoder_(format.tokenizer()), end_(format.end_token()) {}

// A text that was rendered by a template has its start token already.
std::vector<Token> DocumentEncoder::with_start_token(const std::string& text) {
  std::vector<Token> tokens;
  encoder_.encode(text, tokens);
  const std::optional<Token> start = format_.tokenizer().spec().start;
  if (start && (tokens.empty() || tokens.front() != start)) tokens.insert(tokens.begin(), *start);
  return tokens;
}

EncodedDocument DocumentEncoder::encode(const Document& document) {
  if (document.form == Document::chat) return encode_chat(document.messages, false);
  if (!end_) {
    throw bad_input(
        "{} names no end-of-sequence token. Put a tokenizer_config.json with an eos_token beside it.",
        format_.source());
  }
  const bool is_text = document.form == Document::text;
  EncodedDocument result{with_start_token(is_text ? document.answer : document.prompt)};
  result.is_target.resize(is_text ? 1 : std::max<std::size_t>(result.tokens.size(), 1));
  if (!is_text) encoder_.encode(document.answer, result.tokens);
  result.tokens.push_back(*end_);
  result.is_target.resize(result.tokens.size(), 1);
  return result;
}

std::vector<Token> DocumentEncoder::encode_prompt(const Document& document) {
  if (document.form != Document::chat) return with_start_token(document.prompt + document.answer);
  // A test set's last turn is the answer that it expects.
  std::vector<ChatMessage> messages = document.messages;
  if (messages.size() > 1 && messages.back().role == "assistant") messages.pop_back();
  return encode_chat(messages, true).tokens;
}

EncodedDocument DocumentEncoder::encode_chat(const std::vector<ChatMessage>& messages, bool asks_for_answer) {
  if (chat_ == nullptr) {
    chat_ = &format_.chat();
    stop_ = format_.tokenizer().find(chat_->stop_token()).value();
  }
  EncodedDocument result;
  for (const ChatFormat::Turn& turn : chat_->render(messages, asks_for_answer)) {
    if (turn.is_answer && !chat_->renders_answers())
      throw bad_input("the chat template of {} rewrites the assistant's turns. {}", format_.source(),
                      kRenderChatsYourself);
    const Encoder::Part part = result.tokens.empty() ? Encoder::start : Encoder::after_added_token;
    std::vector<Token> tokens, header;
    encoder_.encode(turn.text, tokens, part);
    if (turn.is_answer) {
      // The header's last line break may merge with the content's first. That token is then a target.
      encoder_.encode(turn.header, header, part);
      const auto first = std::ranges::mismatch(tokens, header).in1,
                 end = std::find(tokens.rbegin(), tokens.rend(), stop_).base();
      result.is_target.resize(result.tokens.size() + (first - tokens.begin()));
      result.is_target.resize(result.tokens.size() + (end - tokens.begin()), 1);
    }
    result.tokens.insert(result.tokens.end(), tokens.begin(), tokens.end());
    result.is_target.resize(result.tokens.size());
  }
  return result;
}

}  // namespace codistill
