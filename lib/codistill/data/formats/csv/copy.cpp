#include "codistill/data/formats/csv/copy.hpp"

#include "codistill/core/text.hpp"
#include "codistill/data/formats/byte_file.hpp"
#include "codistill/data/formats/csv/table.hpp"

namespace codistill {
namespace {

class ConvertedCsv final : public Table {
 public:
  ConvertedCsv(const TableInfo& info, const std::string& copy)
      : features_(copy, "the copy of " + info.features_source, ByteFile::as_it_is),
        tags_(csv_copy::tags_of(copy), features_.source(), ByteFile::as_it_is),
        kept_(csv_copy::kept_of(copy), features_.source(), ByteFile::as_it_is) {
    static_cast<TableInfo&>(*this) = info;
  }

  void read_features(Range wanted, Destination to) override {
    auto* const* floats = std::get_if<float*>(&to);
    std::vector<float> narrow(floats != nullptr ? 0 : wanted.count * width);
    features_.read(wanted.first * feature_bytes(), floats != nullptr ? *floats : narrow.data(),
                   wanted.count * feature_bytes());
    if (floats == nullptr) std::ranges::copy(narrow, std::get<double*>(to));
  }

  void read_labels(Range wanted, double* to) override {
    std::ranges::copy(read_tags(wanted, {csv_copy::first_label, label_width}), to);
  }

  void read_weights(Range wanted, double* to) override {
    std::ranges::copy(read_tags(wanted, {csv_copy::weight, 1}), to);
  }

  std::vector<std::string> read_kept(Range wanted) override {
    if (wanted.count == 0) return {};
    const Index first = wanted.first == 0 ? 0 : number_in_tag(wanted.first - 1, csv_copy::kept_end);
    std::vector<std::string> cells =
        split(kept_.text_at(first, number_in_tag(wanted.end() - 1, csv_copy::kept_end) - first), '\0');
    cells.resize(wanted.count * kept_columns.size());
    return cells;
  }

  std::string source_of(Index row, bool /*of_label*/) override {
    return fmt::format("{} line {}", features_source, number_in_tag(row, csv_copy::line));
  }

  void close() override {
    for (ByteFile* file : {&features_, &tags_, &kept_}) file->close();
  }

 private:
  /// [rows, indices]
  std::vector<double> read_tags(Range wanted, Range indices) {
    const Index size = csv_copy::tag_size(*this), bytes = size * Index{sizeof(double)};
    std::vector<double> tags(wanted.count * size);
    tags_.read(wanted.first * bytes, tags.data(), wanted.count * bytes);
    for (Index i = 0; i < wanted.count * indices.count; ++i)
      tags[i] = tags[i / indices.count * size + indices.first + i % indices.count];
    tags.resize(wanted.count * indices.count);
    return tags;
  }

  Index number_in_tag(Index row, csv_copy::Tag index) {
    return static_cast<Index>(read_tags({row, 1}, {index, 1}).front());
  }

  ByteFile features_, tags_, kept_;
};

}  // namespace

std::unique_ptr<Table> open_converted_csv(const TableInfo& info, const std::string& copy) {
  return std::make_unique<ConvertedCsv>(info, copy);
}

}  // namespace codistill
