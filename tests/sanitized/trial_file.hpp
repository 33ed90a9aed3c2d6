#pragma once

#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "codistill/core/error.hpp"
#include "storage/scratch_folder.hpp"

namespace codistill::testing {

/// One file, written again for each case.
class TrialFile {
 public:
  std::string with(const std::string& content) const {
    std::ofstream(folder_ / "input", std::ios::binary) << content;
    return folder_ / "input";
  }
  std::string beside() const { return folder_ / "copy"; }

 private:
  ScratchFolder folder_;
};

/// With a few bytes changed, added, dropped or repeated. New ones come from `likely` or are arbitrary.
inline std::string mutated(std::string content, std::string_view likely, std::mt19937& random) {
  for (auto changes = 1 + random() % 3; changes > 0 && !content.empty(); --changes) {
    const std::size_t at = random() % content.size();
    const char byte = random() % 4 == 0 ? static_cast<char>(random()) : likely[random() % likely.size()];
    switch (random() % 5) {
      case 0: content.insert(at, 1, byte); break;
      case 1: content.erase(at, 1 + random() % 4); break;
      case 2: content.insert(at, content.substr(at, random() % 20)); break;
      default: content[at] = byte;
    }
  }
  return content;
}

/// Whether it was read. The only other outcome allowed is bad input that names the file.
template <class Read>
bool is_read(Read read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ExitCode::bad_input) << error.what();
    EXPECT_THAT(error.what(), ::testing::HasSubstr("trial"));
    return false;
  }
}

}  // namespace codistill::testing
