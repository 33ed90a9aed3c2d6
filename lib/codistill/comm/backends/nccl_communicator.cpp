#include "codistill/comm/backends/nccl_communicator.hpp"

#include <array>
#include <utility>

namespace codistill::detail {
namespace {

constexpr int kOldestNccl = NCCL_VERSION(2, 26, 0);
static_assert(NCCL_VERSION_CODE >= kOldestNccl, "older versions cannot order several communicators");

bool reduces(const Operation& operation) {
  return operation.pattern == Pattern::all_reduce || operation.pattern == Pattern::reduce_scatter;
}

ncclDataType_t nccl_type(Element element) {
  switch (element) {
    case Element::i8: return ncclInt8;
    case Element::i32: return ncclInt32;
    case Element::i64: return ncclInt64;
    case Element::u32: return ncclUint32;
    case Element::u64: return ncclUint64;
    case Element::f32: return ncclFloat32;
    case Element::f64: return ncclFloat64;
    default: return ncclUint8;
  }
}

Error nccl_error(ncclResult_t result, const char* call) {
  const bool is_network = result == ncclRemoteError || result == ncclSystemError;
  const std::string detail = ncclGetLastError(nullptr);
  return {is_network ? ExitCode::peer : ExitCode::failed,
          "{} failed on {}: {}{}. NCCL_DEBUG=WARN shows more; --transport mpi does without NCCL.",
          call,
          cuda::device_name(),
          ncclGetErrorString(result),
          detail.empty() ? "" : " (" + detail + ")"};
}

}  // namespace

std::optional<std::string> nccl_version() {
  int code = 0;
  ncclGetVersion(&code);
  return fmt::format("NCCL {}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

void require_usable_nccl() {
  int code = 0;
  ncclGetVersion(&code);
  if (code >= kOldestNccl) return;
  throw Error(
      ExitCode::failed,
      "{} was loaded, but versions before 2.26 can deadlock with several communicators. Put a newer one "
      "first in LD_LIBRARY_PATH, or pass --transport mpi.",
      *nccl_version());
}

ncclUniqueId NcclCommunicator::make_id() {
  cuda::use_gpu_on_this_thread();
  ncclUniqueId id{};
  if (const ncclResult_t result = ncclGetUniqueId(&id); result != ncclSuccess) {
    throw nccl_error(result, "ncclGetUniqueId");
  }
  return id;
}

NcclCommunicator::NcclCommunicator(const ncclUniqueId& id, int rank, int size) : rank_(rank), size_(size) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  note(ncclCommInitRankConfig(&comm_, size, id, rank, &config), "ncclCommInitRankConfig");
}

bool NcclCommunicator::can_carry(const Operation& operation) {
  return operation.on_device && operation.count > 0 &&
         !(reduces(operation) && (operation.element_bytes == 2 || operation.reduction == Reduction::bit_xor));
}

void NcclCommunicator::note(ncclResult_t result, const char* call) {
  last_call_ = call;
  if (result != ncclSuccess && result != ncclInProgress && !failure_) failure_ = nccl_error(result, call);
}

bool NcclCommunicator::is_idle() {
  if (failure_ || comm_ == nullptr) return false;
  cuda::use_gpu_on_this_thread();
  ncclResult_t state = ncclInProgress;
  const ncclResult_t result = ncclCommGetAsyncError(comm_, &state);
  note(result != ncclSuccess ? result : state, last_call_);
  return !failure_ && state == ncclSuccess;
}

void NcclCommunicator::launch(std::span<const Operation> operations) {
  if (operations.size() == 1) return launch_one(operations.front());
  note(ncclGroupStart(), "ncclGroupStart");
  for (const Operation& operation : operations) launch_one(operation);
  note(ncclGroupEnd(), "ncclSend or ncclRecv");
}

void NcclCommunicator::launch_one(const Operation& operation) {
  // What is only moved goes as bytes, which serves every type.
  const ncclDataType_t type = reduces(operation) ? nccl_type(operation.element) : ncclUint8;
  const std::size_t count = operation.count * (reduces(operation) ? 1 : operation.element_bytes);
  const ncclRedOp_t reduction =
      std::array{ncclSum, ncclMin, ncclMax, ncclSum}.at(static_cast<int>(operation.reduction));
  void* all = operation.data;
  void* own_block = static_cast<std::byte*>(all) + operation.count / size_ * rank_ * operation.element_bytes;
  switch (operation.pattern) {
    case Pattern::all_reduce:
      return note(ncclAllReduce(all, all, count, type, reduction, comm_, stream_), "ncclAllReduce");
    case Pattern::reduce_scatter:
      return note(ncclReduceScatter(all, own_block, count / size_, type, reduction, comm_, stream_),
                  "ncclReduceScatter");
    case Pattern::all_gather:
      return note(ncclAllGather(own_block, all, count / size_, type, comm_, stream_), "ncclAllGather");
    case Pattern::broadcast:
      return note(ncclBroadcast(all, all, count, type, operation.peer, comm_, stream_), "ncclBroadcast");
    case Pattern::send: return note(ncclSend(all, count, type, operation.peer, comm_, stream_), "ncclSend");
    case Pattern::receive:
      return note(ncclRecv(all, count, type, operation.peer, comm_, stream_), "ncclRecv");
    case Pattern::barrier: return;  // It has no values, so it goes through MPI.
  }
}

void NcclCommunicator::start_closing() { note(ncclCommFinalize(comm_), "ncclCommFinalize"); }

void NcclCommunicator::destroy() { note(ncclCommDestroy(std::exchange(comm_, nullptr)), "ncclCommDestroy"); }

void NcclCommunicator::abort(const std::optional<Error>& reason) {
  if (!failure_) failure_ = reason;
  if (comm_ != nullptr) ncclCommAbort(std::exchange(comm_, nullptr));
}

}  // namespace codistill::detail
