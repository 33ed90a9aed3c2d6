#pragma once

#include <string>
#include <vector>

#include "codistill/core/tensor.hpp"

namespace codistill {

/// Pointers to the named tensors and counters that a resume needs. Each part of the trainer adds its own.
struct State {
  enum class Scope {
    run,    ///< Every rank holds the whole, and the same.
    team,   ///< Every rank of a team holds the whole.
    shard,  ///< Each rank of a team holds a part.
  };
  struct Array {
    std::string name;  ///< Below /teams/<t>/, or below / for the run's.
    Shape shape;
    Scope scope;
    TypedSpan values;  ///< Stored as float32.
    Index first = 0;   ///< Where a shard's part starts in the tensor.
    Memory memory = Memory::device;
  };
  /// The same on every rank of a team.
  struct Counter {
    std::string name;
    double* value;
    bool is_optional = false;  ///< Older checkpoints lack it, and leave the value as it is.
  };

  std::vector<Array> tensors;
  std::vector<Counter> counters;
};

/// A rank's position among those that write a checkpoint.
struct WriterRank {
  int team;
  int rank;  ///< In the team.
  int team_size;
};

}  // namespace codistill
