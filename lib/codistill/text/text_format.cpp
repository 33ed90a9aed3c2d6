#include "codistill/text/text_format.hpp"

#include <fmt/chrono.h>

#include "codistill/core/error.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/json_limits.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

/// Empty if there is no such file.
SortedJson settings_in(const std::map<std::string, std::string>& files, const char* name,
                       const std::string& source) {
  const auto file = files.find(name);
  if (file == files.end()) return SortedJson::object();
  SortedJson settings;
  if (!exceeded_json_limit(file->second, 1'000'000))
    settings = SortedJson::parse(file->second, nullptr, false);
  if (settings.is_object()) return settings;
  throw bad_input("the {} of {} is not a valid JSON object. Save or download it again.", name, source);
}

/// Turns are tokenised one by one. That must give the tokens of the whole chat, with one for each stop.
bool suits_tokenizer(const ChatFormat& format, const Tokenizer& tokenizer) {
  Encoder encoder(tokenizer);
  std::string text;
  std::vector<Token> whole, in_turns;
  for (const ChatFormat::Turn& turn : format.render({{"user", "a "}, {"assistant", " b"}}, true)) {
    encoder.encode(turn.text, in_turns, text.empty() ? Encoder::start : Encoder::after_added_token);
    text += turn.text;
  }
  encoder.encode(text, whole);
  return whole == in_turns &&
         std::ranges::count(whole, tokenizer.find(format.stop_token()).value_or(-1)) >= 2;
}

}  // namespace

std::string TextFormat::today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return fmt::format("{:%d %b %Y}", local);
}

TextFormat::TextFormat(std::map<std::string, std::string> files, std::string source)
    : files_(std::move(files)), source_(std::move(source)) {
  files_.emplace(kDate, today());
}

const Tokenizer& TextFormat::tokenizer() const {
  const std::lock_guard lock(mutex_);
  if (!tokenizer_) {
    tokenizer_.emplace(
        has_tokenizer() ? TokenizerSpec::from_json(files_.at("tokenizer.json"), "the tokenizer of " + source_)
                        : TokenizerSpec::of_bytes());
  }
  return *tokenizer_;
}

std::uint64_t TextFormat::vocabulary_hash() const {
  return has_tokenizer() ? hash_of_vocabulary(files_.at("tokenizer.json"), "the tokenizer of " + source_) : 0;
}

std::uint64_t TextFormat::document_hash() const {
  const std::string all = fmt::format("{} {} {}", tokenizer().spec().start.value_or(-1),
                                      end_token().value_or(-1), chat_template());
  return Hasher().add(bytes_of(all)).value();
}

bool TextFormat::has_same_vocabulary(const TextFormat& other) const {
  return (has_tokenizer() && other.has_tokenizer() &&
          files_.at("tokenizer.json") == other.files_.at("tokenizer.json")) ||
         vocabulary_hash() == other.vocabulary_hash();
}

std::string TextFormat::special_token(const char* key) const {
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const SortedJson token = settings_in(files_, file, source_).value(key, SortedJson());
    if (!token.is_null()) return token.is_string() ? token.get<std::string>() : text_in(token, "content");
  }
  return {};
}

std::vector<Token> TextFormat::end_tokens_in(const char* file) const {
  std::vector<Token> tokens;
  // A single number is a list of itself here.
  for (const SortedJson& id : settings_in(files_, file, source_).value("eos_token_id", SortedJson())) {
    if (id.is_number_unsigned() && id < tokenizer().size()) tokens.push_back(id);
  }
  return tokens;
}

std::optional<Token> TextFormat::end_token() const {
  if (const auto named = has_tokenizer() ? tokenizer().find(special_token("eos_token")) : std::nullopt)
    return named;
  for (const char* file : {"config.json", "generation_config.json"}) {
    if (const std::vector<Token> listed = end_tokens_in(file); !listed.empty()) return listed.front();
  }
  if (!has_tokenizer()) return 0;  // Text has no NUL.
  for (const char* usual : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"}) {
    if (const auto found = tokenizer().find(usual)) return found;
  }
  return std::nullopt;
}

std::vector<Token> TextFormat::stop_tokens() const {
  std::vector<Token> all = end_tokens_in("generation_config.json");
  if (all.empty()) all = end_tokens_in("config.json");
  const ChatFormat* format = known_chat();
  for (const auto more :
       {end_token(), format != nullptr ? tokenizer().find(format->stop_token()) : std::nullopt}) {
    if (more && std::ranges::count(all, *more) == 0) all.push_back(*more);
  }
  return all;
}

std::string TextFormat::chat_template() const {
  if (files_.contains("chat_template.jinja")) return files_.at("chat_template.jinja");
  for (const char* file : {"chat_template.json", "tokenizer_config.json"}) {
    const SortedJson found = settings_in(files_, file, source_).value("chat_template", SortedJson());
    if (found.is_string()) return found;
    for (const SortedJson& named : found) {
      if (text_in(named, "name") == "default") return text_in(named, "template");
    }
  }
  return {};
}

const ChatFormat* TextFormat::known_chat() const {
  const std::lock_guard lock(mutex_);
  if (!chat_) {
    const auto format =
        ChatFormat::of_template(chat_template(), special_token("bos_token"), files_.at(kDate));
    if (!format || !suits_tokenizer(*format, tokenizer())) return nullptr;
    chat_ = format;
  }
  return &*chat_;
}

const ChatFormat& TextFormat::chat() const {
  if (const ChatFormat* format = known_chat()) return *format;
  if (chat_template().empty()) {
    throw bad_input(
        "{} has no chat template. Name its instruct model as --tokenizer, or write prompts and "
        "completions.",
        source_);
  }
  throw bad_input(
      "the chat template of {} is not known to render ChatML or Llama 3's format with its tokenizer. {}",
      source_, kRenderChatsYourself);
}

}  // namespace codistill
