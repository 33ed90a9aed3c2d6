#include "codistill/text/tokenizer_spec.hpp"

#include <unordered_map>

#include "codistill/core/error.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/json_limits.hpp"
#include "codistill/core/text.hpp"
#include "codistill/text/unicode.hpp"

namespace codistill {
namespace {

constexpr Index kMostTokens = 1 << 20;
constexpr std::size_t kLongestAddedToken = 256;

/// Runs `read` on the file's document. Whatever is missing or of another type there is bad input.
template <class Read>
auto with_document(const std::string& json, const std::string& source, const Read& read) {
  if (const auto limit = exceeded_json_limit(json, 8 * kMostTokens))
    throw bad_input("{} has {}, which is the limit for a tokenizer.", source, *limit);
  try {
    return read(SortedJson::parse(json));
  } catch (const SortedJson::exception& error) {
    const std::string_view reason = error.what();
    throw bad_input("{} is no valid tokenizer.json: {}. Save or download it again.", source,
                    reason.substr(reason.find(']') + 2, 200));
  }
}

const SortedJson& part_of(const SortedJson& object, const char* key) {
  static const SortedJson absent;
  return object.contains(key) ? object[key] : absent;
}

class SpecReader {
 public:
  SpecReader(const SortedJson& file, const std::string& source) : source_(source) {
    read_model(file.at("model"));
    for (const SortedJson& token : part_of(file, "added_tokens")) add_token(token);
    for_each_step(part_of(file, "normalizer"), "normalizers",
                  [&](const auto& step) { read_normalizer(step); });
    for_each_step(part_of(file, "pre_tokenizer"), "pretokenizers",
                  [&](const auto& step) { read_pre_tokenizer(step); });
    for_each_step(part_of(file, "post_processor"), "processors",
                  [&](const auto& step) { read_post_processor(step); });
    for_each_step(part_of(file, "decoder"), "decoders", [&](const auto& step) { check_decoder(step); });
    const bool has_marks = spec.is_metaspace || spec.replaces_spaces || spec.prepends_mark;
    if (spec.is_byte_level ? has_marks : !spec.patterns.empty())
      refuse("the pre_tokenizer", file.at("pre_tokenizer"));
    if (!spec.is_byte_level && !file["model"].value("byte_fallback", false))
      refuse("neither a ByteLevel pre_tokenizer nor", "byte_fallback");
  }

  TokenizerSpec spec;

 private:
  [[noreturn]] void refuse(const std::string& what, const SortedJson& value) const {
    throw bad_input(
        "{} has {} {}, but codistill reads only byte-level BPE and BPE with byte fallback, as Llama, Mistral "
        "and Qwen have them. Tokenise the text in Python, and give the tokens as a .npy file.",
        source_, what, json_text<SortedJson>(value).substr(0, 200));
  }

  template <class Read>
  void for_each_step(const SortedJson& step, const char* list, const Read& read) const {
    if (step.is_null()) return;
    if (step.at("type") != "Sequence") return read(step);
    for (const SortedJson& inner : step.at(list)) for_each_step(inner, list, read);
  }

  Token id_in(const SortedJson& number) const {
    if (number.is_number_unsigned() && number.get<std::uint64_t>() < kMostTokens) return number;
    throw bad_input("{} has the token id {}, but ids must be whole numbers below {}.", source_,
                    json_text<SortedJson>(number).substr(0, 40), format_count(kMostTokens));
  }

  Token id_of(const std::string& token) const {
    if (const auto found = ids_.find(token); found != ids_.end()) return found->second;
    throw bad_input("{} uses the token {}, which its vocabulary lacks. Save or download it again.", source_,
                    excerpt(token));
  }

  void set_token(const std::string& token, Token id) {
    spec.tokens.resize(std::max<std::size_t>(spec.tokens.size(), id + 1));
    if (token.empty() || !spec.tokens[id].empty())
      throw bad_input("{} has an empty token, or two, with the id {}. Save or download it again.", source_,
                      id);
    spec.tokens[id] = token;
    ids_[token] = id;
  }

