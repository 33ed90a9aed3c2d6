#include "codistill/comm/launch.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/system.hpp"
#include "command.hpp"

int main(int argc, char** argv) {
  using namespace codistill;
  protect_standard_streams();
  raise_open_file_limit();
  try {
    return static_cast<int>(app::run_command_line(
        argc, argv,
        {app::train_command(), app::check_command(), app::ckpt_command(), app::eval_command(),
         app::predict_command(), app::pack_command(), app::export_command(), app::report_command()}));
  } catch (...) {
    const Error error = to_error(std::current_exception());
    Console(launched_rank() == 0).error(error.what());
    return static_cast<int>(error.code());
  }
}
