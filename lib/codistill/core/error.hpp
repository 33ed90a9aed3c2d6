#pragma once

#include <fmt/core.h>

#include <exception>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace codistill {

enum class ExitCode {
  done = 0,
  failed = 1,
  bad_input = 2,
  storage = 3,
  peer = 4,
  numerical = 5,
  stopped = 75,
};

/// A failure whose message says what was found, where, and what to do.
class Error : public std::runtime_error {
 public:
  Error(ExitCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  template <class First, class... Rest>
  Error(ExitCode code, fmt::format_string<First, Rest...> format, First&& first, Rest&&... rest)
      : Error(code, fmt::format(format, std::forward<First>(first), std::forward<Rest>(rest)...)) {}

  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

template <class... Args>
Error bad_input(fmt::format_string<Args...> format, Args&&... args) {
  return {ExitCode::bad_input, fmt::format(format, std::forward<Args>(args)...)};
}

template <class... Args>
Error storage_error(fmt::format_string<Args...> format, Args&&... args) {
  return {ExitCode::storage, fmt::format(format, std::forward<Args>(args)...)};
}

/// Any exception as an Error: running out of memory is bad input, and the unforeseen is an internal error.
Error to_error(const std::exception_ptr& exception);

/// What the work throws, if anything.
std::optional<Error> failure_of(const std::function<void()>& work);

/// The system's words for an `errno` value.
std::string system_message(int number);

}  // namespace codistill
