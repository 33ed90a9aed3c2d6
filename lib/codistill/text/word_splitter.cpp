#include "codistill/text/word_splitter.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <stdexcept>

#include "codistill/core/error.hpp"

namespace codistill {
namespace {

/// PCRE2's \s also takes U+180E, which has been no white space since Unicode 6.3.
std::string for_pcre2(std::string_view regex) {
  std::string pattern;
  for (std::size_t i = 0; i < regex.size(); ++i) {
    const std::string_view escape = regex.substr(i, 2);
    if (escape != "\\s" && escape != "\\S") {
      pattern += regex[i];
      continue;
    }
    pattern += regex[++i] == 's' ? "\\p{White_Space}" : "\\P{White_Space}";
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
