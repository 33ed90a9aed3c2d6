#include "codistill/text/word_splitter.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <map>
#include <stdexcept>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/text/bpe.hpp"

namespace codistill {
namespace {

/// What Unicode 15 and 16 added to a general category, as the inside of a character class. The `tokenizers`
/// library knows Unicode 16, and PCRE2 may know only 14.
std::string additions_to(std::string_view category) {
  static const std::map<std::string, std::string> added{
      {"Lu", "1C89 A7CB-A7CC A7DA A7DC 10D50-10D65"},
      {"Ll", "1C8A A7CD A7DB 10D70-10D85 1DF25-1DF2A"},
      {"Lm", "10D4E 10D6F 16D40-16D42 16D6B-16D6C 1E030-1E06D 1E4EB"},
      {"Lo",
       "105C0-105F3 10D4A-10D4D 10D4F 10EC2-10EC4 1123F-11240 11380-11389 1138B 1138E 11390-113B5 "
       "113B7 113D1 113D3 11BC0-11BE0 11F02 11F04-11F10 11F12-11F33 1342F 13441-13446 13460-143FA "
       "16100-1611D 16D43-16D6A 18CFF 1B132 1B155 1E4D0-1E4EA 1E5D0-1E5ED 1E5F0 2B739 2EBF0-2EE5D "
       "31350-323AF"},
      {"M",
       "897 CF3 ECE 10D69-10D6D 10EFC-10EFF 11241 113B8-113C0 113C2 113C5 113C7-113CA 113CC-113D0 "
       "113D2 113E1-113E2 11F00-11F01 11F03 11F34-11F3A 11F3E-11F42 11F5A 13440 13447-13455 "
       "1611E-1612F 1E08F 1E4EC-1E4EF 1E5EE-1E5EF"},
      {"N",
       "10D40-10D49 116D0-116E3 11BF0-11BF9 11F50-11F59 16130-16139 16D70-16D79 1CCF0-1CCF9 "
       "1D2C0-1D2D3 1E4F0-1E4F9 1E5F1-1E5FA"},
  };
  std::string all;
  for (const auto& [name, ranges] : added) {
    if (!name.starts_with(category)) continue;
    for (const std::string& range : split(ranges, ' ')) all += "\\x{" + replaced(range, "-", "}-\\x{") + "}";
  }
  return all;
}

/// PCRE2's \s also takes U+180E, which has been no white space since Unicode 6.3.
std::string for_pcre2(std::string_view regex) {
  std::string pattern;
  bool is_in_class = false;
  for (std::size_t i = 0; i < regex.size(); ++i) {
    const std::string_view escape = regex.substr(i, 2);
    if (escape == "\\s" || escape == "\\S") {
      pattern += regex[++i] == 's' ? "\\p{White_Space}" : "\\P{White_Space}";
    } else if (escape == "\\p") {
      const std::string_view category = regex.substr(i + 3, regex.find('}', i) - i - 3);
      const std::string members = fmt::format("\\p{{{}}}{}", category, additions_to(category));
      pattern += is_in_class ? members : "[" + members + "]";
      i += category.size() + 3;
    } else {
      is_in_class = regex[i] == '[' || (is_in_class && regex[i] != ']');
      pattern += regex[i];
    }
  }
  return pattern;
}

}  // namespace

struct WordSplitter::Compiled {
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match{pcre2_match_data_create(1, nullptr),
                                                                       pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

WordSplitter::WordSplitter(WordPattern pattern) : compiled_(std::make_shared<Compiled>()) {
  const std::string regex = for_pcre2(regex_of(pattern));
  int error = 0;
  PCRE2_SIZE offset = 0;
  compiled_->code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(regex.data()), regex.size(),
                                      PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr));
  if (!compiled_->code)
    throw std::logic_error(fmt::format("PCRE2 refuses a tokenizer's pattern, with error {}", error));
  pcre2_jit_compile(compiled_->code.get(), PCRE2_JIT_COMPLETE);  // Without it, matching is only slower.
  // The patterns go back over a run of letters or spaces at most once, however long it is.
  pcre2_set_match_limit(compiled_->context.get(), UINT32_MAX);
}

// No pattern looks behind, or matches an empty text.
std::size_t WordSplitter::first_word(std::string_view text) const {
  const int found = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                0, PCRE2_NO_UTF_CHECK, compiled_->match.get(), compiled_->context.get());
  if (found == PCRE2_ERROR_NOMATCH) return text.size();
  if (found < 0) throw Error(ExitCode::failed, "PCRE2 cannot split a text into words: error {}.", found);
  const PCRE2_SIZE* match = pcre2_get_ovector_pointer(compiled_->match.get());
  return match[0] > 0 ? match[0] : match[1];
}

}  // namespace codistill
