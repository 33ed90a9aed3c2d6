#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace codistill {

/// The ranks of each GPU that more than one uses, lowest first. `gpus` names each rank's, or is empty there.
inline std::vector<std::vector<int>> shared_gpus(const std::vector<std::string>& gpus) {
  std::map<std::string, std::vector<int>> users;
  for (int rank = 0; rank < std::ssize(gpus); ++rank) users[gpus[rank]].push_back(rank);
  std::vector<std::vector<int>> parties;
  for (const auto& [gpu, ranks] : users) {
    if (!gpu.empty() && ranks.size() > 1) parties.push_back(ranks);
  }
  std::sort(parties.begin(), parties.end());
  return parties;
}

}  // namespace codistill
