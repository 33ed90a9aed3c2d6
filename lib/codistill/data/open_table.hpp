#pragma once

#include "codistill/core/pulse.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

class Scratch;

/// Opens a data set in any of its forms: a file, a folder, a pattern or an archive, here or at a URL. The
/// table needs the scratch for as long as it lives.
std::unique_ptr<Table> open_table(const TableSource& source, Scratch& scratch, Pulse& pulse);

}  // namespace codistill
