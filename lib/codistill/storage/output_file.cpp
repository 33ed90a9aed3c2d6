#include "codistill/storage/output_file.hpp"

#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "codistill/storage/run_files.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {
constexpr std::size_t kMostOutputs = 32;
std::array<std::atomic<const char*>, kMostOutputs> unfinished_outputs{};

void remove_output_and_end(int signal) {
  for (const char* path : unfinished_outputs) {
    if (path != nullptr) unlink(path);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

bool are_one_file(const std::string& first, const std::string& second) {
  std::error_code ignored;
  return std::filesystem::equivalent(first, second, ignored);
}

/// The local files and folders that an input stands for: itself, the archive that it lies in, or its matches.
std::vector<std::string> paths_named_by(const std::string& input) {
  const std::optional<std::string> path = local_path_of(input);
  if (!path || path->empty()) return {};
  std::vector<std::string> paths{*path};
  if (path_exists(*path)) return paths;
  for (std::string above = *path; above.size() > 1 && !path_exists(above);) {
    above = parent_of(above);
    if (is_regular_file(above)) paths.push_back(above);
  }
  glob_t matches{};
  if (glob(path->c_str(), 0, nullptr, &matches) == 0)
    paths.insert(paths.end(), matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  return paths;
}

/// An input need not exist yet: a run in progress will write it.
void refuse_to_overwrite(const std::string& path, const std::string& input) {
  bool is_input = are_one_file(path, input) ||
                  (file_name(path) == file_name(input) && are_one_file(parent_of(path), parent_of(input)));
  if (is_folder(input) && file_name(input) == kCheckpointsName && are_one_file(parent_of(path), input)) {
    throw bad_input(
        "--output {} is among the checkpoints of a run, which would overwrite or miscount them. Choose "
        "another folder.",
        path);
  }
  if (is_folder(input)) {
    for (const std::string& entry : list_folder(input)) {
      is_input = is_input || are_one_file(path, fmt::format("{}/{}", input, entry));
    }
  }
  if (!is_input) return;
  throw bad_input("--output {} would overwrite {} {}. Choose another name.", path,
                  is_folder(input) ? "a file of the input" : "the input", input);
}

}  // namespace

OutputFile::OutputFile(const std::string& path, const std::vector<std::string>& inputs)
    : path_(local_path_of(path).value_or("")), target_(path_) {
  if (path.empty()) throw bad_input("--output is empty, but must name a file.");
  if (path_.empty()) {
    throw bad_input("--output is a URL, but must be a local file. Write it here, and then upload it.");
  }
  // First, because "new/../input" leads nowhere until the folder is there.
  if (!path_.ends_with('/')) make_folders(parent_of(path_));
  if (path_.ends_with('/') || (path_exists(path_) && !is_regular_file(path_))) {
    throw bad_input("--output {} is a folder, a device or a pipe, but must be a regular file.", path_);
  }
  for (const std::string& input : inputs) {
    for (const std::string& named : paths_named_by(input)) refuse_to_overwrite(path_, named);
  }
  if (path_exists(path_) && std::filesystem::is_symlink(path_)) target_ = std::filesystem::canonical(path_);
  temporary_ = temporary_name_for(target_);
  for_signals_ = &unfinished_outputs.at(
      std::find(unfinished_outputs.begin(), unfinished_outputs.end(), nullptr) - unfinished_outputs.begin());
  *for_signals_ = temporary_.c_str();
  for (const int signal : {SIGTERM, SIGINT}) {
    if (std::signal(signal, remove_output_and_end) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

OutputFile::~OutputFile() {
  unlink(temporary_.c_str());
  *for_signals_ = nullptr;
}

void OutputFile::publish() const {
  OpenFile(temporary_, O_WRONLY).sync();
  rename_durably(temporary_, target_);
}

void OutputFile::prepare(const std::function<void(const OpenFile&)>& fill) const {
  const OpenFile file(temporary_, O_WRONLY | O_CREAT | O_EXCL, path_);
  fill(file);
  file.sync();
}

void OutputFile::write(const std::function<void(const OpenFile&)>& fill) const {
  prepare(fill);
  if (const auto failure = failure_of([&] { publish(); })) throw with_final_name(*failure);
}

Error OutputFile::with_final_name(const Error& error) const {
  std::string message = error.what();
  const auto at = message.find(temporary_);
  return {error.code(), at == std::string::npos ? message : message.replace(at, temporary_.size(), path_)};
}

}  // namespace codistill
