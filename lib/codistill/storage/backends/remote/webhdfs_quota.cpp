#include "codistill/storage/backends/remote/webhdfs_quota.hpp"

#include <filesystem>

#include "codistill/core/text.hpp"

namespace codistill {
namespace {

/// The object in the answer to a GET; an empty one if the server does not give it.
nlohmann::json ask_for(WebHdfsClient& client, const std::string& path, const char* operation,
                       const char* name) {
  try {
    return client.attempt({"GET", operation, path}).value(name, nlohmann::json::object());
  } catch (const RequestFailure&) {
    return nlohmann::json::object();
  }
}

}  // namespace

void require_room_in_quotas(WebHdfsClient& client, const std::string& file) {
  const nlohmann::json status = ask_for(client, file, "GETFILESTATUS", "FileStatus");
  const double block = status.value("blockSize", 0.0) * status.value("replication", 1.0);
  if (block <= 0) return;
  // The root is left out, since a summary of it would walk the whole cluster.
  for (auto folder = std::filesystem::path(file).parent_path(); folder.has_filename();
       folder = folder.parent_path()) {
    nlohmann::json usage = ask_for(client, folder, "GETQUOTAUSAGE", "QuotaUsage");
    if (usage.empty()) usage = ask_for(client, folder, "GETCONTENTSUMMARY", "ContentSummary");
    if (usage.empty()) return;
    const double quota = usage.value("spaceQuota", -1.0);
    const double used = usage.value("spaceConsumed", 0.0);
    if (quota < 0 || used + block <= quota) continue;
    throw RequestFailure(
        fmt::format("the space quota of /{} is full: {} of {} are used, and a new block needs {} with its "
                    "replicas. {}",
                    folder.string(), format_bytes(used), format_bytes(quota), format_bytes(block),
                    kQuotaAdvice),
        false);
  }
}

}  // namespace codistill
