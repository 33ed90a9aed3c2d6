#include "codistill/data/formats/csv/format.hpp"

#include <fmt/ranges.h>

#include <array>
#include <set>
#include <span>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/data/formats/csv/numbers.hpp"

namespace codistill {
namespace {

using Record = CsvSample::Record;

std::vector<double> numbers_in(const Record& record) {
  std::vector<double> numbers;
  for (const std::string& cell : record.cells) {
    if (const auto number = NumberReader().read(cell)) numbers.push_back(*number);
  }
  return numbers;
}

bool has_even_steps(const std::vector<double>& numbers) {
  for (std::size_t i = 2; i < numbers.size(); ++i) {
    if (numbers[i] - numbers[i - 1] != numbers[1] - numbers[0]) return false;
  }
  return numbers.size() >= 2 && numbers[1] > numbers[0];
}

Index filled_cells(const Record& record) {
  return std::ssize(record.cells) - std::ranges::count(record.cells, "");
}

bool has_fraction(const std::string& cell) {
  return cell.find_first_of(".,") != std::string::npos && is_number(cell);
}

class HeaderSearch {
 public:
  HeaderSearch(const CsvSample& sample, const std::string& label, const std::string& source)
      : sample_(sample), records_(sample.records), labels_(split(lower_case(label), ',')), source_(source) {
    labels_.push_back(lower_case(label));
    const auto rows = records_.subspan(records_.size() / 2);
    for (std::size_t column = 0; column < sample.cells; ++column) {
      const Index values =
          std::ranges::count_if(rows, [&](const Record& row) { return is_value(row.cell(column)); });
      if (2 * values >= std::ssize(rows)) value_columns_.push_back(column);
    }
    while (first_row_ < records_.size() && !(fits(records_[first_row_]) && is_row(records_[first_row_]))) {
      ++first_row_;
    }
  }

  std::size_t first_row() const { return first_row_; }
  bool has_values() const { return !value_columns_.empty(); }

  /// The fullest line of text above the rows. One that names the label wins.
  std::optional<std::size_t> header_of_text() const {
    std::optional<std::size_t> best;
    const auto merit = [&](std::size_t i) {
      return std::pair(names_the_label(i), filled_cells(records_[i]));
    };
    for (std::size_t i = 0; i < first_row_; ++i) {
      const bool is_full = 2 * filled_cells(records_[i]) + (records_[i].cell(0).empty() ? 1 : 0) >
                           static_cast<Index>(sample_.used_cells);
      if (is_full && fits(records_[i]) && !is_row(records_[i]) && (!best || merit(i) > merit(*best)))
        best = i;
    }
    return best;
  }

  /// In a table of nothing but text, the first full line is a row if its cells come again below it. That
  /// line then becomes the first row.
  std::optional<std::size_t> header_of_categories(const std::optional<Schema>& expected) {
    const auto is_full = [&](const Record& record) {
      return fits(record) && 2 * filled_cells(record) > static_cast<Index>(sample_.used_cells);
    };
    const auto top = static_cast<std::size_t>(std::ranges::find_if(records_, is_full) - records_.begin());
    if (has_values() || top + 1 >= records_.size()) return std::nullopt;
    if (names_the_label(top) || (expected && has_all(records_[top], expected->columns))) return top;
    // Prose has words that come again too.
    if ((sample_.separator == ' ' && sample_.cells > 1) ||
        !std::ranges::all_of(records_.subspan(top), [&](const Record& row) { return fits(row); }))
      return std::nullopt;
    Index of_categories = 0, recurring = 0;
    const auto below = records_.subspan(top + 1);
    for (std::size_t column = 0; column < sample_.used_cells; ++column) {
      std::set<std::string> values;
      for (const Record& row : below) values.insert(row.cell(column));
      if (values.size() < 2 || 2 * values.size() > below.size()) continue;
      ++of_categories;
      recurring += values.contains(records_[top].cell(column)) ? 1 : 0;
    }
    if (of_categories == 0) return std::nullopt;
    if (recurring == 0) return top;
    if (2 * recurring <= of_categories) throw row_or_header(records_[top]);
    first_row_ = top;
    return std::nullopt;
  }

  /// As pandas's 0,1,2, or years, or wavelengths beside a named column.
  bool first_row_is_a_header(const std::optional<Schema>& expected) const {
    if (first_row_ + 1 >= records_.size()) return false;
    const Record& first = records_[first_row_];
    if (names_the_label(first_row_) || (expected && has_all(first, expected->columns))) return true;
    std::vector<double> numbers = numbers_in(first);
    const bool counts = numbers.size() >= 2 && numbers[0] == 0 && numbers[1] == 1;
    if (counts && numbers.back() == 0) numbers.pop_back();  // pandas names a series beside a frame 0 again.
    const bool has_name = std::ranges::any_of(value_columns_, [&](std::size_t column) {
      return !is_value(first.cell(column)) && !means_missing(first.cell(column));
    });
    if (!has_even_steps(numbers)) {
      return has_name && numbers.size() >= 5 &&
             std::is_sorted(numbers.begin(), numbers.end(), std::less_equal());
    }
    if ((first.cell(0).empty() && counts) || (has_name && (counts || numbers.size() >= 3))) return true;
    const std::optional<bool> verdict = are_names(numbers, counts);
    // The training file had no such names, so they are none, or too doubtful.
    if (verdict == false || (expected && !counts)) return false;
    if (verdict && !expected) return true;
    throw row_or_header(first);
  }

