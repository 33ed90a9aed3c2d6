#include "codistill/storage/leftovers.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <filesystem>

#include "codistill/core/hash.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/files.hpp"

// The name is ".TARGET.NODE-PROCESS.TOKEN.codistill-tmp".
namespace codistill {
namespace {

/// A process number means something only in one namespace of one running kernel.
const std::string& node_token() {
  static const std::string token = [] {
    struct stat processes {};
    stat("/proc/self/ns/pid", &processes);
    const std::string boot = read_file("/proc/sys/kernel/random/boot_id").value_or("");
    const std::string node = fmt::format("{} {} {}", host_name(), boot, processes.st_ino);
    return fmt::format("{:016x}", Hasher().add(bytes_of(node)).value());
  }();
  return token;
}

struct Owner {
  std::string target, node;
  int process;
};

std::optional<Owner> owner_in(const std::string& name) {
  const std::filesystem::path tagged = std::filesystem::path(name).stem().stem();
  const std::vector<std::string> tag = split(tagged.extension().string(), '-');
  if (!is_temporary_name(name) || tag.size() != 2 || tag[0].size() != 1 + node_token().size()) return {};
  const int process = parse_number<int>(tag[1]).value_or(0);
  if (process <= 0) return {};
  return Owner{tagged.stem().string().substr(1), tag[0].substr(1), process};
}

}  // namespace

std::string owned_temporary_name_for(const std::string& path) {
  constexpr std::size_t kLongestName = 190;  // With the rest, it must stay within 255 bytes.
  const std::string name = file_name(path);
  const std::string tagged =
      fmt::format("{}.{}-{}.ending", name.size() > kLongestName ? "long" : name, node_token(), getpid());
  return std::filesystem::path(path).replace_filename(file_name(temporary_name_for(tagged)));
}

std::optional<std::string> target_of_temporary(const std::string& name) {
  const auto owner = owner_in(name);
  return owner ? std::optional(owner->target) : std::nullopt;
}

bool is_abandoned(const FileInfo& entry) {
  constexpr double kDay = 24 * 3600;
  const auto owner = owner_in(entry.name);
  if (!owner || entry.is_folder) return false;
  if (owner->node == node_token()) return kill(owner->process, 0) != 0 && errno == ESRCH;
  return static_cast<double>(std::time(nullptr)) - entry.modified > kDay;
}

}  // namespace codistill
