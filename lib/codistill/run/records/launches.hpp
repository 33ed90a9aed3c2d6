#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/run/records/metrics_file.hpp"

namespace codistill {

/// `interrupted` is a launch that could not say how it ended: it was killed, or lost a rank.
enum class Ending { running, finished, stopped, failed, interrupted };

/// One start of `train` in a run folder: a line of launches.jsonl. Of a launch by a version that kept no such
/// file, only the steps are known.
struct Launch {
  Index first_step = 0;
  std::optional<Index> last_step;
  std::optional<double> started, ended;  ///< Seconds since 1970.
  Ending ending = Ending::running;
  std::string cause;  ///< Of a stop or a failure.
  std::optional<Index> ranks, nodes;
  std::string device, transport, version, slurm_job;
  std::optional<Index> exit_code = {};  ///< Of a failure.
};

const char* name_of(Ending ending);

std::vector<Launch> read_launches(const std::string& run_folder);

/// Whether a launch has met a numerical failure at this step or later, and none has finished since.
bool has_diverged_since(const std::string& run_folder, Index step);

/// Gives a launch that has no end the step and the time of the last line in metrics.jsonl.
void mark_last_sign_of_life(Launch& launch, const std::string& run_folder,
                            const std::vector<MetricLine>& lines);

/// A run folder's launches.jsonl, whose last line is this launch.
class LaunchLog {
 public:
  /// Call it before metrics.jsonl is cut back: its `lines` tell how far an interrupted launch came.
  LaunchLog(const std::string& run_folder, const std::vector<MetricLine>& lines, Launch launch);

  void end(Index step, Ending ending, const std::string& cause, std::optional<Index> exit_code) const;
  /// How far the launch before this one came, if it was killed.
  std::optional<Index> killed_at() const { return killed_at_; }

 private:
  std::string path_;
  std::string earlier_lines_;
  Launch launch_;
  std::optional<Index> killed_at_;
};

}  // namespace codistill
