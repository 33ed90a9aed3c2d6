#pragma once

// What a process can find out about the step of `srun` that it runs in.
namespace codistill::detail {

/// Whether a person typed this command, in a shell of `srun --pty` or `salloc`.
bool was_typed_in_step();

/// Whether the step's other tasks run this program too, as far as that can be seen. For a command that a
/// script has started, finding out takes a second.
bool other_tasks_run_it_too(int tasks);

}  // namespace codistill::detail
