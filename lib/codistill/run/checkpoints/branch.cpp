#include "codistill/run/checkpoints/branch.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

void require_resumable_file(const Location& file) {
  const auto path = file.local_path();
  if (path ? is_regular_file(*path) : !file.status().value_or(FileInfo{.is_folder = true}).is_folder) return;
  throw bad_input("--resume is \"{}\", but must be auto, never or a checkpoint file that exists.",
                  file.url());
}

}  // namespace

std::optional<Branch> branch_to_start(const TrainOptions& options, const std::optional<std::string>& newest) {
  const std::string& named = options.resume;
  const Location file(named);
  const HeaderResult in_folder = newest ? read_header(Location(*newest)) : HeaderResult{};
  if (const auto missing = failure_of([&] { require_resumable_file(file); })) {
    const bool was_named =
        in_folder.header && options_in(in_folder.attributes, *newest).resume == absolute_url(named);
    if (was_named) return std::nullopt;
    throw Error(*missing);
  }
  const HeaderResult start = read_header(file);
  if (!start.header) throw Error(ExitCode::storage, start.damage);
  const std::string seed = fmt::format("{} {}", start.header->run_id, start.header->checksum);
  const Branch branch{format_hash(Hasher().add(bytes_of(seed)).value()), start.header->run_id,
                      in_folder.header.value_or(CheckpointHeader{}).run_id};
  const bool goes_on = newest && absolute_url(*newest) == absolute_url(named) &&
                       changed_options(options_in(start.attributes, named), options, Compared::rates).empty();
  return goes_on || branch.run_in_folder.starts_with(branch.id) ? std::nullopt : std::optional(branch);
}

void require_parent_in_folder(const Branch& branch, const std::string& named,
                              const std::vector<StoredCheckpoint>& stored) {
  const auto is_named = [&](const StoredCheckpoint& file) {
    return absolute_url(file.path) == absolute_url(named);
  };
  if (branch.run_in_folder.empty() || branch.run_in_folder == branch.parent_run ||
      std::ranges::any_of(stored, is_named)) {
    return;
  }
  throw bad_input("{} is of another run than the checkpoints in {}. Choose another --out.", named,
                  parent_of(stored.front().path));
}

}  // namespace codistill
