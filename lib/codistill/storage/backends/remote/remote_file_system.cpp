#include "codistill/core/error.hpp"
#include "codistill/storage/file_system.hpp"

namespace codistill {

std::shared_ptr<FileSystem> remote_file_system(const std::string& scheme, const std::string&, Tick) {
  throw bad_input("this codistill cannot reach {}:// URLs yet.", scheme);
}

}  // namespace codistill
