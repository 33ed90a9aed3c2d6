#pragma once

#include <mpi.h>

#include <array>

#include "codistill/core/error.hpp"

namespace codistill::detail {

inline void check_mpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(ExitCode::peer, "{} failed: {}", call, text.data());
}

}  // namespace codistill::detail
