#pragma once

#include <memory>
#include <string_view>

#include "codistill/text/tokenizer_spec.hpp"

namespace codistill {

/// One of the patterns, compiled by PCRE2. One thread uses it at a time.
class WordSplitter {
 public:
  explicit WordSplitter(WordPattern pattern);

  /// The length of the word that begins this text, which is not empty.
  std::size_t first_word(std::string_view text) const;

 private:
  struct Compiled;
  std::shared_ptr<Compiled> compiled_;
};

}  // namespace codistill