  /// A line of several names right above the rows, of which there are too few or too many.
  bool has_unfit_header() const {
    if (first_row_ == 0 || first_row_ == records_.size()) return false;
    const Record& above = records_[first_row_ - 1];
    return sample_.separator != ' ' && filled_cells(above) >= 2 && !above.cell(0).starts_with('#') &&
           2 * filled_cells(above) >= static_cast<Index>(sample_.used_cells) && numbers_in(above).empty();
  }

  /// A line above the rows that would be passed over as a title, but names the label, or has a name for each
  /// column once the spaces in names or another separator are allowed for.
  const Record* header_among_titles() const {
    for (const Record& title : records_.first(first_row_ < records_.size() ? first_row_ : 0)) {
      std::string text = fmt::format("{}", fmt::join(title.cells, " "));
      const auto is_separator = [](char letter) {
        return std::string_view(",;|\t").find(letter) != std::string_view::npos;
      };
      const auto separators = static_cast<std::size_t>(std::ranges::count_if(text, is_separator));
      std::ranges::replace_if(text, is_separator, ' ');
      const auto is_label = [&](const std::string& word) {
        return !word.empty() && !is_number(word) &&
               (is_usual_label_name(word) || std::ranges::count(labels_, lower_case(word)) > 0);
      };
      const bool is_last = &title == &records_[first_row_ - 1], is_comment = text.starts_with('#');
      const bool has_enough = separators + 1 == sample_.used_cells ||
                              (sample_.separator == ' ' && title.used() > sample_.used_cells);
      if ((std::ranges::any_of(split(text, ' '), is_label) ? is_last || !is_comment
                                                           : is_last && !is_comment && has_enough))
        return &title;
    }
    return nullptr;
  }

  /// R's write.table gives the rows names, and their column none. Some data sets have their labels there.
  bool lacks_name_of_index() const {
    if (records_[first_row_ - 1].used() + 1 != sample_.used_cells) return false;
    const auto rows = records_.subspan(first_row_);
    if (!remark_on_quotes(rows[0].cells).empty()) return false;
    if (labels_.front() == "1") return true;
    return std::ranges::all_of(rows, [&](const Record& row) {
      return !has_fraction(row.cell(0)) && (&row == &rows[0] || row.cell(0) != rows[0].cell(0));
    });
  }

 private:
  Error row_or_header(const Record& record) const {
    return bad_input(
        "{} line {} could be a row or the columns' names. Put a line of names in letters at the top.",
        source_, record.line);
  }

  static bool has_all(const Record& record, const std::vector<std::string>& names) {
    const std::set<std::string_view> cells(record.cells.begin(), record.cells.end());
    return !names.empty() &&
           std::ranges::all_of(names, [&](const auto& name) { return cells.contains(name); });
  }

  /// For a first row of numbers in even steps. Nothing where it could be either.
  std::optional<bool> are_names(const std::vector<double>& numbers, bool counts) const {
    const Record& first = records_[first_row_];
    const auto below = records_.subspan(first_row_ + 1);
    const auto has_fractions = [](const Record& row) { return std::ranges::any_of(row.cells, has_fraction); };
    if (numbers.size() >= 3 && has_even_steps(numbers_in(below[0]))) return false;
    if (numbers.size() >= 5) return true;
    if (has_fractions(first) || (numbers.size() < 3 && !counts)) return false;
    const bool differs = has_fractions(below[0]);
    if (numbers.size() < 3) {
      const std::string& last = first.cells.back();
      const auto repeats = [&](const Record& row) { return row.cells.back() == last; };
      if (is_value(last)) return differs ? std::nullopt : std::optional(false);
      if (std::ranges::any_of(below, repeats)) return false;
    }
    if (counts && differs) return true;
    if (!counts && !differs && (numbers[0] < 1000 || numbers[1] - numbers[0] != 1)) return false;
    return std::nullopt;
  }

  bool fits(const Record& record) const {
    return record.cells.size() >= sample_.used_cells && record.used() <= sample_.cells;
  }

  bool is_row(const Record& record) const {
    const Index values = std::ranges::count_if(
        value_columns_, [&](std::size_t column) { return is_value(record.cell(column)); });
    return values > 0 && 2 * values >= std::ssize(value_columns_);
  }

  /// "target" may be a class too, but then it comes again.
  bool names_the_label(std::size_t index) const {
    const std::vector<std::string>& cells = records_[index].cells;
    for (std::size_t column = 0; column < cells.size(); ++column) {
      const std::string& cell = cells[column];
      if (is_number(cell) || cell.empty() ||
          (std::ranges::count(labels_, lower_case(cell)) == 0 && !is_usual_label_name(cell)))
        continue;
      const auto below = records_.subspan(index + 1);
      const auto repeats = [&](const Record& row) {
        return row.cell(column) == cell && (!has_values() || is_row(row));
      };
      if (std::ranges::none_of(below, repeats)) return true;
    }
    return false;
  }

