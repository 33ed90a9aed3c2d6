#include "codistill/core/system.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <memory>
#include <random>

namespace codistill {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

/// The number after `key` in a file of the kernel's, or its first number where `key` is empty.
std::optional<double> number_in(const std::string& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  double value = 0;
  return file >> value ? std::optional(value) : std::nullopt;
}

/// The least free memory under any limit from `folder` upwards. The page cache counts as free.
double available_in_cgroup(const std::string& root, std::string folder, const char* limit, const char* used) {
  double available = kUnlimited;
  while (true) {
    if (const auto bytes = number_in(root + folder + limit)) {
      const auto taken = used != nullptr ? number_in(root + folder + "/memory.stat", used) : std::nullopt;
      available = std::min(available, *bytes - taken.value_or(0));
    }
    const auto slash = folder.rfind('/');
    if (slash == std::string::npos) return available;
    folder.erase(slash);
  }
}

double node_memory(bool free_only) {
  double available =
      1024 * number_in("/proc/meminfo", free_only ? "MemAvailable:" : "MemTotal:").value_or(kUnlimited);
  std::ifstream cgroups("/proc/self/cgroup");
  for (std::string line; std::getline(cgroups, line);) {
    const std::string folder = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.starts_with("0::")) {
      available = std::min(available, available_in_cgroup("/sys/fs/cgroup", folder, "/memory.max",
                                                          free_only ? "anon" : nullptr));
    } else if (line.find(":memory:") != std::string::npos) {
      available =
          std::min(available, available_in_cgroup("/sys/fs/cgroup/memory", folder, "/memory.limit_in_bytes",
                                                  free_only ? "total_rss" : nullptr));
    }
  }
  return available;
}

}  // namespace

std::string_view version() { return CODISTILL_VERSION; }

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

std::vector<int> allowed_cores() {
  cpu_set_t allowed;
  std::vector<int> cores;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

void raise_open_file_limit() {
  constexpr rlim_t kAmple = 1 << 16;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, kAmple));
  setrlimit(RLIMIT_NOFILE, &limit);
}

int open_file_limit() { return getdtablesize(); }

// A new descriptor gets the lowest free number, so a high one tells that those below were all in use.
bool has_nearly_open(int files) {
  constexpr int kFew = 6;
  for (int descriptor = files - kFew; descriptor < files; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) >= 0) return true;
  }
  return false;
}

bool is_signal_ignored(int number) {
  struct sigaction now {};
  return sigaction(number, nullptr, &now) == 0 && now.sa_handler == SIG_IGN;
}

std::string unique_token() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source());
}

void prefer_huge_pages(void* start, std::size_t bytes) {
  constexpr std::size_t kHugePage = 2 << 20;
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    madvise(start, bytes - bytes % kHugePage, MADV_HUGEPAGE);
}

double available_node_memory() { return node_memory(true); }

double total_node_memory() { return node_memory(false); }

void share_heap_if_address_space_is_limited() {
  if (available_process_memory() != kUnlimited) mallopt(M_ARENA_MAX, 1);
}

double available_process_memory() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return kUnlimited;
  return static_cast<double>(limit.rlim_cur) - 1024 * number_in("/proc/self/status", "VmSize:").value_or(0);
}

}  // namespace codistill
