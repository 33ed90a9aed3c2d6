#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace codistill {

/// Where a rank talks to the user: progress on stderr, results on stdout. All but one rank get a mute one, so
/// that each line appears once. Messages quote names from files, so each is made printable(), on one line.
class Console {
 public:
  explicit Console(bool is_enabled) : is_enabled_(is_enabled) {}
  bool is_enabled() const { return is_enabled_; }

  template <class... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    line("", fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) const {
    line("warning: ", fmt::format(format, std::forward<Args>(args)...));
  }
  /// The advice gets a line of its own.
  void error(std::string_view message, std::string_view advice = "") const;

  // These two keep line breaks, so the caller makes names printable().
  void lines(std::string_view text) const;
  /// Throws if stdout does not take it.
  void result(std::string_view text) const;

  /// The same for a part of one, without a line break after it.
  void write(std::string_view text) const;
  /// Shows text on a terminal's last line until something else is written.
  void status(std::string_view text) const;

 private:
  void line(std::string_view prefix, std::string_view text) const;

  bool is_enabled_;
};

/// Call it first in main(). Afterwards, losing stderr does not end the process, and no file that is opened
/// takes the place of a standard stream that was closed.
void protect_standard_streams();

/// Whether a person watches stderr, directly or through `mpirun`.
bool stderr_is_terminal();

}  // namespace codistill
