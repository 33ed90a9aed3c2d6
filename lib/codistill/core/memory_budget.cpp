#include "codistill/core/memory_budget.hpp"

#include <new>

#include "codistill/core/backend.hpp"
#include "codistill/core/heartbeat.hpp"

namespace codistill {
namespace {

thread_local MemoryBudget* current_budget = nullptr;

double& amount_in(MemoryBudget::Amounts& amounts, Memory memory) {
  return memory == Memory::host && backend::is_gpu() ? amounts.host : amounts.device;
}

}  // namespace

MemoryBudget::MemoryBudget(Amounts limits) : limits_(limits) { current_budget = this; }
MemoryBudget::~MemoryBudget() { current_budget = nullptr; }
MemoryBudget* MemoryBudget::current() { return current_budget; }

void MemoryBudget::count(double bytes, Memory memory) { amount_in(needed_, memory) += bytes; }

std::shared_ptr<void> MemoryBudget::reserve(const char* label, double bytes, Memory memory) {
  const double before = amount_in(needed_, memory);
  count(bytes, memory);
  if (!fits()) return nullptr;
  try {
    std::shared_ptr<void> start = detail::allocate_bytes(label, static_cast<std::size_t>(bytes), memory);
    reservations_.push_back({start, static_cast<std::size_t>(bytes), memory});
    return start;
  } catch (const std::bad_alloc&) {
    amount_in(limits_, memory) = before;
    return nullptr;
  }
}

void MemoryBudget::commit() {
  current_budget = nullptr;
  for (const Reservation& reservation : reservations_) {
    if (const auto start = reservation.start.lock())
      detail::zero_bytes(start.get(), reservation.bytes, reservation.memory);
    heartbeat();
  }
}

}  // namespace codistill
