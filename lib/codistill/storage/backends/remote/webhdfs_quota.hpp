#pragma once

#include "codistill/storage/backends/remote/webhdfs_client.hpp"

namespace codistill {

/// For a file that was stored only in part: throws a RequestFailure that names the folder whose quota has no
/// room for another of its blocks, if one can be found. Hadoop 2 reports such an upload as a success.
void require_room_in_quotas(WebHdfsClient& client, const std::string& file);

}  // namespace codistill
