#include "codistill/data/formats/tokens/text_blocks.hpp"

#include <utility>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/limits.hpp"

namespace codistill {

TextBlocks::TextBlocks(const std::string& path, const std::string& url, const std::string& encoding,
                       const Tokenizer* tokenizer)
    : file_(path, url),
      decoder_(TextDecoder::for_file(url, encoding, file_.text_at(0, 4))),
      tokenizer_(tokenizer) {}

std::optional<TextBlocks::Block> TextBlocks::next() {
  constexpr Index kBlockBytes = 1 << 20;
  std::size_t end = 0;
  for (bool is_last = false; end == 0 && !is_last;) {
    if (std::ssize(rest_) > limits::kLineBytes) {
      throw bad_input("{} line {} has more than {} without a break, which is the limit.", file_.source(),
                      line_, format_bytes(limits::kLineBytes));
    }
    const std::string bytes = file_.text_at(offset_, kBlockBytes);
    offset_ += std::ssize(bytes);
    is_last = std::ssize(bytes) < kBlockBytes;
    decoder_.append(rest_, bytes, is_last);
    end = is_last                 ? rest_.size()
          : tokenizer_ != nullptr ? tokenizer_->last_cut(rest_)
                                  : rest_.rfind('\n') + 1;
  }
  if (end == 0) return std::nullopt;
  Block block{rest_.substr(0, end), line_, !std::exchange(has_begun_, true)};
  rest_.erase(0, end);
  line_ += std::ranges::count(block.text, '\n');
  return block;
}

void for_each_document(const TextBlocks::Block& block, const std::string& url, bool prompts_only,
                       const std::function<void(const Document&, Index)>& visit) {
  std::string_view rest = block.text;
  for (Index line = block.first_line; !rest.empty(); ++line) {
    const std::string_view text = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), text.size() + 1));
    if (text.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    try {
      visit(Document::parse(text, prompts_only), line);
    } catch (const Error& error) {
      throw Error(error.code(), "{} line {}: {}", url, line, error.what());
    }
  }
}

}  // namespace codistill
