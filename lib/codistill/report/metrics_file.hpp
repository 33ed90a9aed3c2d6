#pragma once

#include <string>

#include "codistill/report/records.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {

/// A run folder's metrics.jsonl.
class MetricsFile {
 public:
  /// Drops the lines after `step`, which the run is about to repeat, and one that a kill cut short.
  MetricsFile(const std::string& path, Index step);

  void append(const StepReport& report) const;
  /// From any thread.
  void sync() const { file_.sync(); }

 private:
  OpenFile file_;
};

}  // namespace codistill
