#include "codistill/data/formats/csv/table.hpp"

#include <fcntl.h>

#include <cfloat>
#include <cmath>

#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/categories.hpp"
#include "codistill/data/formats/csv/copy.hpp"
#include "codistill/data/formats/csv/format.hpp"
#include "codistill/data/formats/csv/labels.hpp"
#include "codistill/data/formats/csv/records.hpp"
#include "codistill/data/spellings.hpp"
#include "codistill/data/value_range.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

template <class T>
void move_to_file(std::vector<T>& values, const OpenFile& file) {
  file.write({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  values.clear();
}

class CsvParser {
 public:
  CsvParser(const std::string& path, const std::string& source_name, const CsvFormat& format,
            const TableSource& source)
      : source_name_(source_name),
        format_(format),
        numbers_(format.numbers),
        task_(source.task),
        skips_missing_labels_(source.skips_missing_labels()),
        records_(path, source_name, format.separator, source.encoding),
        collectors_(format.features.size()),
        ranges_(format.features.size()) {
    for (const auto& [feature, is_named] : format.categorical)
      collectors_[feature] = std::make_unique<CategoryCollector>(
          source_name + " " + format.describe(format.features[feature]), is_named);
  }

  void take_labels_as_text() {
    texts_.emplace([this](Index line) { return source_of(line, format_.labels.front()); });
  }

  /// Nothing if the labels turn out to be text, and were not taken as that.
  std::optional<TableInfo> convert(const std::string& copy) {
    constexpr int kFlags = O_WRONLY | O_CREAT | O_TRUNC;
    const OpenFile feature_file(copy, kFlags), tag_file(csv_copy::tags_of(copy), kFlags),
        kept_file(csv_copy::kept_of(copy), kFlags);
    const auto flush = [&] {
      move_to_file(features_, feature_file);
      move_to_file(tags_, tag_file);
      move_to_file(kept_, kept_file);
      heartbeat();
    };
    TableInfo info = format_.info;
    while (records_.next()) {
      if (records_.line() < format_.first_line || !is_row()) continue;
      if (format_.labels.empty()) require_no_empty_row();
      if (records_.spans_lines()) require_no_swallowed_row();
      add_features(info.rows++);
      if (!add_tag()) return std::nullopt;
      if (features_.size() + tags_.size() + kept_.size() >= 1 << 16) flush();
    }
    flush();
    if (info.rows == 0) throw bad_input("{} has no rows of numbers.", source_name_);
    describe(info);
    return info;
  }

 private:
  void add_features(Index row) {
    const std::size_t width = format_.features.size();
    features_.resize(features_.size() + width);
    float* out = features_.data() + features_.size() - width;
    const bool is_measured = row < 256 || row % 64 == 0;
    if (format_.categorical.empty() && !is_measured) {
      for (const Index column : format_.features) *out++ = static_cast<float>(number(column));
      return;
    }
    for (std::size_t i = 0; i < width; ++i) {
      const double value =
          collectors_[i] ? category(*collectors_[i], format_.features[i]) : number(format_.features[i]);
      ranges_[i].add(value);
      out[i] = static_cast<float>(value);
    }
  }

  bool add_tag() {
    for (const Index column : format_.kept) {
      kept_.insert(kept_.end(), cell(column).begin(), cell(column).end());
      kept_.push_back('\0');
      kept_bytes_ += std::ssize(cell(column)) + 1;
    }
    tags_.insert(tags_.end(), {static_cast<double>(records_.line()), static_cast<double>(kept_bytes_),
                               format_.weight ? number(*format_.weight) : 1});
    return std::ranges::all_of(format_.labels, [&](Index column) {
      const std::optional<double> value = label(column);
      tags_.push_back(value.value_or(0));
      return value.has_value();
    });
  }

  void describe(TableInfo& info) const {
    info.has_text_labels = texts_.has_value();
    if (texts_) info.label_names = texts_->names(task_);
    for (Index i = 0; i < info.width; ++i) {
      if (collectors_[i]) info.categories[i] = collectors_[i]->finish(info.rows, info.warnings);
      if (ranges_[i].is_too_narrow_for_float32())
        info.warnings.push_back(
            objection_to_rounding(source_name_ + " " + format_.describe(format_.features[i])));
    }
    if (comments_ > 0)
      info.skipped.push_back(fmt::format("{}: passing over {} among the rows, from line {} on.", source_name_,
                                         counted(comments_, "comment"), first_comment_));
  }

  void require_no_empty_row() const {
    const Index line =
        std::max(records_.emptied_line(), format_.names.size() == 1 ? records_.blank_line() : 0);
    if (line <= format_.header_line) return;
    throw bad_input(
        "{} line {} has only empty cells. Fill it in or remove it, or the predictions would not match the "
        "rows.",
        source_name_, line);
  }

  /// Two lone quotes, such as inches or ditto marks, make one cell of all that lies between them.
  void require_no_swallowed_row() const {
    const std::vector<std::string_view>& cells = records_.cells();
    const auto has_lines = [](std::string_view text) { return text.find('\n') != std::string_view::npos; };
    const auto quoted = std::ranges::find_if(cells, has_lines);
    if (quoted == cells.end()) return;
    // If they are rows, each break comes with the separators of a whole row, and numbers stand between those.
    std::vector<std::string> lines = split(*quoted, '\n');
    const auto is_blank = [](const std::string& line) {
      return line.find_first_not_of(" \r") == std::string::npos;
    };
    lines.erase(std::remove_if(lines.begin() + 1, lines.end() - 1, is_blank), lines.end() - 1);
    const Index of_rows = (std::ssize(lines) - 1) * (std::ssize(format_.names) - 1);
    const auto has_number = [&](const std::string& line) {
      return std::ranges::any_of(split(line.substr(0, line.find('\r')), format_.separator), is_number);
    };
    const Index separators = std::ranges::count(*quoted, format_.separator);
    // Spaces come in runs, and those and tabs have been dropped at the ends of the cell.
    const bool fits = format_.separator == ' ' || format_.separator == '\t' ? 2 * separators + 1 >= of_rows
                                                                            : separators == of_rows;
    if (!fits || std::ranges::none_of(lines, has_number)) return;
    throw bad_input(
        "{} opens a quote, and that cell spans {} that look like rows. Put a cell that holds a quote into "
        "quotes, and double that quote; or remove it.",
        source_of(records_.line(), quoted - cells.begin()), counted(std::ssize(lines), "line"));
  }

  std::string_view cell(Index column) const {
    return column < std::ssize(records_.cells()) ? records_.cells()[column] : std::string_view();
  }

  std::string source_of(Index line, Index column) const {
    return fmt::format("{} line {}, {}", source_name_, line, format_.describe(column));
  }

  bool note_comment() {
    if (comments_++ == 0) first_comment_ = records_.line();
    return false;
  }

  /// False for a comment. Only empty cells may be too many, and only blank columns too few.
  bool is_row() {
    const Index count = std::ssize(records_.cells());
    const Index columns = std::ssize(format_.names);
    const bool is_remark = cell(0) == "#" || cell(0).starts_with("# ");
    if (is_remark && !collectors_.empty() && format_.features.front() == 0 && !collectors_.front())
      return note_comment();
    bool fits = true;
    for (Index column = std::min(count, columns); fits && column < std::max(count, columns); ++column) {
      fits = column < count ? cell(column).empty()
                            : std::binary_search(format_.blank.begin(), format_.blank.end(), column);
    }
    if (!fits) {
      if (cell(0).starts_with('#')) return note_comment();
      throw bad_input("{} line {} has {}, but the table has {}.{}", source_name_, records_.line(),
                      counted(count, "cell"), counted(columns, "column"),
                      remark_on_quotes({records_.cells().begin(), records_.cells().end()}));
    }
    for (const Index column : format_.blank) {
      if (cell(column).empty()) continue;
      throw bad_input(
          "{} holds {}, but the column has no name and was empty so far. Correct it, or pass --ignore {}.",
          source_of(records_.line(), column), excerpt(cell(column)), column + 1);
    }
    return true;
  }

  double number(Index column) {
    const double value = numbers_.read_plain(cell(column));
    return std::isnan(value) ? unusual_number(column) : value;
  }

  double unusual_number(Index column) {
    std::optional<double> value = numbers_.read(cell(column));
    if (!value) value = truth_value(cell(column));
    if (!value && format_.info.imputes && column != format_.weight && is_missing(cell(column))) return NAN;
    if (!value || std::abs(*value) > FLT_MAX) throw refusal(column, value.has_value());
    return *value;
  }

  static bool is_missing(std::string_view text) {
    return means_missing(text) && !lower_case(std::string(text)).ends_with("inf");
  }

  float category(CategoryCollector& collector, Index column) {
    return collector.add(cell(column), [&](std::string_view text) {
      if (is_missing(text) && !format_.info.imputes) throw refusal(column, false);
      if (is_missing(text) && !may_mean_missing(text)) return std::string();
      if (!is_number(text)) return std::string(text);
      if (!collector.is_named()) {
        throw bad_input(
            "{} holds the number {}, but the cells above it hold text. If all are categories, name the "
            "column in --categorical.",
            source_of(records_.line(), column), excerpt(text));
      }
      // 1 and 1.0 are one category, but 007 and a long id stay as they are.
      const double value = NumberReader(numbers_).read(text).value_or(INFINITY);
      return is_zero_padded(text) || std::abs(value) >= 0x1p53 ? std::string(text) : category_name(value);
    });
  }

  std::optional<double> label(Index column) {
    const std::string_view text = cell(column);
    const bool may_be_text = task_ != TaskKind::regress && format_.labels.size() == 1;
    const bool may_be_tags = may_be_text && task_ == TaskKind::multi_label;
    const bool has_no_tags = may_be_tags && text.empty() && (texts_ || !skips_missing_labels_);
    if (skips_missing_labels_ && is_missing(text) && !has_no_tags) return NAN;
    if (text.empty() && !has_no_tags) throw refusal(column, false);
    if (texts_) return texts_->add(text, records_.line());
    if (may_be_text && is_zero_padded(text)) return std::nullopt;
    if (has_no_tags || (may_be_tags && text.find_first_of(", ") != std::string_view::npos))
      return std::nullopt;
    std::optional<double> value = numbers_.read(text);
    if (!value && task_ == TaskKind::multi_label) value = truth_value(text);
    if (value && std::abs(*value) <= FLT_MAX) return value;
    if (may_be_text && !is_number(text)) return std::nullopt;
    throw refusal(column, value.has_value());
  }

  Error refusal(Index column, bool is_too_large) const {
    const std::string source_name = source_of(records_.line(), column);
    const std::string_view text = cell(column);
    const bool is_feature = std::ranges::count(format_.features, column) > 0;
    if (is_too_large)
      return bad_input("{} holds {}, which is too large for float32.", source_name, excerpt(text));
    if (is_number(text))
      return bad_input("{} holds {}, {}.", source_name, excerpt(text), numbers_.objection_to(text));
    const bool is_missing_label = is_missing(text) && std::ranges::count(format_.labels, column) > 0;
    const char* way_out =
        is_missing_label   ? "; or pass --missing-targets skip, or for tags, --task multi-label"
        : !is_feature      ? ""
        : is_missing(text) ? "; or train with --missing impute, or drop the column with --ignore"
                           : "; or train with the column in --categorical, or drop it with --ignore";
    if (text.empty()) return bad_input("{} is empty. Fill it in or remove the line{}.", source_name, way_out);
    return bad_input("{} holds {}, which {}. Correct it or remove the line{}.", source_name, excerpt(text),
                     is_missing(text) ? "means that it is missing" : "is not a number", way_out);
  }

  const std::string& source_name_;
  const CsvFormat& format_;
  NumberReader numbers_;
  TaskKind task_;
  bool skips_missing_labels_;
  CsvRecords records_;
  std::optional<TextLabels> texts_;
  std::vector<std::unique_ptr<CategoryCollector>> collectors_;  ///< By feature; null for one of numbers.
  std::vector<ValueRange> ranges_;
  std::vector<float> features_;  ///< This and the next two wait for their files.
  std::vector<double> tags_;
  std::vector<char> kept_;
  Index kept_bytes_ = 0;
  Index comments_ = 0, first_comment_ = 0;
};

}  // namespace

TableInfo convert_csv(const std::string& path, const std::string& shown_as, const TableSource& source,
                      const std::string& copy) {
  const CsvFormat format = CsvFormat::of(path, shown_as, source);
  if (auto info = CsvParser(path, shown_as, format, source).convert(copy)) return *info;
  CsvParser parser(path, shown_as, format, source);
  parser.take_labels_as_text();
  return parser.convert(copy).value();
}

}  // namespace codistill
