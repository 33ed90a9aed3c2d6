#pragma once

#include <array>

// The names in a run folder.
namespace codistill {

constexpr const char* kCheckpointsName = "checkpoints";
constexpr const char* kBestName = "best.h5";  ///< Among the checkpoints.
constexpr const char* kConfigName = "config.toml";
constexpr const char* kMetricsName = "metrics.jsonl";
constexpr const char* kLaunchesName = "launches.jsonl";
constexpr const char* kSummaryName = "summary.json";
constexpr const char* kSitesName = "sites.json";
constexpr const char* kLockName = ".lock";

/// What cannot be made again from the checkpoints. The summary says that the run is whole, so it is copied
/// last, and is not among these.
inline constexpr std::array kRecordNames{kConfigName, kMetricsName, kLaunchesName};

}  // namespace codistill
