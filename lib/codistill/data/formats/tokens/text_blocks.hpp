#pragma once

#include <functional>

#include "codistill/data/formats/byte_file.hpp"
#include "codistill/data/formats/text_decoder.hpp"
#include "codistill/text/document_encoder.hpp"

namespace codistill {

/// A text file as UTF-8, in blocks that can be tokenised apart.
class TextBlocks {
 public:
  struct Block {
    std::string text;
    Index first_line = 1;
    bool is_first = false;
  };

  /// A block ends where the tokenizer allows it, or without one after a line.
  TextBlocks(const std::string& path, const std::string& url, const std::string& encoding,
             const Tokenizer* tokenizer = nullptr);

  /// Nothing at the end.
  std::optional<Block> next();

 private:
  ByteFile file_;
  TextDecoder decoder_;
  const Tokenizer* tokenizer_;
  std::string rest_;
  Index offset_ = 0, line_ = 1;
  bool has_begun_ = false;
};

/// visit(document, its line's number) for each line of a block of JSONL that is not blank. Any bad input
/// becomes an error that names the line.
void for_each_document(const TextBlocks::Block& block, const std::string& url, bool prompts_only,
                       const std::function<void(const Document&, Index line)>& visit);

}  // namespace codistill
