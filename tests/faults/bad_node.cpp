// Makes one call go wrong, as on a faulty node. The environment says which and how:
//   BAD_CALL     a function below; matrix multiplication is "gemm", oneDNN's others "primitive",
//                the arrival of a part of a barrier "barrier", and the write of a checkpoint's values
//                "pwrite"
//   BAD_ACTION   corrupt, fail, skip, hang, stop (SIGSTOP), or a number of seconds to be slower by
//   BAD_RANK     only on this rank
//   BAD_SIZE     only calls with this count; for gemm, rows x columns of the result
//   BAD_PEER     only sends to this rank
//   BAD_AFTER    not the first so many such calls
//   BAD_TRIGGER  only once this file exists
// With NODE_NAMES, rank r seems to be on a host "node<r>". With COUNT_MESSAGES, each rank says at its end how
// many control messages it has sent to each other, and how many other messages.
#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {

enum class Action { none, corrupt, fail, skip };

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool allows(const char* name, long value) {
  return setting(name).empty() || std::atol(setting(name).data()) == value;
}
int own_rank() { return std::atoi(setting("PMIX_RANK").data()); }

Action strike(std::string_view call, long size = 0) {
  static std::atomic<long> seen = 0;
  if (setting("BAD_CALL") != call || !allows("BAD_RANK", own_rank()) || !allows("BAD_SIZE", size)) {
    return Action::none;
  }
  if (!setting("BAD_TRIGGER").empty() && access(setting("BAD_TRIGGER").data(), F_OK) != 0) {
    return Action::none;
  }
  if (seen++ < std::atol(setting("BAD_AFTER").data())) return Action::none;
  const std::string_view action = setting("BAD_ACTION");
  if (action == "corrupt") return Action::corrupt;
  if (action == "fail") return Action::fail;
  if (action == "skip") return Action::skip;
  if (action == "stop" || action == "hang") std::fputs("bad_node: struck\n", stderr);
  if (action == "stop") std::raise(SIGSTOP);
  std::this_thread::sleep_for(
      std::chrono::duration<double>(action == "hang" ? 3600 : std::atof(action.data())));
  return Action::none;
}

template <class Function>
Function* real(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

void spoil(void* values, MPI_Datatype type) {
  if (type == MPI_FLOAT) *static_cast<float*>(values) += 0.25F;
  if (type == MPI_DOUBLE) *static_cast<double*>(values) += 0.25;
  if (type == MPI_INT32_T) *static_cast<std::int32_t*>(values) += 1;
}

std::mutex mutex;  ///< For the maps below: any thread may move a transfer on.
/// Transfers whose result is spoilt once it has arrived.
std::map<MPI_Request, std::pair<void*, MPI_Datatype>> doomed;

void negate(float* values, long count) { std::transform(values, values + count, values, std::negate()); }

std::map<int, long> control_messages;
std::atomic<long> other_messages = 0;

}  // namespace

extern "C" {

int MPI_Irecv(void* values, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
              MPI_Request* request) {
  if (type == MPI_UINT8_T && count == 0 && strike("barrier") == Action::skip) {
    PMPI_Irecv(nullptr, 0, type, from, tag, comm, request);
    PMPI_Request_free(request);
    return PMPI_Irecv(nullptr, 0, type, MPI_PROC_NULL, tag, comm, request);
  }
  const bool is_target = setting("BAD_SIZE").empty() ? type == MPI_FLOAT && count > 0 : type != MPI_BYTE;
  const Action action = is_target ? strike("MPI_Irecv", count) : Action::none;
  if (action == Action::fail) return MPI_ERR_INTERN;
  const int status = PMPI_Irecv(values, count, type, from, tag, comm, request);
  const std::lock_guard lock(mutex);
  if (action == Action::corrupt) doomed[*request] = {values, type};
  return status;
}

int MPI_Testsome(int count, MPI_Request* requests, int* finished, int* indices, MPI_Status* statuses) {
  const std::vector<MPI_Request> before(requests, requests + count);
  const int status = PMPI_Testsome(count, requests, finished, indices, statuses);
  const std::lock_guard lock(mutex);
  for (int i = 0; i < *finished; ++i) {
    if (const auto entry = doomed.extract(before[indices[i]])) {
      spoil(entry.mapped().first, entry.mapped().second);
    }
  }
  return status;
}

int MPI_Isend(const void* values, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request* request) {
  if (type == MPI_BYTE) {
    const std::lock_guard lock(mutex);
    ++control_messages[to];
  } else if (allows("BAD_PEER", to)) {
    ++other_messages;
    strike("MPI_Isend", count);
  }
  return PMPI_Isend(values, count, type, to, tag, comm, request);
}

int MPI_Reduce_local(const void* other, void* values, int count, MPI_Datatype type, MPI_Op operation) {
  if (strike("MPI_Reduce_local", count) == Action::corrupt) spoil(values, type);
  return PMPI_Reduce_local(other, values, count, type, operation);
}

// HDF5 writes the metadata through a descriptor that can also read.
ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  static auto* const write_at = real(pwrite, "pwrite");
  const bool is_target = (fcntl(file, F_GETFL) & O_ACCMODE) == O_WRONLY && count > sizeof(double);
  if (!is_target || strike("pwrite") != Action::corrupt) return write_at(file, bytes, count, offset);
  std::vector<char> spoilt(static_cast<const char*>(bytes), static_cast<const char*>(bytes) + count);
  spoilt.front() ^= 1;
  return write_at(file, spoilt.data(), count, offset);
}

