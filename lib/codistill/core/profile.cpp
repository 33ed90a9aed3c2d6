#include "codistill/core/profile.hpp"

#include <map>
#include <optional>

#include "codistill/core/clock.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/kokkos.hpp"

namespace codistill {
namespace {

struct Profile {
  struct OpenRegion {
    ProfileEntry* entry;
    ProfileRegion::Kind kind;
  };

  /// Gives the time since the last call to the innermost region.
  void lap() {
    // An error of the device stays, so the step's own next wait throws it again.
    if (backend::is_gpu()) failure_of(Device::wait);
    const double seconds = stopwatch.lap();
    if (!open.empty()) open.back().entry->seconds += seconds;
  }

  std::map<std::string, ProfileEntry> entries;
  std::vector<OpenRegion> open;
  Stopwatch stopwatch;
};

std::optional<Profile> profile;

bool has_tool() {
  static const bool is_loaded = Kokkos::Profiling::profileLibraryLoaded();
  return is_loaded;
}

}  // namespace

void start_profile() { profile.emplace(); }

std::vector<ProfileEntry> finish_profile() {
  std::vector<ProfileEntry> entries;
  if (!profile) return entries;
  for (const auto& [name, entry] : profile->entries)
    entries.push_back({name, entry.seconds, entry.calls, entry.forms});
  profile.reset();
  std::sort(entries.begin(), entries.end(),
            [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
  return entries;
}

void note_form(const char* form) {
  if (profile && !profile->open.empty()) profile->open.back().entry->forms.insert(form);
}

ProfileRegion::ProfileRegion(const char* name, const char* suffix, Kind kind)
    : is_timed_(profile && (profile->open.empty() ? kind == step : profile->open.back().kind != whole)) {
  if (has_tool()) Kokkos::Profiling::pushRegion(std::string(name) + suffix);
  if (!is_timed_) return;
  profile->lap();
  ProfileEntry& entry = profile->entries[kind == step ? "other" : std::string(name) + suffix];
  ++entry.calls;
  profile->open.push_back({&entry, kind});
}

ProfileRegion::~ProfileRegion() {
  if (is_timed_) {
    profile->lap();
    profile->open.pop_back();
  }
  if (has_tool()) Kokkos::Profiling::popRegion();
}

}  // namespace codistill
