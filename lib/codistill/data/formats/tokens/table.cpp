#include "codistill/data/formats/tokens/table.hpp"

#include <cmath>
#include <cstring>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/open_shards.hpp"
#include "codistill/data/formats/tokens/documents.hpp"

namespace codistill {
namespace {

class TokenTable final : public Table {
 public:
  TokenTable(std::vector<TokenArrays> parts, const TokenFormat& format, const std::string& source_name)
      : parts_(std::move(parts)), format_(format) {
    for (const TokenArrays& part : parts_) ends_.push_back(tokens += part.size());
    if (tokens < 2)
      throw bad_input("{} has {}, but it takes two to predict one.", source_name, counted(tokens, "token"));
    features_source = labels_source = source_name;
    holds_bytes = true;
    width = (format.context + 1) * format.token_bytes();
    rows = divide_up(tokens - 1, format.context);
    row_width({rows, width}, source_name);
  }

  void read_features(Range wanted, Destination to) override {
    const Index context = format_.context, bytes = format_.token_bytes();
    values_.assign(wanted.count * context + 1, 0);
    read_tokens(Range{wanted.first * context, std::ssize(values_)}.overlap({0, tokens}));
    std::uint8_t* out = std::get<std::uint8_t*>(to);
    for (Index row = 0; row < wanted.count; ++row) {
      for (Index i = 0; i <= context; ++i, out += bytes)
        format_.store(static_cast<std::uint32_t>(values_[row * context + i]), out);
    }
  }

  void read_labels(Range /*wanted*/, double* /*to*/) override {}

  std::string source_of(Index row, bool /*of_label*/) override {
    return fmt::format("{} from token {}", features_source, row * format_.context);
  }

  void close() override { open_.close(); }

 private:
  /// Into values_.
  void read_tokens(Range wanted) {
    for (Index at = wanted.first; at < wanted.end();) {
      const std::size_t number = std::ranges::upper_bound(ends_, at) - ends_.begin();
      TokenArrays& part = parts_[number];
      open_.use(part, part.cache_bytes());
      const Range own{at - (ends_[number] - part.size()), std::min(wanted.end(), ends_[number]) - at};
      std::ranges::copy(part.read(own, format_.vocabulary), &values_[at - wanted.first]);
      at += own.count;
    }
  }

  std::vector<TokenArrays> parts_;
  TokenFormat format_;
  std::vector<Index> ends_;  ///< Of each array, in the sequence.
  OpenShards<TokenArrays> open_;
  std::vector<std::int32_t> values_;
};

}  // namespace

std::unique_ptr<Table> open_tokens(const TableSource& source, Scratch& scratch) {
  auto [parts, report] = open_token_files(source, scratch);
  std::unique_ptr<Table> table;
  if (std::ranges::any_of(parts, [](const TokenArrays& part) { return part.targets != nullptr; })) {
    table = std::make_unique<DocumentTable>(std::move(parts), source.tokens, report.features_source);
  } else {
    table = std::make_unique<TokenTable>(std::move(parts), source.tokens, report.features_source);
  }
  table->has_test_split = report.has_test_split;
  table->validation_split = report.validation_split;
  table->files = report.files;
  table->add(report);
  return table;
}

}  // namespace codistill
