#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/train/inference/prediction_files.hpp"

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
std::string text_cell(const std::string& text) {
  constexpr std::string_view kFormulaStarts = "=+-@'";
  constexpr std::string_view kCellEnds = ";\t\r\n";
  std::string cell = looks_like_a_number_or_date(text) ? "\"'" : "\"";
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

std::string csv_header(const Inference& inference) {
  const ClassList& classes = inference.classes();
  std::vector<std::string> cells;
  if (!classes.empty() || inference.outputs() == 1) cells.emplace_back("prediction");
  const bool are_numbers = classes.numbers().has_value();
  for (const std::string& name : classes.names) {
    cells.push_back(are_numbers ? "probability_" + name : text_cell("probability_" + name));
  }
  while (std::ssize(cells) < inference.outputs()) cells.push_back(fmt::format("prediction_{}", cells.size()));
  return fmt::format("{}\n", fmt::join(cells, ","));
}

std::string csv_lines(const Answers& answers, const std::vector<std::string>& class_cells, Index width) {
  fmt::memory_buffer lines;
  for (Index row = 0; row < answers.rows.count; ++row) {
    if (!class_cells.empty()) fmt::format_to(fmt::appender(lines), "{},", class_cells[answers.choices[row]]);
    for (const float value : std::span(answers.values).subspan(row * width, width)) {
      fmt::format_to(fmt::appender(lines), "{},", class_cells.empty() ? value : std::exp(value));
    }
    lines[lines.size() - 1] = '\n';
  }
  return fmt::to_string(lines);
}

}  // namespace

void write_csv_predictions(Inference& inference, const std::string& path) {
  const Group world = inference.world().during("write predictions");
  std::vector<std::string> class_cells = inference.classes().names;
  if (!inference.classes().numbers()) {
    std::transform(class_cells.begin(), class_cells.end(), class_cells.begin(), text_cell);
  }
  std::optional<OpenFile> file;
  Range last;
  const auto append = [&](const std::string& text) {
    if (text.empty()) return;
    file->write(text);
    // So that the final sync has too little left to look like a hang.
    if (last.count > 0) file->write_back(last, true);
    last = {last.end(), std::ssize(text)};
    file->write_back(last, false);
    inference.pulse().beat();
  };
  on_first_rank(world, [&] {
    file.emplace(path, O_WRONLY | O_CREAT | O_EXCL);
    append(csv_header(inference));
  });
  inference.for_each_round([&](const Answers& answers) {
    std::string lines = csv_lines(answers, class_cells, inference.outputs());
    const std::vector<std::size_t> sizes = from_all(world, lines.size());
    std::optional<Error> failure;
    if (world.rank() > 0 && !lines.empty()) world.send(lines, 0);
    for (int rank = 0; world.rank() == 0 && rank < world.size() && sizes[rank] > 0; ++rank) {
      lines.resize(sizes[rank]);
      if (rank > 0) world.receive(lines, rank);
      if (!failure) failure = failure_of([&] { append(lines); });
    }
    agree_on(world, failure, false);
  });
}

}  // namespace codistill
