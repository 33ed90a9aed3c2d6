#include "codistill/comm/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "codistill/comm/sharing.hpp"
#include "codistill/core/system.hpp"

// A memory file, which the other ranks open through /proc. Unlike one in /dev/shm it has no name that a kill
// could leave behind, and is not bound by the 64 MB that containers allow there.
namespace codistill {
namespace {

bool is_on_one_node(const Group& group) {
  for (int member = 1; member < group.size(); ++member) {
    if (group.host(member) != group.host(0)) return false;
  }
  return true;
}

/// In another container the same process number is somebody else's, so the name must match.
int open_memory_file(const std::string& link, const std::string& name) {
  std::error_code ignored;
  const std::string target = std::filesystem::read_symlink(link, ignored);
  return target.find(name) == std::string::npos ? -1 : open(link.c_str(), O_RDWR | O_CLOEXEC);
}

}  // namespace

std::shared_ptr<void> share_memory(const Group& group, Index bytes) {
  if (!is_on_one_node(group)) return nullptr;
  bytes = std::max<Index>(bytes, 1);
  const std::string name = broadcast_value(group, "codistill-" + unique_token());
  int file = group.rank() == 0 ? memfd_create(name.c_str(), MFD_CLOEXEC) : -1;
  const bool is_made = file >= 0 && ftruncate(file, bytes) == 0;
  const std::string link =
      broadcast_value(group, is_made ? fmt::format("/proc/{}/fd/{}", getpid(), file) : "");
  if (group.rank() != 0) file = open_memory_file(link, name);

  void* start = link.empty() ? MAP_FAILED : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  std::shared_ptr<void> memory;
  if (start != MAP_FAILED) memory.reset(start, [bytes](void* mapped) { munmap(mapped, bytes); });
  const bool is_everywhere = reduced(group, memory ? 1 : 0, Reduction::min) == 1;
  if (file >= 0) close(file);
  return is_everywhere ? memory : nullptr;
}

}  // namespace codistill
