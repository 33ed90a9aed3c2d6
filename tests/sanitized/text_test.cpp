#include "codistill/core/json.hpp"
#include "codistill/text/document_encoder.hpp"
#include "sanitized/trial_file.hpp"

namespace codistill {
namespace {

using testing::is_read;
using testing::mutated;

constexpr std::string_view kJsonBytes = "{}[]\",:\\u0123456789- aeflnrst";

/// A small tokenizer with every kind of step. Without `is_byte_level` it falls back to bytes.
SortedJson sample_tokenizer(bool is_byte_level) {
  SortedJson file = SortedJson::parse(R"({
    "model": {"type": "BPE", "merges": ["a b", ["ab", "a"]], "unk_token": "?", "fuse_unk": true,
              "byte_fallback": true,
              "vocab": {"a": 0, "b": 1, "ab": 2, "aba": 3, "?": 4, "▁": 5, "Ġ": 6, "<0xC3>": 7, "<0xA9>": 8}},
    "added_tokens": [{"id": 9, "content": "<|im_start|>", "special": true, "lstrip": true},
                     {"id": 10, "content": "<|im_end|>", "special": true, "rstrip": true},
                     {"id": 11, "content": "ba", "normalized": true}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true},
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [9]}},
                       "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]},
    "decoder": {"type": "Fuse"}})");
  if (is_byte_level) {
    file["pre_tokenizer"] = SortedJson::parse(R"({"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]})");
  }
  return file;
}

void expect_usable(const std::string& json, int& count) {
  count += int{is_read([&] {
    const Tokenizer tokenizer(TokenizerSpec::from_json(json, "trial"));
    const std::string text = " abab aba12 e\u0301 <|im_start|> ba\n\n<|im_end|> \U0001F600";
    std::vector<Token> tokens;
    Encoder(tokenizer).encode(text, tokens);
    for (const Token token : tokens) EXPECT_TRUE(token >= 0 && token < tokenizer.size()) << json;
    for (const Token token : tokens) EXPECT_LE(tokenizer.decode(token).size(), tokenizer.spell(token).size());
    EXPECT_LE(tokenizer.last_cut(text), text.size());
  })};
}

TEST(Tokenizer, WithMutatedBytesWorksOrIsRefused) {
  std::mt19937 random(1);
  int count = 0;
  for (int trial = 0; trial < 1500; ++trial)
    expect_usable(mutated(sample_tokenizer(trial % 2 == 0).dump(), kJsonBytes, random), count);
  EXPECT_GT(count, 40);
}

TEST(Tokenizer, WithAnyValueReplacedWorksOrIsRefused) {
  const SortedJson values = SortedJson::parse(R"([null, true, -1, 3, 70, 1e99, "", " ", "a", [], [[]], {}])");
  int count = 0;
  for (const bool is_byte_level : {false, true}) {
    const SortedJson whole = sample_tokenizer(is_byte_level), leaves = whole.flatten();
    std::set<std::string> places;
    for (const auto& leaf : leaves.items()) {
      for (SortedJson::json_pointer at(leaf.key()); !at.empty(); at.pop_back()) places.insert(at.to_string());
    }
    for (const std::string& place : places) {
      for (const SortedJson& value : values) {
        SortedJson changed = whole;
        changed[SortedJson::json_pointer(place)] = value;
        expect_usable(changed.dump(), count);
      }
    }
  }
  EXPECT_GT(count, 100);
}

TEST(Documents, WithMutatedBytesGiveTokensOrAreRefused) {
  SortedJson tokenizer = sample_tokenizer(true);
  tokenizer["added_tokens"][0]["lstrip"] = tokenizer["added_tokens"][1]["rstrip"] = false;
  const TextFormat format(
      {{"tokenizer.json", tokenizer.dump()},
       {"tokenizer_config.json", R"({"eos_token": "<|im_end|>"})"},
       {"chat_template.jinja",
        R"({% for message in messages %}{{'<|im_start|>' + message['role'] + '\n' + message['content'] + )"
        R"('<|im_end|>' + '\n'}}{% endfor %}{% if add_generation_prompt %}{{'<|im_start|>assistant\n'}})"
        "{% endif %}"}},
      "trial");
  const std::array<std::string, 3> lines{
      R"({"text": "ab \u00e9 \ud83d\ude00 12"})", R"({"prompt": "", "completion": "aba <|im_end|>"})",
      R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "\nb é"}]})"};
  DocumentEncoder encoder(format);
  std::mt19937 random(2);
  std::array<int, 3> counts{};
  for (int trial = 0; trial < 6000; ++trial) {
    try {
      const Document document = Document::parse(mutated(lines.at(trial % 3), kJsonBytes, random));
      const EncodedDocument encoded = encoder.encode(document);
      ASSERT_EQ(encoded.tokens.size(), encoded.is_target.size());
      ASSERT_EQ(encoded.is_target.at(0), 0);
      ASSERT_FALSE(encoder.encode_prompt(document).empty());
      ++counts.at(trial % 3);
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ExitCode::bad_input) << error.what();
    }
  }
  EXPECT_THAT(counts, ::testing::Each(::testing::Gt(20)));
}

}  // namespace
}  // namespace codistill
