#pragma once

#include "codistill/data/formats/array.hpp"

namespace codistill {

class Scratch;

/// The tokens of one file, as arrays along one axis.
struct TokenArrays {
  /// Throws unless their shapes fit.
  void check_shapes() const;
  Index size() const { return tokens->shape[0]; }
  /// 0 for running text.
  Index documents() const { return offsets ? offsets->shape[0] - 1 : 0; }
  /// The memory that it may hold while it is open.
  Index cache_bytes() const { return tokens->is_compressed ? size() * Index{sizeof(std::int64_t)} : 0; }
  /// Each is checked to be a token of the vocabulary.
  std::vector<std::int32_t> read(Range range, Index vocabulary) const;
  /// Whether each of those, which were read from `first` on, is a target.
  std::vector<std::uint8_t> read_targets(Index first, std::span<const std::int32_t> read_tokens) const;
  /// Where each document begins, and the end of the last. Without offsets, all tokens are one.
  std::vector<Index> read_offsets() const;
  void close();

  std::unique_ptr<Array> tokens;
  std::unique_ptr<Array> targets = {};  ///< A mask, or labels. Without it, every token is one.
  std::unique_ptr<Array> offsets = {};  ///< Only of documents.
  bool has_labels = false;              ///< Each of `targets` is its token, or -100.
};

/// A set's files in their order.
struct TokenFiles {
  std::vector<TokenArrays> parts;
  TableInfo report;  ///< What the user should know about the files, and which splits they have.
};

/// From text, JSONL or token files, or from a folder, pattern or archive of them.
TokenFiles open_token_files(const TableSource& source, Scratch& scratch);

/// Whether a file is JSONL, by its name.
bool is_named_jsonl(const std::string& name);

/// Tokenises the local file at `path`, on all cores that the process may use, into files of the scratch.
/// Nothing for an empty one.
std::optional<TokenArrays> tokenize_file(const std::string& path, const std::string& url, bool is_jsonl,
                                         const TableSource& source, Scratch& scratch);

}  // namespace codistill