  void read_model(const SortedJson& model) {
    // The oldest files name no type.
    if (model.value("type", model.contains("merges") ? "BPE" : "unknown") != "BPE")
      refuse("the model", part_of(model, "type"));
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      const SortedJson& value = part_of(model, key);
      if (value.is_string() ? !text_in(model, key).empty() : !value.is_null() && value != 0)
        refuse(key, value);
    }
    for (const auto& [token, id] : model.at("vocab").get_ref<const SortedJson::object_t&>())
      set_token(token, id_in(id));
    for (const SortedJson& merge : model.at("merges")) {
      const auto pair =
          merge.is_string() ? split(merge.get<std::string>(), ' ') : merge.get<std::vector<std::string>>();
      if (pair.size() != 2) refuse("the merge", merge);
      spec.merges.push_back({id_of(pair[0]), id_of(pair[1]), id_of(pair[0] + pair[1])});
    }
    if (const std::string unknown = text_in(model, "unk_token"); ids_.contains(unknown))
      spec.unknown = id_of(unknown);
    spec.fuses_unknown = model.value("fuse_unk", false);
    spec.prefers_whole_words = model.value("ignore_merges", false);
  }

  void add_token(const SortedJson& token) {
    const AddedToken& added =
        spec.added.emplace_back(AddedToken{.content = token.at("content"),
                                           .id = id_in(token.at("id")),
                                           .is_special = token.value("special", false),
                                           .strips_left = token.value("lstrip", false),
                                           .strips_right = token.value("rstrip", false),
                                           .is_normalized = token.value("normalized", false)});
    if (token.value("single_word", false)) refuse("single_word for the added token", added.content);
    if (added.content.size() > kLongestAddedToken)
      refuse("more than 256 bytes in the added token", added.content);
    // The library counts on from its vocabulary, whatever the file says.
    const bool is_known = ids_.contains(added.content);
    if (added.id != (is_known ? id_of(added.content) : std::ssize(ids_)))
      refuse(fmt::format("the id {}, which is out of order, for the added token", added.id), added.content);
    if (!is_known) set_token(added.content, added.id);
  }

  void read_normalizer(const SortedJson& step) {
    const SortedJson& type = step.at("type");
    if (type == "NFC") {
      spec.composes = true;
    } else if (type == "Prepend" && step.at("prepend") == kSpaceMark && !spec.prepends_mark) {
      spec.prepends_mark = true;
    } else if (type == "Replace" && step.at("pattern") == SortedJson{{"String", " "}} &&
               step.at("content") == kSpaceMark) {
      spec.replaces_spaces = true;
    } else {
      refuse("the normalizer", step);
    }
  }

  void read_pre_tokenizer(const SortedJson& step) {
    using Prefix = TokenizerSpec::Prefix;
    const SortedJson& type = step.at("type");
    if (spec.is_byte_level || spec.is_metaspace) refuse("one more pre_tokenizer,", step);
    if (type == "Digits") {
      spec.patterns.push_back(step.at("individual_digits") == true ? WordPattern::single_digits
                                                                   : WordPattern::runs_of_digits);
    } else if (type == "Split") {
      spec.patterns.push_back(pattern_of(step));
    } else if (type == "ByteLevel" && (spec.patterns.empty() || step.at("add_prefix_space") == false)) {
      spec.is_byte_level = true;
      if (step.at("add_prefix_space") == true) spec.prefix_space = Prefix::always;
      if (step.value("use_regex", true)) spec.patterns.push_back(WordPattern::byte_level);
    } else if (type == "Metaspace" && step.at("replacement") == kSpaceMark) {
      const std::string scheme =
          step.value("add_prefix_space", true) ? step.value("prepend_scheme", "always") : "never";
      spec.is_metaspace = true;
      spec.splits_at_marks = step.value("split", true);
      spec.prefix_space = scheme == "never"   ? Prefix::never
                          : scheme == "first" ? Prefix::first
                                              : Prefix::always;
    } else {
      refuse("the pre_tokenizer", step);
    }
  }

