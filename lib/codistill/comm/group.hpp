#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "codistill/comm/operation.hpp"
#include "codistill/core/clock.hpp"
#include "codistill/core/device_memory.hpp"
#include "codistill/core/error.hpp"

namespace codistill {

namespace detail {
class GroupState;
}

/// What operations on an aborted group throw.
class GroupAborted : public Error {
 public:
  explicit GroupAborted(const std::string& message) : Error(ExitCode::peer, message) {}
};

/// An operation under way. Its buffer belongs to the group until test() or a wait has said that it is done.
class Request {
 public:
  Request() = default;
  Request(Request&&) = default;
  Request& operator=(Request&&) = default;

  /// Moves the operation on, and says whether it is done.
  bool test();
  /// The deadline is the job's: its watchdog ends the job when the rank that this waits for has gone silent.
  void wait();
  bool wait_for(Seconds timeout);
  /// Makes the kernels that are launched from now on see the result. Over NCCL the host does not wait for
  /// that, and a test() or wait() must still follow.
  void before_next_kernel();

 private:
  friend class Group;

  std::shared_ptr<detail::GroupState> state_;
  Index generation_ = 0;
  int ticket_ = 0;
  const char* label_ = nullptr;
};

/// What a group is made for. Either kind carries any memory, but only the first takes an NCCL communicator.
enum class Traffic { bulk, light };

/// A handle to some ranks of the job, made by Job::make_group. Copies refer to the same group.
///
/// Operations work in place on anything contiguous with data() and size(): Kokkos views, spans, vectors.
/// All members start the collective ones in the same order. Ranks are numbered by their position in the
/// group. One thread at a time uses a group; abort() may come from any.
class Group {
 public:
  explicit Group(std::shared_ptr<detail::GroupState> state) : state_(std::move(state)) {}

  int rank() const;
  int size() const;
  /// The members' ranks in the job.
  const std::vector<int>& members() const;
  const std::string& host(int member) const;
  std::string transport() const;

  /// The same group, with a string literal that the watchdog quotes for ranks that wait here.
  Group during(const char* label) const;

  template <class Values>
  [[nodiscard]] Request start_all_reduce(Values&& values, Reduction reduction = Reduction::sum) const {
    return start(detail::Pattern::all_reduce, writable(values), reduction, 0);
  }
  /// The values are size() equal blocks. Rank r gets block r, reduced; its other blocks become undefined.
  template <class Values>
  [[nodiscard]] Request start_reduce_scatter(Values&& values, Reduction reduction = Reduction::sum) const {
    return start(detail::Pattern::reduce_scatter, writable(values), reduction, 0);
  }
  /// The values are size() equal blocks. Everyone gets block r from rank r.
  template <class Values>
  [[nodiscard]] Request start_all_gather(Values&& values) const {
    return start(detail::Pattern::all_gather, writable(values), {}, 0);
  }
  template <class Values>
  [[nodiscard]] Request start_broadcast(Values&& values, int root) const {
    return start(detail::Pattern::broadcast, writable(values), {}, root);
  }
  /// Messages between two ranks arrive in order, and both sides give the same size.
  template <class Values>
  [[nodiscard]] Request start_send(Values&& values, int to) const {
    return start(detail::Pattern::send, values, {}, to);
  }
  template <class Values>
  [[nodiscard]] Request start_receive(Values&& values, int from) const {
    return start(detail::Pattern::receive, writable(values), {}, from);
  }
  [[nodiscard]] Request start_barrier() const { return start({detail::Pattern::barrier}, nullptr); }

  template <class Values>
  void all_reduce(Values&& values, Reduction reduction = Reduction::sum) const {
    start_all_reduce(values, reduction).wait();
  }
  template <class Values>
  void reduce_scatter(Values&& values, Reduction reduction = Reduction::sum) const {
    start_reduce_scatter(values, reduction).wait();
  }
  template <class Values>
  void all_gather(Values&& values) const {
    start_all_gather(values).wait();
  }
  template <class Values>
  void broadcast(Values&& values, int root) const {
    start_broadcast(values, root).wait();
  }
  template <class Values>
  void send(Values&& values, int to) const {
    start_send(values, to).wait();
  }
  template <class Values>
  void receive(Values&& values, int from) const {
    start_receive(values, from).wait();
  }
  void barrier() const { start_barrier().wait(); }

  /// Frees the communicator. Until restart(), operations throw.
  void shutdown() const;
  /// Every member calls it. It works after shutdown(), after abort(), or on a running group.
  void restart() const;
  /// Pending and later operations throw GroupAborted with this reason, on every member, until restart().
  void abort(const std::string& reason) const;

  /// Lends MPI's communicator, as MPI_Comm_c2f gives it, to a library that calls MPI itself. Meanwhile the
  /// watchdog counts this rank as waiting for its peers.
  void with_communicator(const std::function<void(int)>& use) const;

 private:
  template <class Values>
  static Values& writable(Values& values) {
    static_assert(!std::is_const_v<std::remove_pointer_t<decltype(values.data())>>, "this operation writes");
    return values;
  }

  template <class Values>
  static bool is_on_device(const Values& values) {
    if constexpr (requires { typename Values::memory_space; }) {
      return detail::is_device_space(Values::memory_space::name());
    } else {
      return requires { DeviceSpan(values); };
    }
  }

  template <class Values>
  Request start(detail::Pattern pattern, Values& values, Reduction reduction, int peer) const {
    using T = std::remove_cv_t<std::remove_pointer_t<decltype(values.data())>>;
    std::shared_ptr<const void> owner;
    if constexpr (requires { values.span_is_contiguous(); }) {
      if (!values.span_is_contiguous()) throw std::invalid_argument("a group needs a contiguous view");
    }
    // After an abort MPI may still write to the memory, so whatever shares in owning it is held.
    if constexpr (requires { values.use_count(); }) {
      owner = std::make_shared<std::remove_cv_t<Values>>(values);
    }
    return start({pattern, const_cast<T*>(values.data()), static_cast<Index>(values.size()),
                  detail::element_of<T>(), sizeof(T), reduction, peer, is_on_device(values)},
                 std::move(owner));
  }
  Request start(const detail::Operation& operation, std::shared_ptr<const void> owner) const;

  std::shared_ptr<detail::GroupState> state_;
  const char* label_ = nullptr;
};

}  // namespace codistill
