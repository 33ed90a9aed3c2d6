#pragma once

namespace codistill::detail {

/// Starts MPI, with the settings that keep Open MPI out of its known faults. The user's own settings win.
/// Returns the level of thread support.
int start_mpi();

}  // namespace codistill::detail
