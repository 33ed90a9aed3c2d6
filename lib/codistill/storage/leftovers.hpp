#pragma once

#include <optional>
#include <string>

#include "codistill/storage/file_system.hpp"

// Tells the temporary file of a killed writer from that of a live one, on storage that has no locks.
namespace codistill {

/// As temporary_name_for, but it also names this node and process. A relative path stays relative.
std::string owned_temporary_name_for(const std::string& path);

/// The name of the file that it was to become; nothing unless it is such a name.
std::optional<std::string> target_of_temporary(const std::string& name);

/// Whether it has such a name, and its process has ended. For another node's, a day without a change counts.
bool is_abandoned(const FileInfo& entry);

}  // namespace codistill
