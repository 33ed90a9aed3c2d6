#include "codistill/text/tokenizer.hpp"

#include <utility>

#include "codistill/core/text.hpp"
#include "codistill/text/unicode.hpp"

namespace codistill {
namespace {

/// Whether a mark or a line break follows something else in a token, or something else a line break.
bool joins_words(std::string_view token) {
  if (token.size() > 1 && token.find('\n') != std::string_view::npos) return true;
  while (token.starts_with(kSpaceMark)) token.remove_prefix(kSpaceMark.size());
  return token.find(kSpaceMark) != std::string_view::npos;
}

bool may_straddle_a_cut(const AddedToken& token) {
  const std::string_view content = unicode::without_leading(token.content, unicode::is_space);
  return (!content.empty() && token.content.find_first_of(" \n") != std::string::npos) ||
         (token.strips_left && unicode::is_letter(unicode::first_of(content).code)) ||
         (token.strips_right && unicode::is_letter(unicode::last_of(content).code));
}

}  // namespace

void Tokenizer::Finder::add(const std::string& content, const AddedToken& token) {
  tokens.emplace(content, token);
  lengths.insert(content.size());
  begins_one.at(static_cast<std::uint8_t>(content.front())) = true;
}

Tokenizer::Finder::Match Tokenizer::Finder::first_in(std::string_view text) const {
  for (std::size_t at = tokens.empty() ? text.size() : 0; at < text.size(); ++at) {
    if (!begins_one[static_cast<std::uint8_t>(text[at])]) continue;
    for (const std::size_t length : lengths) {
      const auto found = tokens.find(text.substr(at, length));
      if (found == tokens.end()) continue;
      Match match{text.substr(0, at), text.substr(at + found->first.size()), &found->second};
      if (match.token->strips_left) match.before = unicode::without_trailing(match.before, unicode::is_space);
      if (match.token->strips_right) match.after = unicode::without_leading(match.after, unicode::is_space);
      return match;
    }
  }
  return {.before = text};
}

Tokenizer::Tokenizer(TokenizerSpec spec) : spec_(std::move(spec)), bpe_(spec_) {
  for (const AddedToken& token : spec_.added) {
    token.is_normalized ? in_normalized_text_.add(normalized(token.content, false), token)
                        : in_raw_text_.add(token.content, token);
    if (token.is_special) special_.insert(token.id);
  }
  const auto joins = [&](const std::array<Token, 3>& merge) { return joins_words(spec_.tokens[merge[2]]); };
  keeps_words_apart_ =
      spec_.is_byte_level
          ? spec_.merges.empty() ||
                std::ranges::any_of(spec_.patterns,
                                    [](WordPattern pattern) { return pattern > WordPattern::runs_of_digits; })
          : (spec_.is_metaspace || spec_.replaces_spaces) && !spec_.prefers_whole_words && find(kSpaceMark) &&
                std::ranges::none_of(spec_.merges, joins);
}

std::optional<Token> Tokenizer::find(std::string_view spelling) const {
  const auto found = std::ranges::find(spec_.tokens, spelling);
  if (spelling.empty() || found == spec_.tokens.end()) return std::nullopt;
  return static_cast<Token>(found - spec_.tokens.begin());
}

std::string_view Tokenizer::decode(Token token) const {
  return special_.contains(token) ? std::string_view() : spell(token);
}

// Before the space between two letters, or after a single line break that a letter follows.
std::size_t Tokenizer::last_cut(std::string_view text) const {
  if (!keeps_words_apart_ || std::ranges::any_of(spec_.added, may_straddle_a_cut)) return 0;
  for (std::size_t at = text.size();
       at > 1 && (at = text.find_last_of(" \n", at - 1)) != std::string_view::npos;) {
    const int before = unicode::last_of(text.substr(0, at)).code;
    if (!unicode::is_letter(unicode::first_of(text.substr(at + 1)).code)) continue;
    if (text[at] == ' ' && unicode::is_letter(before)) return at;
    if (text[at] == '\n' && before > ' ' && !unicode::is_space(before)) return at + 1;
  }
  return 0;
}

std::string Tokenizer::normalized(std::string_view text, bool is_continued) const {
  std::string result = spec_.composes ? unicode::composed(text) : std::string(text);
  if (spec_.replaces_spaces) result = replaced(result, " ", kSpaceMark);
  if (spec_.prepends_mark && !is_continued && !text.empty()) result.insert(0, kSpaceMark);
  return result;
}

Encoder::Encoder(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer), splitters_(tokenizer.spec().patterns.begin(), tokenizer.spec().patterns.end()) {}

void Encoder::encode(std::string_view text, std::vector<Token>& tokens, Part part) {
  // take(the text between two of the finder's tokens), in turn with those.
  const auto split = [&](const Tokenizer::Finder& finder, std::string_view rest, const auto& take) {
    while (!rest.empty()) {
      const Tokenizer::Finder::Match match = finder.first_in(rest);
      if (!match.before.empty()) take(match.before);
      if (match.token != nullptr) tokens.push_back(match.token->id);
      rest = match.after;
      part = after_added_token;
    }
  };
  split(tokenizer_.in_raw_text_, text, [&](std::string_view raw) {
    split(tokenizer_.in_normalized_text_, tokenizer_.normalized(raw, part == after_cut),
          [&](std::string_view piece) { encode_piece(std::string(piece), part, tokens); });
  });
}

void Encoder::encode_piece(std::string piece, Part part, std::vector<Token>& tokens) {
  using Prefix = TokenizerSpec::Prefix;
  const TokenizerSpec& spec = tokenizer_.spec();
  if (spec.is_metaspace) piece = replaced(piece, " ", kSpaceMark);
  const std::string_view space = spec.is_byte_level ? " " : kSpaceMark;
  const bool gets_space = spec.prefix_space == Prefix::always
                              ? part != after_cut
                              : spec.prefix_space == Prefix::first && part == start;
  if (gets_space && !piece.starts_with(space)) piece.insert(0, space);
  spec.is_byte_level ? split_by_patterns(piece, 0, tokens) : split_at_marks(piece, tokens);
}

void Encoder::split_by_patterns(std::string_view text, std::size_t stage, std::vector<Token>& tokens) {
  if (stage == splitters_.size()) return encode_word(text, tokens);
  for (std::size_t size = 0; !text.empty(); text.remove_prefix(size)) {
    size = splitters_[stage].first_word(text);
    split_by_patterns(text.substr(0, size), stage + 1, tokens);
  }
}

// Most such tokenizers take the whole text as one word. Where no token joins two, splitting changes nothing.
void Encoder::split_at_marks(std::string_view text, std::vector<Token>& tokens) {
  const bool splits_at_each = tokenizer_.spec().splits_at_marks;
  if (!splits_at_each && !tokenizer_.keeps_words_apart_) return encode_word(text, tokens);
  for (std::size_t size = 0; !text.empty(); text.remove_prefix(size)) {
    size = 0;
    while (!splits_at_each && text.substr(size).starts_with(kSpaceMark)) size += kSpaceMark.size();
    size = std::min(text.size(), text.find(kSpaceMark, std::max<std::size_t>(size, 1)));
    encode_word(text.substr(0, size), tokens);
  }
}

void Encoder::encode_word(std::string_view word, std::vector<Token>& tokens) {
  constexpr std::size_t kLongestKnown = 64, kMostKnown = 1 << 17;
  if (word.size() > kLongestKnown) return tokenizer_.bpe_.encode(word, tokens);
  auto known = known_words_.find(word);
  if (known == known_words_.end()) {
    if (known_words_.size() == kMostKnown) known_words_.clear();
    known = known_words_.try_emplace(std::string(word)).first;
    tokenizer_.bpe_.encode(word, known->second);
  }
  tokens.insert(tokens.end(), known->second.begin(), known->second.end());
}

}  // namespace codistill
