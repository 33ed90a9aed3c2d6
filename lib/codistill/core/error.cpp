#include "codistill/core/error.hpp"

#include <cerrno>
#include <new>
#include <system_error>

namespace codistill {

Error to_error(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return bad_input("out of memory. Use a smaller model, batch or data set, or fewer ranks on each node.");
  } catch (const std::exception& error) {
    return {ExitCode::failed, "internal error: {}", error.what()};
  } catch (...) {
    return {ExitCode::failed, "internal error: an exception of unknown type"};
  }
}

std::optional<Error> failure_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (...) {
    return to_error(std::current_exception());
  }
}

std::string system_message(int number) {
  return std::generic_category().message(number) + (number == EMFILE ? ". Raise `ulimit -n`" : "");
}

}  // namespace codistill
