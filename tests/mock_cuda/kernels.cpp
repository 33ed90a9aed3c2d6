#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include "kernels.hpp"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>

#include "mock.hpp"

namespace mock {
namespace {

struct Coroutine {
  std::jmp_buf place;
  std::function<void()> body;  ///< Empty once it has returned.
  std::array<std::byte, 32 << 10> stack;
};

// One kernel runs at a time, under the mutex.
std::deque<Coroutine> coroutines;
Coroutine* running = nullptr;
std::jmp_buf scheduler;

/// swapcontext() would make a system call for the signal mask, which takes most of a small kernel's time.
void switch_stacks(std::jmp_buf& from, std::jmp_buf& to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void run_bodies() {
  for (;;) {
    switch_stacks(running->place, scheduler);
    running->body();
    running->body = nullptr;
  }
}

void add_coroutine() {
  running = &coroutines.emplace_back();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = running->stack.data(), .ss_size = running->stack.size()};
  context.uc_link = nullptr;
  makecontext(&context, run_bodies, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

/// Each thread in turn, up to its next barrier. False once they have returned.
bool run_to_barrier(int threads, bool backwards) {
  int returned = 0;
  for (int i = 0; i < threads; ++i) {
    running = &coroutines[backwards ? threads - 1 - i : i];
    switch_stacks(scheduler, running->place);
    returned += running->body ? 0 : 1;
  }
  require(returned == 0 || returned == threads, "all threads of a team come to the same barriers");
  return returned == 0;
}

}  // namespace

void launch_kernel(const char* label, std::function<void()> kernel) {
  const std::lock_guard lock(mutex());
  if (is_told_to_fail("kernel")) return void(last_error = cudaErrorLaunchOutOfResources);
  trace(std::string("kernel ") + label);
  enqueue(nullptr, [kernel = std::move(kernel)] {
    unprotect_device_memory();
    kernel();
    return true;
  });
}

void* ThreadTeam::SharedMemory::get_shmem(std::size_t wanted) const {
  require(wanted <= bytes->size(), "a team uses no more shared memory than its launch asked for");
  return bytes->data();
}

void ThreadTeam::team_barrier() const { switch_stacks(running->place, scheduler); }

void ThreadTeam::run_all(int teams, int threads, int shared_bytes,
                         const std::function<void(const ThreadTeam&)>& body) {
  static const int most_threads = std::stoi(setting("MOCK_CUDA_TEAM_THREADS", "5"));
  threads = std::min(threads, most_threads);
  while (std::ssize(coroutines) < threads) add_coroutine();
  std::vector<void*> contributions(threads);
  ThreadTeam member;
  member.contributions_ = &contributions;
  for (member.team_ = 0; member.team_ < teams; ++member.team_) {
    std::vector<std::byte> shared(shared_bytes, std::byte{0xFF});
    member.shared_ = {&shared};
    for (member.rank_ = 0; member.rank_ < threads; ++member.rank_) {
      coroutines[member.rank_].body = [&body, member] { body(member); };
    }
    while (run_to_barrier(threads, member.team_ % 2 == 1)) {
    }
  }
}

}  // namespace mock
