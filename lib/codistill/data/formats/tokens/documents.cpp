#include "codistill/data/formats/tokens/documents.hpp"

#include <cstring>
#include <numeric>

#include "codistill/compute/batch.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr Index kTokensAhead = 1 << 16;  ///< Where all rows are read in order.

}  // namespace

DocumentTable::DocumentTable(std::vector<TokenArrays> parts, TokenFormat format,
                             const std::string& source_name)
    : parts_(std::move(parts)), format_(std::move(format)) {
  features_source = labels_source = source_name;
  holds_bytes = true;
  width = sizeof(std::uint64_t);
  for (std::int32_t part = 0; part < std::ssize(parts_); ++part) {
    open_.use(parts_[part], 0);
    const std::vector<Index> offsets = parts_[part].read_offsets();
    for (Index i = 0; i + 1 < std::ssize(offsets); ++i)
      add_document(part, {offsets[i], offsets[i + 1] - offsets[i]}, i + 1);
  }
  rows = std::ssize(samples_);
  if (count_targets(RowSelection(rows)) == 0)
    throw bad_input(
        "{} has no target: no completion, no turn of the assistant, and no token that its labels choose.",
        source_name);
}

// A piece begins with the last token of the one before, so cutting loses no target.
void DocumentTable::add_document(std::int32_t part, Range document, Index number) {
  Index targets = 0;
  for (const Range inputs :
       Range{document.first, std::max<Index>(document.count - 1, 1)}.blocks(format_.context)) {
    Sample& sample = samples_.emplace_back(
        Sample{inputs.first, part, static_cast<std::int32_t>(std::min(inputs.count + 1, document.count)), 0});
    const Index at = load(sample, kTokensAhead);
    sample.targets =
        std::reduce(window_targets_.begin() + at + 1, window_targets_.begin() + at + sample.tokens, 0);
    targets += sample.targets;
    longest_document = std::max(longest_document, inputs.count);
  }
  if (document.count - 1 <= format_.context) return;
  has_cut_a_document_ = true;
  if (parts_[part].offsets && targets < document.count - 1)
    throw bad_input("document {} of {} has {}, which do not fit into a --context of {}. Raise that.", number,
                    parts_[part].tokens->source_name, counted(document.count, "token"), format_.context);
}

Index DocumentTable::load(const Sample& sample, Index ahead) {
  if (sample.part != window_part_ || window_.overlap({sample.first, sample.tokens}).count < sample.tokens) {
    TokenArrays& part = parts_[sample.part];
    open_.use(part, part.cache_bytes());
    window_part_ = -1;
    window_ = Range{sample.first, sample.tokens + ahead}.overlap({0, part.size()});
    window_tokens_ = part.read(window_, format_.vocabulary);
    window_targets_ = part.read_targets(window_.first, window_tokens_);
    window_part_ = sample.part;
    heartbeat();
  }
  return sample.first - window_.first;
}

void DocumentTable::read(Index row, std::int32_t* inputs, std::int32_t* targets, Index ahead) {
  const Index at = load(samples_[row], ahead);
  for (Index i = 0; i < inputs_of(row); ++i) {
    inputs[i] = window_tokens_[at + i];
    targets[i] = i + 1 < samples_[row].tokens && window_targets_[at + i + 1] != 0 ? window_tokens_[at + i + 1]
                                                                                  : kNoTarget;
  }
}

void DocumentTable::read_features(Range wanted, Destination to) {
  std::vector<std::int32_t> both;
  for (Index r = 0; r < wanted.count; ++r) {
    both.resize(2 * inputs_of(wanted.first + r));
    read(wanted.first + r, both.data(), both.data() + both.size() / 2, kTokensAhead);
    const std::uint64_t hash = Hasher().add(std::as_bytes(std::span(both))).value();
    std::memcpy(std::get<std::uint8_t*>(to) + r * width, &hash, sizeof(hash));
  }
}

std::string DocumentTable::source_of(Index row, bool /*of_label*/) {
  return fmt::format("sample {} of {}", row + 1, features_source);
}

Index DocumentTable::count_targets(const RowSelection& chosen) const {
  Index count = 0;
  for (Index row = 0; row < rows; ++row) count += chosen.contains(row) ? targets_of(row) : 0;
  return count;
}

Index DocumentTable::most_inputs(Index count) const {
  std::vector<Index> of_length(longest_document + 1);
  for (Index row = 0; row < rows; ++row) ++of_length[inputs_of(row)];
  Index inputs = 0;
  for (Index length = longest_document; length > 0; --length) {
    const Index taken = std::min(count, of_length[length]);
    inputs += taken * length;
    count -= taken;
  }
  return inputs;
}

}  // namespace codistill
