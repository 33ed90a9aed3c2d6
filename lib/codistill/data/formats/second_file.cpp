#include <cmath>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"

// Labels or weights that lie in a file of their own.
namespace codistill {
namespace {

/// An id that both files have shows whether their rows are in the same order.
void require_same_rows(Table& first, Table& second) {
  if (first.rows != second.rows) {
    throw bad_input("{} has {} rows, but {} has {}. Each sample needs one, in the same order.",
                    first.features_source, first.rows, second.labels_source, second.rows);
  }
  const std::vector<std::string>&own = first.kept_columns, &others = second.kept_columns;
  for (std::size_t column = 0; column < own.size(); ++column) {
    const std::size_t other = std::ranges::find(others, own[column]) - others.begin();
    for (const Range rows : Range{0, other < others.size() ? first.rows : 0}.blocks(4096)) {
      const std::vector<std::string> here = first.read_kept(rows), there = second.read_kept(rows);
      for (Index r = 0; r < rows.count; ++r) {
        const std::string &a = here[r * own.size() + column], &b = there[r * others.size() + other];
        if (a == b || parse_number<double>(a).value_or(NAN) == parse_number<double>(b)) continue;
        throw bad_input(
            "{} has the {} {}, but {} has {}. Rows are matched by their order, so sort both files alike, or "
            "drop that column from one.",
            first.source_of(rows.first + r, false), excerpt(own[column]), excerpt(a),
            second.source_of(rows.first + r, true), excerpt(b));
      }
      heartbeat();
    }
  }
}

class JoinedFiles final : public TableView {
 public:
  JoinedFiles(std::unique_ptr<Table> table, std::unique_ptr<Table> second, bool has_the_labels)
      : TableView(std::move(table)), second_(std::move(second)), has_the_labels_(has_the_labels) {
    require_same_rows(*inner_, *second_);
    files.insert(files.end(), second_->files.begin(), second_->files.end());
    add(*second_);
    add({second_->skipped});
    notes.push_back(fmt::format("{}: the {} are {}.", features_source, has_the_labels ? "labels" : "weights",
                                second_->labels_source));
    has_weights = has_weights || !has_the_labels;
    if (!has_the_labels) return;
    label_width = second_->label_width;
    label_nd_shape = second_->label_nd_shape;
    label_column = second_->label_column;
    label_columns = second_->label_columns;
    label_units = second_->label_units;
    has_text_labels = second_->has_text_labels;
    label_names = second_->label_names;
    labels_source = second_->labels_source;
    has_test_split = has_test_split && second_->has_test_split;
    if (second_->validation_split.empty()) validation_split.clear();
  }

  void read_labels(Range wanted, double* to) override {
    (has_the_labels_ ? *second_ : *inner_).read_labels(wanted, to);
  }
  void read_weights(Range wanted, double* to) override {
    has_the_labels_ ? inner_->read_weights(wanted, to) : second_->read_labels(wanted, to);
  }
  std::string source_of(Index row, bool of_label) override {
    return (of_label && has_the_labels_ ? *second_ : *inner_).source_of(row, of_label);
  }
  void close() override {
    inner_->close();
    second_->close();
  }

 private:
  std::unique_ptr<Table> second_;
  bool has_the_labels_;
};

}  // namespace

std::unique_ptr<Table> with_labels_of(std::unique_ptr<Table> table, std::unique_ptr<Table> labels) {
  return std::make_unique<JoinedFiles>(std::move(table), std::move(labels), true);
}

std::unique_ptr<Table> with_weights_of(std::unique_ptr<Table> table, std::unique_ptr<Table> weights) {
  if (weights->label_width != 1 || weights->has_text_labels)
    throw bad_input("{} must hold one number for each row, as its weight.", weights->labels_source);
  return std::make_unique<JoinedFiles>(std::move(table), std::move(weights), false);
}

}  // namespace codistill
