#pragma once

#include <optional>
#include <string>

// How the stand-in's processes reach each other: whole messages over MPI's world, which the product leaves
// alone.
namespace stand_in {

int world_rank();
/// Never waits.
void post(int to, int tag, std::string bytes);
/// From anyone, where `from` is negative.
std::optional<std::string> take(int from, int tag);

}  // namespace stand_in
