#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace codistill {

std::string_view version();
std::string host_name();
std::optional<std::string> environment(const char* name);

/// The cores that this thread may run on; none if the system does not say.
std::vector<int> allowed_cores();

/// Raises `ulimit -n` as far as a user may: MPI takes a descriptor for each TCP peer, and data one for each
/// open shard.
void raise_open_file_limit();
int open_file_limit();
/// Whether this process is within a few of having so many files open.
bool has_nearly_open(int files);

/// Under `ulimit -v`, makes all threads allocate from one heap. Each would otherwise map 64 MB for its own,
/// at a time that no check of the memory can foresee.
void share_heap_if_address_space_is_limited();

bool is_signal_ignored(int number);

/// 16 hex digits that no other process will draw.
std::string unique_token();

/// For memory that has not been touched yet: fewer faults as it fills, and fewer misses of the TLB after.
void prefer_huge_pages(void* start, std::size_t bytes);

/// The bytes that the processes of this node can still allocate together, under the limits of their cgroup.
double available_node_memory();

/// The same if nothing were in use, which does not change from one launch to the next.
double total_node_memory();

/// The bytes that this process can still allocate under `ulimit -v`.
double available_process_memory();

}  // namespace codistill