  const CsvSample& sample_;
  std::span<const Record> records_;
  std::vector<std::string> labels_;
  const std::string& source_;
  std::vector<std::size_t> value_columns_;
  std::size_t first_row_ = 0;
};

std::string reason_for_more_cells(const Record& row, const Record& header, char separator) {
  if (std::string remark = remark_on_quotes(row.cells); !remark.empty()) return remark;
  const auto digits = [](const std::string& cell) {
    return cell.find_first_not_of("-0123456789") == std::string::npos;
  };
  const auto is_cut = [&](const std::string& whole, const std::string& decimals) {
    return digits(whole) && digits(decimals);
  };
  const bool may_be_cut = separator == ',' && row.used() > header.used() &&
                          std::ranges::adjacent_find(row.cells, is_cut) != row.cells.end();
  if (may_be_cut) return " Numbers with a decimal comma need quotes.";
  return row.used() == header.used() + 1
             ? " Give each column a name; or, if the first has none and holds the labels, pass --labels 1."
             : " Give each column a name.";
}

/// NumPy's savetxt puts "# " before the header.
void drop_comment_signs(CsvSample& sample) {
  for (Record& record : sample.records) {
    std::string& first = record.cells.front();
    if (first == "#" && sample.separator == ' ' && record.cells.size() == sample.cells + 1) {
      record.cells.erase(record.cells.begin());
    } else if (first.starts_with("# ") && record.cells.size() == sample.cells &&
               !is_number(first.substr(2))) {
      first.erase(0, 2);
    }
  }
}

}  // namespace

CsvHeader::CsvHeader(CsvSample& sample, const std::string& label, const std::optional<Schema>& expected,
                     const std::string& source) {
  drop_comment_signs(sample);
  std::vector<Record>& records = sample.records;
  HeaderSearch search(sample, label, source);
  std::optional<std::size_t> header = search.header_of_categories(expected);
  if (!header && search.has_values()) header = search.header_of_text();
  if (!header && search.first_row_is_a_header(expected)) {
    header = search.first_row();
    is_of_numbers = true;
  }
  if (!header && search.first_row() > 0 && search.first_row() < records.size() &&
      numbers_in(records[search.first_row() - 1]).empty() && sample.used_cells > 2 &&
      search.lacks_name_of_index()) {
    header = search.first_row() - 1;
    names.emplace_back();
  }
  if (!header && search.has_unfit_header()) {
    const Record& above = records[search.first_row() - 1];
    throw bad_input("{} line {} has {}, but the rows below it have {} cells.{}", source, above.line,
                    counted(static_cast<Index>(above.used()), "name"), sample.used_cells,
                    reason_for_more_cells(records[search.first_row()], above, sample.separator));
  }
  if (const Record* title = header || sample.used_cells < 2 ? nullptr : search.header_among_titles()) {
    throw bad_input(
        "{} line {} may be the columns' names, but does not fit the {} cells of the rows. Separate the names "
        "as the cells are, with quotes around any that holds a space; or remove the line.",
        source, title->line, sample.used_cells);
  }
  std::size_t first_row = header ? *header + 1 : search.first_row();
  // A line that is mostly numbers, nearly as long as the rows, or with only its last cell filled, is no title
  // but a faulty row.
  const auto is_faulty_row = [&](const Record& record) {
    const Index numbers = std::ssize(numbers_in(record)), filled = filled_cells(record);
    const bool is_long =
        numbers > 0 && filled >= std::max<Index>(3, static_cast<Index>(sample.used_cells) - 1);
    return (!record.cell(0).starts_with('#') && (2 * numbers > filled || is_long)) ||
           (record.cell(0).empty() && record.used() == sample.cells);
  };
  while (!header && first_row > 0 && is_faulty_row(records[first_row - 1])) --first_row;
  if (header) {
    exists = true;
    line = records[*header].line;
    names.insert(names.end(), records[*header].cells.begin(), records[*header].cells.end());
  }
  names.resize(sample.cells);
  const bool is_one_line = records.size() == 1;
  titles.assign(records.begin(), records.begin() + static_cast<Index>(header.value_or(first_row)));
  records.erase(records.begin(), records.begin() + static_cast<Index>(first_row));
  if (!records.empty()) return;
  const Error error = bad_input(
      "{} has no rows of numbers. A data set is HDF5, NumPy, CSV, or a folder of IDX files.", source);
  if (is_one_line) throw NoRows(error);
  throw Error(error);
}

std::string remark_on_quotes(const std::vector<std::string>& cells) {
  const auto any_has = [&](const char* text) {
    return std::ranges::any_of(cells,
                               [&](const std::string& cell) { return cell.find(text) != std::string::npos; });
  };
  if (any_has("\\\""))
    return R"( It writes a quote inside a cell as \", but CSV doubles it. Replace each \" with "".)";
  return any_has("\n") ? " A quoted cell there spans lines: look for a lone quote." : "";
}

}  // namespace codistill
