#pragma once

#include "codistill/core/error.hpp"

// The last resorts of a job that cannot end in good order.
namespace codistill::detail {

/// Has the launcher end all ranks. This process goes even if the launcher does not answer.
[[noreturn]] void abort_job(ExitCode code);

/// For a rank that knows another to be aborting the job: it goes by itself if that does not reach it.
[[noreturn]] void await_abort(ExitCode code);

/// After an abort, `mpirun` waits without a deadline for its daemon on a node that is lost, and holds the
/// allocation meanwhile. If it is this process's parent, this leaves a process behind that kills it unless it
/// ends within seconds.
void keep_mpirun_from_hanging();

}  // namespace codistill::detail