  /// Only the known ones, since PCRE2 and Oniguruma differ in what some expressions mean.
  WordPattern pattern_of(const SortedJson& step) const {
    // These patterns leave no gaps, so keeping their matches alone is the same.
    const bool keeps_matches = step.at("behavior") == (step.value("invert", false) ? "Removed" : "Isolated");
    for (const auto known :
         {WordPattern::byte_level, WordPattern::llama3, WordPattern::qwen2, WordPattern::tekken}) {
      if (keeps_matches && text_in(step.at("pattern"), "Regex") == regex_of(known)) return known;
    }
    refuse("the pre_tokenizer Split with", SortedJson::array({step.at("behavior"), step.at("pattern")}));
  }

  void read_post_processor(const SortedJson& step) {
    if (step.at("type") == "ByteLevel") return;  // It changes only offsets.
    if (step.at("type") != "TemplateProcessing") refuse("the post_processor", step.at("type"));
    // What follows the text is left out: a document gets its end token in any case.
    const SortedJson& pieces = step.at("single");
    if (pieces.at(0).contains("Sequence")) return;
    const SortedJson& ids =
        step.at("special_tokens").at(text_in(pieces[0].at("SpecialToken"), "id")).at("ids");
    if (ids.size() != 1 || !pieces.at(1).contains("Sequence") || spec.start ||
        id_in(ids.at(0)) >= std::ssize(spec.tokens))
      refuse("the post_processor TemplateProcessing with", pieces);
    spec.start = id_in(ids[0]);
  }

  void check_decoder(const SortedJson& step) const {
    constexpr std::array kKnown{"ByteLevel", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"};
    if (std::ranges::count(kKnown, text_in(step, "type")) == 0) refuse("the decoder", step.at("type"));
  }

  const std::string& source_;
  std::unordered_map<std::string, Token> ids_;
};

}  // namespace

const char* regex_of(WordPattern pattern) {
  constexpr std::array kRegexes{
      R"(\p{N})",
      R"(\p{N}+)",
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
      R"(\s*[\r\n]+|\s+(?!\S)|\s+)",
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
      R"(\s*[\r\n]+|\s+(?!\S)|\s+)",
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
      R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"};
  return kRegexes.at(static_cast<std::size_t>(pattern));
}

TokenizerSpec TokenizerSpec::from_json(const std::string& json, const std::string& source) {
  return with_document(json, source, [&](const SortedJson& file) { return SpecReader(file, source).spec; });
}

TokenizerSpec TokenizerSpec::of_bytes() {
  TokenizerSpec spec{.is_byte_level = true};
  for (int byte = 0; byte < 256; ++byte) spec.tokens.push_back(spelling_of_byte(byte));
  return spec;
}

std::uint64_t hash_of_vocabulary(const std::string& json, const std::string& source) {
  return with_document(json, source, [](const SortedJson& file) {
    SortedJson vocabulary = file.at("model").at("vocab");
    for (const SortedJson& token : part_of(file, "added_tokens")) {
      if (vocabulary.is_object()) vocabulary[text_in(token, "content")] = token.at("id");
    }
    return Hasher().add(bytes_of(json_text<SortedJson>(vocabulary))).value();
  });
}

// Printable bytes of Latin-1 spell themselves, and the others take the letters from 256 on.
std::string spelling_of_byte(std::uint8_t byte) {
  const int letter = byte <= ' '                  ? 256 + byte
                     : byte >= 127 && byte <= 160 ? 162 + byte
                     : byte == 173                ? 323
                                                  : byte;
  return unicode::encoded(letter);
}

}  // namespace codistill
