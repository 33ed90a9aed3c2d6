#include "codistill/data/formats/tokens/table.hpp"

#include <cmath>
#include <cstring>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/open_shards.hpp"

namespace codistill {
namespace {

class TokenTable final : public Table {
 public:
  TokenTable(std::vector<std::unique_ptr<Array>> arrays, TokenFormat format, const std::string& source_name)
      : arrays_(std::move(arrays)), format_(format) {
    for (const auto& array : arrays_) {
      if (array->holds_text || array->shape.size() != 1) {
        throw bad_input(
            "{} holds {} of the shape {}, but tokens must be whole numbers along one axis. Save the text's "
            "tokens as one flat array.",
            array->source_name, array->holds_text ? "strings" : "numbers", format_shape(array->shape));
      }
      ends_.push_back(tokens += array->shape[0]);
    }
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
  /// Into values_, as doubles, which show a fraction or a sign that an integer type would hide.
  void read_tokens(Range wanted) {
    for (Index at = wanted.first; at < wanted.end();) {
      const std::size_t number = std::ranges::upper_bound(ends_, at) - ends_.begin();
      Array& array = *arrays_[number];
      open_.use(array, array.is_compressed ? array.shape[0] * Index{sizeof(std::int64_t)} : 0);
      const Range own{at - (ends_[number] - array.shape[0]), std::min(wanted.end(), ends_[number]) - at};
      const std::span<double> values(&values_[at - wanted.first], own.count);
      array.read(own, values.data());
      const auto odd =
          std::ranges::find_if_not(values, [size = static_cast<double>(format_.vocabulary)](double value) {
            return value >= 0 && value < size && value == std::trunc(value);
          });
      if (odd != values.end()) {
        throw bad_input(
            "{} holds the token {} at position {}, but the model's vocabulary is 0 to {}. Use the model's "
            "own tokenizer, or give a new model a larger --vocabulary.",
            array.source_name, *odd, own.first + (odd - values.begin()), format_.vocabulary - 1);
      }
      at += own.count;
    }
  }

  std::vector<std::unique_ptr<Array>> arrays_;
  TokenFormat format_;
  std::vector<Index> ends_;  ///< Of each array, in the sequence.
  OpenShards<Array> open_;
  std::vector<double> values_;
};

}  // namespace

std::unique_ptr<Table> table_of_tokens(std::vector<std::unique_ptr<Array>> arrays, TokenFormat format,
                                       const std::string& source_name) {
  return std::make_unique<TokenTable>(std::move(arrays), format, source_name);
}

}  // namespace codistill