int MPI_Init_thread(int* argc, char*** argv, int wanted, int* provided) {
  return PMPI_Init_thread(argc, argv, strike("MPI_Init_thread") == Action::skip ? MPI_THREAD_SINGLE : wanted,
                          provided);
}

int MPI_Finalize() {
  if (!setting("COUNT_MESSAGES").empty()) {
    for (const auto& [to, count] : control_messages) {
      std::fprintf(stderr, "sent: %d %d %ld\n", own_rank(), to, count);
    }
    std::fprintf(stderr, "other messages: %d %ld\n", own_rank(), other_messages.load());
  }
  return PMPI_Finalize();
}

int MPI_Get_library_version(char* text, int* length) {
  if (strike("MPI_Get_library_version") == Action::none) return PMPI_Get_library_version(text, length);
  *length = std::snprintf(text, MPI_MAX_LIBRARY_VERSION_STRING, "Other MPI v1.0");
  return MPI_SUCCESS;
}

int dnnl_sgemm(char a_form, char b_form, std::int64_t rows, std::int64_t columns, std::int64_t depth,
               float alpha, const float* a, std::int64_t lda, const float* b, std::int64_t ldb, float beta,
               float* result, std::int64_t stride) {
  static auto* const gemm = real(dnnl_sgemm, "dnnl_sgemm");
  const int status = gemm(a_form, b_form, rows, columns, depth, alpha, a, lda, b, ldb, beta, result, stride);
  if (strike("gemm", rows * columns) == Action::corrupt) negate(result, rows * columns);
  return status;
}

int dnnl_primitive_execute(const void* primitive, void* stream, int count, const void* arguments) {
  static auto* const execute = real(dnnl_primitive_execute, "dnnl_primitive_execute");
  return strike("primitive", count) == Action::skip ? 0 : execute(primitive, stream, count, arguments);
}

void cblas_sgemm(int order, int a_form, int b_form, int rows, int columns, int depth, float alpha,
                 const float* a, int lda, const float* b, int ldb, float beta, float* result, int stride) {
  static auto* const gemm = real(cblas_sgemm, "cblas_sgemm");
  gemm(order, a_form, b_form, rows, columns, depth, alpha, a, lda, b, ldb, beta, result, stride);
  if (strike("gemm", long{rows} * columns) == Action::corrupt) negate(result, long{rows} * columns);
}

ssize_t pread(int file, void* bytes, size_t count, off_t offset) {
  static auto* const read_at = real(pread, "pread");
  if (count >= 1 << 19) strike("pread");
  return read_at(file, bytes, count, offset);
}

// HDF5 2 calls it by this name.
ssize_t pread64(int file, void* bytes, size_t count, off_t offset) __attribute__((alias("pread")));

int gethostname(char* name, size_t room) noexcept {
  if (setting("NODE_NAMES").empty()) return real(gethostname, "gethostname")(name, room);
  std::snprintf(name, room, "node%d", own_rank());
  return 0;
}
}
