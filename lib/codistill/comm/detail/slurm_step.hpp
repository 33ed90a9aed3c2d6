#pragma once

// What a process can find out about the step of `srun` that it runs in.
namespace codistill::detail {

/// Whether a person typed this command, in a shell of `srun --pty` or `salloc`.
bool was_typed_in_step();

/// Whether Slurm started this process itself, or it is the only task on its node. Otherwise a script has
/// started it, and the step's other tasks may do something else.
bool is_likely_every_task(int tasks);

}  // namespace codistill::detail
