#include "codistill/check/probe.hpp"

namespace codistill {
namespace {

// MPI sends short and long messages by different protocols, often over different paths.
constexpr Index kShort = 5;
constexpr Index kLong = 70'000;

/// Whole numbers, small enough for any sum over ranks to be exact in a float.
template <class T>
std::vector<T> pattern(int rank, Index count) {
  std::vector<T> values(count);
  for (Index i = 0; i < count; ++i) values[i] = static_cast<T>(1 + rank % 61 + i % 7);
  return values;
}

template <class T>
std::vector<T> sum_of_patterns(int ranks, Range part) {
  Index base = 0;
  for (int rank = 0; rank < ranks; ++rank) base += 1 + rank % 61;
  std::vector<T> sums(part.count);
  for (Index i = 0; i < part.count; ++i) sums[i] = static_cast<T>(base + ranks * ((part.first + i) % 7));
  return sums;
}

std::string from(const Group& group, int sender) {
  return fmt::format("what came from rank {} on node {}", sender, group.host(sender));
}

struct Ring {
  template <class T>
  static Fault run(const Group& group, Index count) {
    const int before = (group.rank() + group.size() - 1) % group.size();
    const auto sent = on_device(pattern<T>(group.rank(), count));
    const DeviceBuffer<T> received("received", count);
    Request receiving = group.start_receive(received, before);
    group.send(sent, (group.rank() + 1) % group.size());
    receiving.wait();
    return compare(from(group, before), to_host(received), pattern<T>(before, count));
  }
};

struct Broadcast {
  template <class T>
  static Fault run(const Group& group, Index count) {
    const auto broadcast_from = [&](int root) {
      const auto values = on_device(pattern<T>(group.rank(), count));
      group.broadcast(values, root);
      return compare(from(group, root), to_host(values), pattern<T>(root, count));
    };
    return first_of({broadcast_from(0), broadcast_from(group.size() - 1)});
  }
};

struct AllReduce {
  template <class T>
  static Fault run(const Group& group, Index count) {
    const auto values = on_device(pattern<T>(group.rank(), count));
    group.all_reduce(values);
    return compare("the sum", to_host(values), sum_of_patterns<T>(group.size(), {0, count}));
  }
};

struct ReduceScatter {
  template <class T>
  static Fault run(const Group& group, Index count) {
    const Index block = divide_up(count, group.size());
    const Range own{group.rank() * block, block};
    const auto values = on_device(pattern<T>(group.rank(), block * group.size()));
    group.reduce_scatter(values);
    return compare("the sum", to_host(values.subspan(own)), sum_of_patterns<T>(group.size(), own));
  }
};

struct AllGather {
  template <class T>
  static Fault run(const Group& group, Index count) {
    const Index block = divide_up(count, group.size());
    const DeviceBuffer<T> values("gathered", block * group.size());
    copy(on_device(pattern<T>(group.rank(), block)), values.subspan({group.rank() * block, block}));
    group.all_gather(values);
    for (int rank = 0; rank < group.size(); ++rank) {
      Fault fault =
          compare(from(group, rank), to_host(values.subspan({rank * block, block})), pattern<T>(rank, block));
      if (!fault.empty()) return fault;
    }
    return {};
  }
};

template <class Operation>
Fault in_all_forms(const Group& group) {
  return first_of(
      {Operation::template run<float>(group, kShort), Operation::template run<float>(group, kLong),
       Operation::template run<double>(group, kShort), Operation::template run<std::int64_t>(group, kShort)});
}

Fault barrier(const Group& group) {
  // While rank 0 stays outside, nobody may get through. It enters once all have said that they looked.
  Request entered = group.rank() == 0 ? Request() : group.start_barrier();
  const bool left_early = group.rank() != 0 && entered.wait_for(Seconds(0.005));
  const DeviceBuffer<int> token("token", 1);
  if (group.rank() + 1 < group.size()) group.receive(token, group.rank() + 1);
  if (group.rank() != 0) group.send(token, group.rank() - 1);
  if (group.rank() == 0) entered = group.start_barrier();
  entered.wait();
  return left_early ? "it left the barrier before rank 0 had entered" : "";
}

Fault shutdown_and_restart(const Group& group) {
  const Fault before = AllReduce::run<int>(group, 6);
  group.shutdown();
  Fault between = "a group that was shut down still worked";
  try {
    group.barrier();
  } catch (const Error&) {
    between.clear();
  }
  group.restart();
  const Fault after = AllReduce::run<int>(group, 6);
  return first_of({before, between, after.empty() ? "" : "after the restart, " + after});
}

}  // namespace

std::vector<Probe> group_probes(Job& job) {
  const std::string forms = "exact, for float, double and int64";
  const auto connect = [](const Group& all) {
    all.restart();  // It was made before the devices, so until now MPI carried everything.
    return Fault();
  };
  return {{Stage::ranks, "connect", "the transport joins all ranks", connect},
          {Stage::ranks, "send and receive", forms, in_all_forms<Ring>},
          {Stage::ranks, "barrier", "no rank leaves before all have entered", barrier},
          {Stage::ranks, "broadcast", forms, in_all_forms<Broadcast>},
          {Stage::ranks, "all-reduce", forms, in_all_forms<AllReduce>},
          {Stage::ranks, "reduce-scatter", forms, in_all_forms<ReduceScatter>},
          {Stage::ranks, "all-gather", forms, in_all_forms<AllGather>},
          {Stage::ranks, "shutdown and restart", "the same sum before and after", [&job](const Group& all) {
             return shutdown_and_restart(job.make_group("restarted", all.members()));
           }}};
}

}  // namespace codistill
