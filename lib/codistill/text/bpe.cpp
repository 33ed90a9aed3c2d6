#include "codistill/text/bpe.hpp"

#include <fmt/core.h>

#include <queue>

#include "codistill/core/text.hpp"
#include "codistill/text/unicode.hpp"

namespace codistill {
namespace {

/// Empty for a token that is not spelt in a byte-level vocabulary's letters.
std::string bytes_spelt_by(std::string_view token, const TextMap<char>& bytes_of_letters) {
  std::string bytes;
  for (std::size_t size = 0; !token.empty(); token.remove_prefix(size)) {
    size = unicode::first_of(token).bytes;
    const auto found = bytes_of_letters.find(token.substr(0, size));
    if (found == bytes_of_letters.end()) return {};
    bytes += found->second;
  }
  return bytes;
}

}  // namespace

Bpe::Bpe(const TokenizerSpec& spec)
    : is_byte_level_(spec.is_byte_level),
      fuses_unknown_(spec.fuses_unknown),
      prefers_whole_words_(spec.prefers_whole_words),
      unknown_(spec.unknown) {
  TextMap<char> bytes_of_letters;
  for (int byte = 0; byte < 256; ++byte) bytes_of_letters[spelling_of_byte(byte)] = static_cast<char>(byte);
  for (const std::string& token : spec.tokens) {
    bytes_.push_back(is_byte_level_ ? bytes_spelt_by(token, bytes_of_letters)
                                    : replaced(token, kSpaceMark, " "));
    ids_.emplace(is_byte_level_ ? bytes_.back() : token, static_cast<Token>(bytes_.size() - 1));
  }
  for (int byte = 0; byte < 256; ++byte) {
    const std::string alone(1, static_cast<char>(byte));
    const auto found = ids_.find(is_byte_level_ ? alone : fmt::format("<0x{:02X}>", byte));
    of_bytes_.at(byte) = found == ids_.end() ? kNone : found->second;
    if (found != ids_.end()) bytes_[found->second] = alone;
  }
  for (const AddedToken& token : spec.added) {
    if (is_byte_level_ || token.is_special) bytes_[token.id] = token.content;
  }
  for (std::int32_t rank = 0; const auto& [left, right, result] : spec.merges)
    merges_[key_of(left, right)] = {rank++, result};
}

// What the vocabulary lacks vanishes, unless it has a token for that.
std::vector<Token> Bpe::symbols_of(std::string_view word) const {
  std::vector<Token> symbols;
  symbols.reserve(word.size());
  bool follows_unknown = false;
  const auto of_byte = [&](char byte) { return of_bytes_[static_cast<std::uint8_t>(byte)]; };
  for (std::string_view symbol; !word.empty(); word.remove_prefix(symbol.size())) {
    symbol = word.substr(0, is_byte_level_ ? 1 : unicode::first_of(word).bytes);
    const auto whole = is_byte_level_ ? ids_.end() : ids_.find(symbol);
    const bool is_unknown = whole == ids_.end() && std::ranges::count(symbol, kNone, of_byte) > 0;
    if (whole != ids_.end()) {
      symbols.push_back(whole->second);
    } else if (!is_unknown) {
      std::ranges::transform(symbol, std::back_inserter(symbols), of_byte);
    } else if (unknown_ && !(follows_unknown && fuses_unknown_)) {
      symbols.push_back(*unknown_);
    }
    follows_unknown = is_unknown;
  }
  return symbols;
}

// The pair of the lowest rank merges first, and of equal ones the leftmost. A merged symbol takes its left
// half's index, and the right half becomes kNone.
void Bpe::merge(std::vector<Token>& symbols) const {
  using Position = std::int32_t;
  const auto size = static_cast<Position>(symbols.size());
  std::vector<Position> previous(size), next(size);
  std::priority_queue<std::pair<std::int32_t, Position>, std::vector<std::pair<std::int32_t, Position>>,
                      std::greater<>>
      candidates;
  const auto merge_at = [&](Position left) -> const Merge* {
    if (left < 0 || symbols[left] == kNone || next[left] == size) return nullptr;
    const auto found = merges_.find(key_of(symbols[left], symbols[next[left]]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto offer = [&](Position left) {
    if (const Merge* possible = merge_at(left)) candidates.emplace(possible->rank, left);
  };
  for (Position i = 0; i < size; ++i) {
    previous[i] = i - 1;
    next[i] = i + 1;
    offer(i);
  }
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* current = merge_at(left);
    if (current == nullptr || current->rank != rank) continue;  // One of the two has merged otherwise.
    symbols[left] = current->result;
    symbols[next[left]] = kNone;
    next[left] = next[next[left]];
    if (next[left] < size) previous[next[left]] = left;
    offer(previous[left]);
    offer(left);
  }
  std::erase(symbols, kNone);
}

void Bpe::encode(std::string_view word, std::vector<Token>& tokens) const {
  if (const auto whole = prefers_whole_words_ ? ids_.find(word) : ids_.end(); whole != ids_.end())
    return tokens.push_back(whole->second);
  std::vector<Token> symbols = symbols_of(word);
  if (!merges_.empty()) merge(symbols);
  tokens.insert(tokens.end(), symbols.begin(), symbols.end());
}

}  // namespace codistill
