#pragma once

#include "codistill/core/clock.hpp"

namespace codistill {

/// Seconds since 1970.
inline double wall_time() { return Seconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

}  // namespace codistill
