#include "codistill/core/console.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <string>

#include "codistill/core/error.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

// The `mpirun` of Open MPI 5 holds back a line until it ends, so there the cursor rests below the status.
std::atomic<bool> is_below_status = false;

std::string_view erase_status() { return is_below_status.exchange(false) ? "\033[A\r\033[K" : "\r\033[K"; }

// One write for each message, or `mpirun` may interleave it with another rank's.
bool put(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

std::string printable_lines(std::string_view text) {
  std::string shown;
  for (const std::string& line : split(text, '\n')) shown += printable(line) + '\n';
  return shown;
}

bool parent_writes_to_terminal() {
  std::array<char, 64> target{};
  const std::string link = fmt::format("/proc/{}/fd/2", getppid());
  if (readlink(link.c_str(), target.data(), target.size() - 1) < 0) return false;
  const std::string_view device(target.data());
  return device.starts_with("/dev/pts/") || device.starts_with("/dev/tty");
}

}  // namespace

void protect_standard_streams() {
  std::signal(SIGPIPE, SIG_IGN);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // It gets the lowest free number. Being read-only, it fails a write as the closed stream would.
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

bool stderr_is_terminal() {
  // `mpirun` gives its ranks a pipe for stderr, wherever its own goes.
  static const bool answer =
      environment("TERM") != "dumb" &&
      (isatty(STDERR_FILENO) == 1 || (environment("OMPI_COMM_WORLD_RANK") && parent_writes_to_terminal()));
  return answer;
}

void Console::line(std::string_view prefix, std::string_view text) const {
  lines(fmt::format("{}{}", prefix, printable(text)));
}

void Console::error(std::string_view message, std::string_view advice) const {
  lines(
      fmt::format("error: {}{}{}", printable(message), advice.empty() ? "" : "\n       ", printable(advice)));
}

void Console::lines(std::string_view text) const {
  if (is_enabled_)
    put(stderr, fmt::format("{}{}", stderr_is_terminal() ? erase_status() : "", printable_lines(text)));
}

void Console::result(std::string_view text) const { write(printable_lines(text)); }

void Console::write(std::string_view text) const {
  if (!is_enabled_) return;
  is_below_status = false;
  if (put(stdout, text)) return;
  const int cause = errno;
  if (cause == EPIPE) {
    // A reader such as `head` has had enough, and expects the usual silent end.
    std::signal(SIGPIPE, SIG_DFL);
    std::raise(SIGPIPE);
  }
  throw storage_error("cannot write the result to stdout: {}.", system_message(cause));
}

void Console::status(std::string_view text) const {
  if (!is_enabled_ || !stderr_is_terminal()) return;
  const bool ends_line = environment("PRTE_LAUNCHED").has_value();
  put(stderr, fmt::format("{}{}{}", erase_status(), text, ends_line ? "\n" : ""));
  is_below_status = ends_line;
}

}  // namespace codistill
