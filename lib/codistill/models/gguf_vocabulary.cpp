#include "codistill/core/error.hpp"
#include "codistill/models/gguf_model.hpp"
#include "codistill/text/text_format.hpp"

namespace codistill {
namespace {

enum TokenType : std::int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

/// llama.cpp has its pre-tokenizers built in, by name. Null if it has none that splits so.
const char* pre_tokenizer_name(const TokenizerSpec& spec) {
  using enum WordPattern;
  const auto is = [&](const std::vector<WordPattern>& patterns, bool prefers_whole_words) {
    return spec.patterns == patterns && spec.prefers_whole_words == prefers_whole_words;
  };
  if (!spec.is_byte_level) return spec.splits_at_marks ? nullptr : "default";
  if (spec.prefix_space != TokenizerSpec::Prefix::never) return nullptr;
  return is({byte_level}, false)                  ? "gpt-2"
         : is({single_digits, byte_level}, false) ? "smollm"
         : is({llama3}, true)                     ? "llama-bpe"
         : is({llama3}, false)                    ? "smaug-bpe"
         : is({qwen2}, false)                     ? "qwen2"
         : is({tekken}, true)                     ? "tekken"
                                                  : nullptr;
}

void add_tokens(const Tokenizer& tokenizer, Index vocabulary, gguf::Metadata& metadata) {
  const TokenizerSpec& spec = tokenizer.spec();
  std::vector<std::string> tokens = spec.tokens;
  tokens.resize(vocabulary);
  std::vector<std::int32_t> types(vocabulary, kNormal);
  for (Token id = 0; id < vocabulary; ++id) {
    if (!spec.is_byte_level && tokens[id].starts_with("<0x") && tokenizer.spell(id).size() == 1)
      types[id] = kByte;
    if (!tokens[id].empty()) continue;
    tokens[id] = fmt::format("[PAD{}]", id);
    types[id] = kUnused;
  }
  for (const AddedToken& token : spec.added) types[token.id] = token.is_special ? kControl : kUserDefined;
  if (spec.unknown && !spec.is_byte_level) types[*spec.unknown] = kUnknown;
  metadata.insert({{"tokenizer.ggml.tokens", tokens}, {"tokenizer.ggml.token_type", types}});
}

/// With byte fallback, llama.cpp merges by each token's score, as SentencePiece does.
void add_merges(const TokenizerSpec& spec, Index vocabulary, gguf::Metadata& metadata) {
  std::vector<std::string> merges;
  std::vector<float> scores(vocabulary, -1e9F);
  for (const auto& [left, right, result] : spec.merges) {
    merges.push_back(spec.tokens[left] + " " + spec.tokens[right]);
    scores[result] = std::max(scores[result], -static_cast<float>(merges.size()));
  }
  if (spec.is_byte_level) {
    metadata["tokenizer.ggml.merges"] = merges;
  } else {
    metadata["tokenizer.ggml.scores"] = scores;
    metadata["tokenizer.ggml.add_space_prefix"] =
        spec.prepends_mark || spec.prefix_space != TokenizerSpec::Prefix::never;
  }
}

}  // namespace

gguf::Metadata gguf_vocabulary(const TextFormat& text, Index vocabulary) {
  if (!text.has_tokenizer())
    throw bad_input("a GGUF file holds its tokenizer, but {} has none. Name one with --tokenizer.",
                    text.source());
  const Tokenizer& tokenizer = text.tokenizer();
  const TokenizerSpec& spec = tokenizer.spec();
  const char* pre_tokenizer = pre_tokenizer_name(spec);
  if (pre_tokenizer == nullptr || tokenizer.size() > vocabulary) {
    throw bad_input(
        "llama.cpp cannot take the tokenizer of {}: {}. Export a Hugging Face folder.", text.source(),
        pre_tokenizer == nullptr ? "it has no such pre_tokenizer" : "that has more tokens than the model");
  }
  gguf::Metadata metadata{{"tokenizer.ggml.model", std::string(spec.is_byte_level ? "gpt2" : "llama")},
                          {"tokenizer.ggml.pre", std::string(pre_tokenizer)},
                          {"tokenizer.ggml.add_bos_token", spec.start.has_value()},
                          {"tokenizer.ggml.add_eos_token", false}};
  add_tokens(tokenizer, vocabulary, metadata);
  add_merges(spec, vocabulary, metadata);
  const auto named = [&](const char* key) { return tokenizer.find(text.special_token(key)); };
  const std::optional<Token> start = spec.start ? spec.start : named("bos_token");
  const ChatFormat* chat = text.known_chat();
  for (const auto& [name, token] :
       {std::pair("bos", start ? start : text.end_token()),
        {"eos", text.end_token()},
        {"eot", chat != nullptr ? tokenizer.find(chat->stop_token()) : std::nullopt},
        {"unknown", spec.unknown},
        {"padding", named("pad_token")}}) {
    if (token) metadata[fmt::format("tokenizer.ggml.{}_token_id", name)] = Index{*token};
  }
  if (const std::string jinja = text.chat_template(); !jinja.empty())
    metadata["tokenizer.chat_template"] = jinja;
  return metadata;
}

}  // namespace codistill
