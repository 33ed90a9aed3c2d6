#pragma once

#include <set>
#include <string>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill {

struct ProfileEntry {
  std::string name;
  double seconds = 0;
  Index calls = 0;
  std::set<std::string> forms = {};  ///< See note_form().
};

/// From now on, the time in each region of a training step is added up. On a GPU each region then waits for
/// its kernels.
void start_profile();
/// Stops, and returns the entries, the longest first. Their seconds add up to those of the steps.
std::vector<ProfileEntry> finish_profile();

/// Records how the innermost region computes, as in "cuDNN".
void note_form(const char* form);

/// A Kokkos profiling region, as Kokkos Tools show it, and an entry of --profile under the same name. Only
/// for the main thread.
class ProfileRegion {
 public:
  enum Kind {
    part,   ///< Its entry leaves out the regions within it.
    whole,  ///< Its entry includes them, and they get none.
    step    ///< Like `part`. Regions count only within one of these, and what they leave is "other".
  };

  /// The name is the two texts, one after the other.
  explicit ProfileRegion(const char* name, const char* suffix = "", Kind kind = part);
  ProfileRegion(const char* name, Kind kind) : ProfileRegion(name, "", kind) {}
  ~ProfileRegion();
  ProfileRegion(const ProfileRegion&) = delete;
  ProfileRegion& operator=(const ProfileRegion&) = delete;

 private:
  bool is_timed_ = false;
};

/// Returns what `work` does, in a region of this name.
template <class Work>
auto profiled(const char* name, const Work& work) {
  const ProfileRegion region(name);
  return work();
}

}  // namespace codistill
