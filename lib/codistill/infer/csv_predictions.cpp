#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/infer/inference.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

/// Like 007, 1e5, 3/4, 12:30 or 5%, which a spreadsheet converts even in quotes.
bool looks_like_a_number_or_date(const std::string& text) {
  const std::size_t first = text.find_first_not_of(" .,");
  return first != std::string::npos && text[first] >= '0' && text[first] <= '9' &&
         text.find_first_not_of("0123456789 .,:/%eE+-") == std::string::npos;
}

/// In quotes, with an apostrophe wherever a spreadsheet might see a number or a formula begin. One that
/// expects semicolons or tabs between cells starts a cell after those too.
std::string text_cell(const std::string& text, bool guards_numbers) {
  constexpr std::string_view kFormulaStarts = "=+-@'";
  constexpr std::string_view kCellEnds = ";\t\r\n";
  std::string cell = guards_numbers && looks_like_a_number_or_date(text) ? "\"'" : "\"";
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (i == 0 || kCellEnds.find(text[i - 1]) != std::string_view::npos) {
      const std::size_t first = text.find_first_not_of(" \t\r\n\"", i);
      if (first != std::string::npos && kFormulaStarts.find(text[first]) != std::string_view::npos) {
        cell += '\'';
      }
    }
    cell.append(text[i] == '"' ? 2 : 1, text[i]);
  }
  return cell + '"';
}

/// Texts that hold a class's name need quotes, unless all names are numbers.
std::vector<std::string> as_cells(std::vector<std::string> texts, const ClassList& classes) {
  if (classes.numbers()) return texts;
  for (std::string& text : texts) text = text_cell(text, true);
  return texts;
}

/// A program must find an id again, so only what would run as a formula is changed.
std::string copied_cell(const std::string& text) {
  const bool is_plain = text.find_first_of(",;\t\r\n\"") == std::string::npos && !text.starts_with(' ') &&
                        text.find_first_of("=+-@'") != 0;
  return is_plain || parse_number<double>(text) ? text : text_cell(text, false);
}

std::string csv_header(const Task& task, std::vector<std::string> names) {
  if (task.chooses_classes() || task.chooses_labels()) names.emplace_back("prediction");
  const std::vector<std::string> columns = task.output_format().columns;
  if (task.data.classes.empty()) names.insert(names.end(), columns.begin(), columns.end());
  std::ranges::transform(names, names.begin(), copied_cell);
  if (!task.data.classes.empty())
    std::ranges::copy(as_cells(columns, task.data.classes), std::back_inserter(names));
  return fmt::format("{}\n", fmt::join(names, ","));
}

/// The labels that are predicted for a row, as a cell of tags.
std::string tags_cell(std::span<const std::int32_t> choices, const ClassList& labels) {
  std::vector<std::string_view> chosen;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (choices[i] != 0) chosen.emplace_back(labels.names[i]);
  }
  return text_cell(fmt::format("{}", fmt::join(chosen, "|")), false);
}

std::string csv_lines(const Predictions& predictions, const std::vector<std::string>& kept,
                      const std::vector<std::string>& class_cells, const Task& task, Index width) {
  fmt::memory_buffer lines;
  for (Index row = 0; row < predictions.rows.count; ++row) {
    const Index columns = std::ssize(kept) / predictions.rows.count;
    for (Index i = 0; i < columns; ++i)
      fmt::format_to(fmt::appender(lines), "{},", copied_cell(kept[row * columns + i]));
    if (task.chooses_labels())
      fmt::format_to(
          fmt::appender(lines), "{},",
          tags_cell(std::span(predictions.choices).subspan(row * width, width), task.data.classes));
    if (task.chooses_classes())
      fmt::format_to(fmt::appender(lines), "{},", class_cells[predictions.choices[row]]);
    for (const float value : std::span(predictions.values).subspan(row * width, width)) {
      fmt::format_to(fmt::appender(lines), "{},", value);
    }
    lines[lines.size() - 1] = '\n';
  }
  return fmt::to_string(lines);
}

}  // namespace

void write_csv_predictions(Inference& inference, const std::string& path) {
  const Group world = inference.world().during("write predictions");
  const Task& task = inference.task();
  const std::vector<std::string> class_cells = as_cells(task.data.classes.names, task.data.classes);
  const Index width = element_count(task.output_format().shape);
  std::optional<OpenFile> file;
  on_first_rank(world, [&] {
    file.emplace(path, O_WRONLY | O_CREAT | O_EXCL);
    file->write_steadily(csv_header(task, inference.kept_columns()));
  });
  inference.for_each_round([&](Predictions& predictions) {
    task.to_output(predictions);
    std::string lines =
        csv_lines(predictions, run_collectively(world, [&] { return inference.kept(predictions.rows); }),
                  class_cells, task, width);
    const std::vector<std::size_t> sizes = all_gather_value(world, lines.size());
    std::optional<Error> failure;
    if (world.rank() > 0 && !lines.empty()) world.send(lines, 0);
    for (int rank = 0; world.rank() == 0 && rank < world.size() && sizes[rank] > 0; ++rank) {
      lines.resize(sizes[rank]);
      if (rank > 0) world.receive(lines, rank);
      if (!failure) failure = failure_of([&] { file->write_steadily(lines); });
    }
    propagate_error(world, failure, false);
  });
}

}  // namespace codistill
