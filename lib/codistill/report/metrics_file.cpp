#include "codistill/report/metrics_file.hpp"

#include <fcntl.h>

#include "codistill/report/json_fields.hpp"

namespace codistill {
namespace {

/// The length of the whole lines up to and including those of `step`.
Index length_through(const std::string& text, Index step) {
  std::size_t length = 0;
  for (std::size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    const Json line = Json::parse(std::string_view(text).substr(start, end - start), nullptr, false);
    if (!line.is_object() || !line.contains("step")) continue;
    if (line["step"] > step) break;
    length = end + 1;
  }
  return static_cast<Index>(length);
}

}  // namespace

MetricsFile::MetricsFile(const std::string& path, Index step) : file_(path, O_WRONLY | O_CREAT | O_APPEND) {
  file_.truncate(length_through(read_file(path).value_or(""), step));
}

void MetricsFile::append(const StepReport& report) const {
  std::string lines;
  for (std::size_t team = 0; team < report.teams.size(); ++team) {
    Json line{{"step", report.step},
              {"epoch", report.epoch},
              {"team", team},
              {"lr", report.rate},
              {"train_loss", report.teams[team].recent_loss}};
    add_team_fields(line, report, team);
    if (report.scores) add_ensemble_fields(line, *report.scores);
    lines += line.dump() + '\n';
  }
  file_.write(lines);
}

}  // namespace codistill
