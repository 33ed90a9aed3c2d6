#include "codistill/text/chat_format.hpp"

#include <fmt/core.h>

#include <map>

#include "codistill/core/hash.hpp"
#include "codistill/core/text.hpp"
#include "codistill/text/bpe.hpp"
#include "codistill/text/unicode.hpp"

namespace codistill {
namespace {

/// Without what Jinja ignores and files differ in: the spaces inside tags, how a string spells a line break,
/// and the last line break.
std::string canonical(std::string_view jinja) {
  if (jinja.ends_with('\n')) jinja.remove_suffix(1);
  std::string text;
  bool is_in_tag = false;
  char quote = 0;
  for (std::size_t i = 0; i < jinja.size(); ++i) {
    const std::string_view pair = jinja.substr(i, 2);
    if (quote != 0 && pair.front() == '\\') {
      text += pair == "\\n" ? "\n" : pair;
      ++i;
      continue;
    }
    if (quote != 0) {
      quote = jinja[i] == quote ? '\0' : quote;
    } else if (!is_in_tag) {
      is_in_tag = pair == "{{" || pair == "{%";
    } else if (jinja[i] == '\'' || jinja[i] == '"') {
      quote = jinja[i];
    } else if (jinja[i] == ' ' || jinja[i] == '\n') {
      continue;
    } else {
      is_in_tag = pair != "}}" && pair != "%}";
    }
    text += jinja[i];
  }
  return text;
}

/// The system message that a ChatML template spells out, if it has one. It is cut out of the text.
std::string take_system_message(std::string& text) {
  constexpr std::string_view kHeader = "<|im_start|>system\n", kEnd = "<|im_end|>";
  for (std::size_t at = 0; (at = text.find(kHeader, at)) != std::string::npos;) {
    at += kHeader.size();
    const std::size_t end = std::min(text.find_first_of("'\"\\{}<\r", at), text.size());
    if (end == at || text.compare(end, kEnd.size(), kEnd) != 0) continue;
    std::string message = text.substr(at, end - at);
    // Qwen's has it once more, for chats with tools.
    text = replaced(text.erase(at, end - at), fmt::format("{{{{-'{}'}}}}", message), "");
    return message;
  }
  return {};
}

/// As Jinja's `trim`, which is Python's.
std::string trimmed(std::string_view text) {
  const auto is_space = [](int code) { return unicode::is_space(code) || (code >= 0x1C && code <= 0x1F); };
  return std::string(unicode::without_leading(unicode::without_trailing(text, is_space), is_space));
}

}  // namespace

std::optional<ChatFormat> ChatFormat::of_template(const std::string& jinja, const std::string& start,
                                                  const std::string& date) {
  // By the hash of the canonical text. tests/e2e/test_chat_formats.py renders each of these with Jinja.
  static const std::map<std::uint64_t, Kind> known{
      {0x96ea97d0a5eb1c0b, chatml},                   // The plain loop over the messages.
      {0xed89eab3f92f2857, chatml},                   // The same, with a default for add_generation_prompt.
      {0xd6d2e10f7268d4e7, chatml},                   // SmolLM2 and Qwen2.
      {0x16974c6c0b44b902, chatml},                   // Qwen2.5.
      {0xe76e0614ac6f0905, chatml},                   // Its earlier text.
      {0xafe972e48479e81b, chatml},                   // Qwen3-Instruct-2507.
      {0x64dbc14ece8bbb01, chatml_prompts},           // Qwen3.
      {0x294ece5eea40c244, chatml_prompts},           // Its earlier text.
      {0xeccf9bc8c7059b96, llama3},                   // Llama 3.
      {0xcd6b1a5f6a14deac, llama3_with_fixed_date},   // Llama 3.1.
      {0x95251989a7530439, llama3_with_todays_date},  // Llama 3.2.
  };
  ChatFormat format;
  std::string text = canonical(jinja);
  format.system_ = take_system_message(text);
  const auto found = known.find(Hasher().add(bytes_of(text)).value());
  if (found == known.end()) return std::nullopt;
  format.kind_ = found->second;
  if (!format.is_chatml()) format.start_ = start;
  if (format.kind_ == llama3_with_fixed_date || format.kind_ == llama3_with_todays_date) {
    format.system_ = fmt::format("Cutting Knowledge Date: December 2023\nToday Date: {}\n\n",
                                 format.kind_ == llama3_with_fixed_date ? "26 Jul 2024" : date);
  }
  return format;
}

std::vector<ChatFormat::Turn> ChatFormat::render(std::vector<ChatMessage> messages,
                                                 bool asks_for_answer) const {
  if (!system_.empty() && (messages.empty() || messages.front().role != "system"))
    messages.insert(messages.begin(), {"system", is_chatml() ? system_ : ""});
  std::vector<Turn> turns;
  const auto header_of = [&](const std::string& role) {
    return is_chatml()
               ? "<|im_start|>" + role + "\n"
               : (turns.empty() ? start_ : "") + "<|start_header_id|>" + role + "<|end_header_id|>\n\n";
  };
  for (const auto& [role, content] : messages) {
    const std::string rest = is_chatml() ? content + stop_token() + "\n"
                                         : (turns.empty() ? system_ : "") + trimmed(content) + stop_token();
    turns.push_back({header_of(role), header_of(role) + rest, role == "assistant"});
  }
  if (asks_for_answer) turns.push_back({header_of("assistant"), header_of("assistant"), false});
  return turns;
}

}  // namespace codistill
