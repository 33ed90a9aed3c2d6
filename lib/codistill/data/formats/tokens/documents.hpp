#pragma once

#include "codistill/data/formats/open_shards.hpp"
#include "codistill/data/formats/tokens/token_arrays.hpp"
#include "codistill/data/sampler.hpp"

namespace codistill {

/// A set whose rows differ in their lengths and choose their targets: documents, or the pieces of a long one.
/// Their tokens stay in the files. As a Table, a row has only a hash of itself, for the set's fingerprint.
class DocumentTable final : public Table {
 public:
  DocumentTable(std::vector<TokenArrays> parts, TokenFormat format, const std::string& source_name);

  void read_features(Range wanted, Destination to) override;
  void read_labels(Range /*wanted*/, double* /*to*/) override {}
  std::string source_of(Index row, bool of_label) override;
  void close() override { open_.close(); }

  /// Each input has the next token as its target, or none.
  Index inputs_of(Index row) const { return std::max(samples_[row].tokens - 1, 1); }
  Index targets_of(Index row) const { return samples_[row].targets; }
  Index count_targets(const RowSelection& chosen) const;
  /// The most inputs that any so many rows have.
  Index most_inputs(Index count) const;
  bool has_cut_a_document() const { return has_cut_a_document_; }
  /// A row's inputs, and their targets or kNoTarget. It reads `ahead` more tokens for the next rows.
  void read(Index row, std::int32_t* inputs, std::int32_t* targets, Index ahead = 0);

 private:
  struct Sample {
    Index first;  ///< In its part.
    std::int32_t part, tokens, targets;
  };

  void add_document(std::int32_t part, Range document, Index number);
  /// Brings a sample into the window, and returns its first index there.
  Index load(const Sample& sample, Index ahead);

  std::vector<TokenArrays> parts_;
  TokenFormat format_;
  std::vector<Sample> samples_;
  bool has_cut_a_document_ = false;
  OpenShards<TokenArrays> open_;
  // The tokens that were read last.
  std::int32_t window_part_ = -1;
  Range window_;
  std::vector<std::int32_t> window_tokens_;
  std::vector<std::uint8_t> window_targets_;
};

}  // namespace codistill
