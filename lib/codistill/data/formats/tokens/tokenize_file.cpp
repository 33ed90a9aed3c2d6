#include <fcntl.h>

#include <deque>
#include <future>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/raw/raw_array.hpp"
#include "codistill/data/formats/tokens/text_blocks.hpp"
#include "codistill/data/formats/tokens/token_arrays.hpp"
#include "codistill/data/open_table.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

// Beside the scratch file of the tokens.
constexpr const char *kMaskEnding = ".mask", *kOffsetsEnding = ".offsets";

/// The tokens of a block. Only documents have the other two.
struct EncodedBlock : EncodedDocument {
  std::vector<Index> ends;
};

/// Each core encodes a block at a time with a `Worker` of its own. `take` gets the results in order, so the
/// first error is that of the first bad line.
template <class Worker, class Source, class Encode, class Take>
void encode_in_parallel(TextBlocks& blocks, const Source& source, const Encode& encode, const Take& take) {
  const std::size_t cores = std::max<std::size_t>(allowed_cores().size(), 1);
  std::deque<Worker> workers;
  std::deque<std::future<EncodedBlock>> running;
  const auto take_oldest = [&] {
    take(running.front().get());
    running.pop_front();
    heartbeat();
  };
  for (std::size_t turn = 0; auto block = blocks.next(); ++turn) {
    if (running.size() == cores) take_oldest();
    if (turn < cores) workers.emplace_back(source);
    running.push_back(std::async(turn > 0 && cores > 1 ? std::launch::async : std::launch::deferred, encode,
                                 std::ref(workers[turn % cores]), std::move(*block)));
  }
  while (!running.empty()) take_oldest();
}

void write_text_tokens(TextBlocks& blocks, const Tokenizer& tokenizer, const OpenFile& to) {
  const auto encode = [&](Encoder& encoder, const TextBlocks::Block& block) {
    EncodedBlock result;
    if (block.is_first && tokenizer.spec().start) result.tokens.push_back(*tokenizer.spec().start);
    encoder.encode(block.text, result.tokens, block.is_first ? Encoder::start : Encoder::after_cut);
    return result;
  };
  encode_in_parallel<Encoder>(blocks, tokenizer, encode,
                              [&](const EncodedBlock& block) { to.write_values(block.tokens); });
}

void write_documents(TextBlocks& blocks, const std::string& url, const TokenFormat& format,
                     const OpenFile& to, const std::string& path) {
  const auto encode = [&](DocumentEncoder& encoder, const TextBlocks::Block& block) {
    EncodedBlock all;
    for_each_document(block, url, false, [&](const Document& document, Index /*line*/) {
      const auto [tokens, is_target] = encoder.encode(document);
      if (document.form != Document::text && std::ssize(tokens) - 1 > format.context) {
        throw bad_input("its {} do not fit into a --context of {}. Raise that, or shorten the document.",
                        counted(std::ssize(tokens), "token"), format.context);
      }
      all.tokens.insert(all.tokens.end(), tokens.begin(), tokens.end());
      all.is_target.insert(all.is_target.end(), is_target.begin(), is_target.end());
      all.ends.push_back(std::ssize(all.tokens));
    });
    return all;
  };
  const OpenFile mask(path + kMaskEnding, O_WRONLY | O_CREAT | O_EXCL),
      offsets(path + kOffsetsEnding, O_WRONLY | O_CREAT | O_EXCL);
  Index written = 0;
  offsets.write_values(std::vector<Index>{0});
  encode_in_parallel<DocumentEncoder>(blocks, *format.text, encode, [&](EncodedBlock block) {
    for (Index& end : block.ends) end += written;
    written += std::ssize(block.tokens);
    to.write_values(block.tokens);
    mask.write_values(block.is_target);
    offsets.write_values(block.ends);
  });
}

std::unique_ptr<Array> array_in(const std::string& path, const std::string& url, Index bytes) {
  return raw_array(std::make_unique<ByteFile>(path, url, ByteFile::as_it_is),
                   {.kind = 'i', .bytes = bytes, .shape = {file_size(path) / bytes}});
}

}  // namespace

std::optional<TokenArrays> tokenize_file(const std::string& path, const std::string& url, bool is_jsonl,
                                         const TableSource& source, Scratch& scratch) {
  const std::string tokens = scratch.file("tokens of " + url, [&](const std::string& to) {
    const Tokenizer& tokenizer = source.tokens.text->tokenizer();
    TextBlocks blocks(path, url, source.encoding, is_jsonl ? nullptr : &tokenizer);
    const OpenFile file(to, O_WRONLY | O_CREAT | O_EXCL);
    is_jsonl ? write_documents(blocks, url, source.tokens, file, to)
             : write_text_tokens(blocks, tokenizer, file);
  });
  if (file_size(tokens) == 0) return std::nullopt;
  if (!is_jsonl) return TokenArrays{array_in(tokens, url, sizeof(Token))};
  return TokenArrays{array_in(tokens, url, sizeof(Token)), array_in(tokens + kMaskEnding, url, 1),
                     array_in(tokens + kOffsetsEnding, url, sizeof(Index))};
}

}  // namespace codistill
