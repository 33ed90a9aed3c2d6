#include <csignal>

#include "codistill/comm/launch.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/system.hpp"
#include "command.hpp"

namespace {

// UCX, which some MPI libraries link, takes SIGHUP over as it is loaded, and so undoes `nohup`. Only a
// function in .preinit_array runs before that.
bool started_ignoring_hangups = false;

void note_whether_hangups_are_ignored() { started_ignoring_hangups = codistill::is_signal_ignored(SIGHUP); }

[[gnu::used, gnu::section(".preinit_array")]] void (*before_libraries)() = note_whether_hangups_are_ignored;

}  // namespace

int main(int argc, char** argv) {
  using namespace codistill;
  if (started_ignoring_hangups) std::signal(SIGHUP, SIG_IGN);
  protect_standard_streams();
  raise_open_file_limit();
  share_heap_if_address_space_is_limited();
  try {
    return static_cast<int>(app::run_command_line(
        argc, argv,
        {app::train_command(), app::check_command(), app::ckpt_command(), app::eval_command(),
         app::predict_command(), app::generate_command(), app::tokenize_command(), app::pack_command(),
         app::export_command(), app::report_command(), app::status_command()}));
  } catch (...) {
    const Error error = to_error(std::current_exception());
    Console(launched_rank() == 0).error(error.what());
    return static_cast<int>(error.code());
  }
}
