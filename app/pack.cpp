#include "command.hpp"

namespace codistill::app {

Command pack_command() {
  return {.name = "pack", .help = "Turn a data set into the HDF5 file that trains fastest"};
}

}  // namespace codistill::app
