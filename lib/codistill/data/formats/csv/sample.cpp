#include "codistill/data/formats/csv/format.hpp"

#include <map>
#include <optional>

#include "codistill/core/error.hpp"
#include "codistill/data/formats/csv/numbers.hpp"
#include "codistill/data/formats/csv/records.hpp"

namespace codistill {
namespace {

/// Of equally common ones the last, because titles come first.
template <class Measure>
std::size_t most_common(const std::vector<CsvSample::Record>& records, Measure measure) {
  std::map<std::size_t, Index> counts;
  std::size_t best = 0;
  for (std::size_t i = records.size() / 4; i < records.size(); ++i) {
    const std::size_t value = measure(records[i]);
    const Index count = ++counts[value];
    if (count >= counts[best]) best = value;
  }
  return best;
}

CsvSample cut_by(char separator, const std::string& path, const std::string& shown_as,
                 const std::string& encoding) {
  constexpr std::size_t kMostRecords = 200;
  constexpr std::size_t kEnoughCells = 50'000;
  CsvSample sample{separator, {}};
  CsvRecords records(path, shown_as, separator, encoding);
  std::size_t cells = 0;
  std::size_t bytes = 0;
  std::size_t beyond_enough = 0;
  while (sample.records.size() < kMostRecords && beyond_enough < 3 && records.next()) {
    sample.records.push_back({records.line(), {records.cells().begin(), records.cells().end()}});
    cells += records.cells().size();
    for (const std::string_view cell : records.cells()) bytes += cell.size();
    beyond_enough += cells > kEnoughCells || bytes > 20 * kEnoughCells ? 1 : 0;
  }
  sample.cells = most_common(sample.records, [](const auto& record) { return record.cells.size(); });
  sample.used_cells =
      std::min(sample.cells, most_common(sample.records, [](const auto& record) { return record.used(); }));
  return sample;
}

/// The share of values among the cells of the regular records. Commas cut "1,5;2,5" evenly too, but not into
/// numbers.
double sense_in(const CsvSample& sample) {
  if (sample.cells < 2) return -1;
  double sense = 0;
  for (const CsvSample::Record& record : sample.records) {
    if (record.cells.size() != sample.cells) continue;
    sense += static_cast<double>(std::ranges::count_if(record.cells, is_value));
  }
  return sense / static_cast<double>(std::max<std::size_t>(sample.used_cells, 1) * sample.records.size());
}

}  // namespace

const std::string& CsvSample::Record::cell(std::size_t column) const {
  static const std::string empty;
  return column < cells.size() ? cells[column] : empty;
}

std::size_t CsvSample::Record::used() const {
  return cells.rend() -
         std::find_if(cells.rbegin(), cells.rend(), [](const auto& cell) { return !cell.empty(); });
}

CsvSample CsvSample::of(const std::string& path, const std::string& shown_as, const std::string& encoding) {
  std::optional<CsvSample> best;
  double best_sense = 0;
  std::optional<Error> failure;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    try {
      CsvSample sample = cut_by(separator, path, shown_as, encoding);
      const double sense = sense_in(sample);
      // Spaces also stand inside texts and dates, so they come last.
      if (best && (sense <= best_sense || (separator == ' ' && (best_sense > 0 || sense == 0)))) continue;
      best = std::move(sample);
      best_sense = sense;
    } catch (const Error& error) {
      failure = error;
    }
  }
  // Under a wrong separator a quote is plain text, so only the right one may have met the fault.
  if (failure && best_sense <= 0) throw Error(*failure);
  if (best->records.empty()) throw NoRows(bad_input("{} is empty.", shown_as));
  return std::move(*best);
}

bool is_value(const std::string& cell) { return is_number(cell) || truth_value(cell); }

}  // namespace codistill
