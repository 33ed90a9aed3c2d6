#include "codistill/train/inference/report_runs.hpp"
#include "command.hpp"

namespace codistill::app {

Command report_command() {
  return {"report",
          "Draw one or several runs as a self-contained HTML page",
          {{"RUN_DIR", Parameter::positionals, "", "Run folders, finished or not"},
           {"output", Parameter::value, "FILE", "The HTML file to write"},
           json_flag()},
          [](const Settings& settings) {
            return run_on_first_rank(settings, [&] {
              return report_runs(settings.at("RUN_DIR"), required_value(settings, "output"));
            });
          }};
}

}  // namespace codistill::app
