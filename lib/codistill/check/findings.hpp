#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/check/environment.hpp"
#include "codistill/check/probe.hpp"
#include "codistill/check/speed.hpp"

namespace codistill {

/// All that `codistill check` has found so far.
struct Findings {
  enum class Result { not_run, passed, failed, skipped };
  struct Row {
    Stage stage;
    std::string name;
    std::string note;
    Result result = Result::not_run;
    double seconds = 0;
  };
  struct Failure {
    std::size_t row;
    std::string error;
    std::vector<int> ranks;  ///< Those that it struck, where they are known.
    ExitCode code;
  };

  std::vector<std::string> hosts;  ///< Of each rank.
  std::string transport;
  std::vector<RankEnvironment> environments;
  std::vector<Row> rows;
  Speeds speeds;
  std::optional<Failure> failure;

  void fail(Failure found);
  std::vector<std::string> warnings() const;
  std::string verdict() const;
  std::vector<std::string> likely_causes() const;
};

/// The exit code for a probe that fails in this stage.
ExitCode code_for(Stage stage);
std::string name_of(Stage stage);
std::string name_of(Findings::Result result);

std::string findings_as_text(const Findings& findings);
std::string findings_as_json(const Findings& findings);

}  // namespace codistill
