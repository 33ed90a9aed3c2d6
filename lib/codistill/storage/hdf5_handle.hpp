#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "codistill/core/error.hpp"

namespace codistill::hdf5 {

/// Call it before MPI starts. Otherwise HDF5 closes its files from within MPI_Finalize and at exit, and
/// crashes on one that a full disk left half closed.
void initialize();
std::string library_version();

/// HDF5 is not thread-safe, so hold this around every call. Do not hold it for long: the prefetch thread
/// needs it too, and training stalls while that waits.
class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
};

/// Owns an identifier of any kind.
class Handle {
 public:
  Handle() = default;
  explicit Handle(std::int64_t id) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  operator std::int64_t() const { return id_; }
  std::int64_t release() { return std::exchange(id_, -1); }

 private:
  std::int64_t id_ = -1;
};

/// Turns the library's negative results into errors that name the source and the cause.
struct Checker {
  std::string source;
  ExitCode code;

  template <class Result>
  Result check(Result result, const char* action) const {
    if (result < 0) fail(action);
    return result;
  }
  Handle own(std::int64_t id, const char* action) const { return Handle(check(id, action)); }
  [[noreturn]] void fail(const char* action) const;
};

}  // namespace codistill::hdf5
