#include "codistill/train/saving/branch.hpp"

#include "codistill/checkpoint/format.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/url.hpp"
#include "codistill/train/options/config_file.hpp"
#include "codistill/train/options/resolve.hpp"

namespace codistill {
namespace {

void require_resumable_file(const Location& file) {
  const auto path = file.local_path();
  if (path ? is_regular_file(*path) : !file.status().value_or(FileInfo{.is_folder = true}).is_folder) return;
  throw bad_input("--resume is \"{}\", but must be auto, never or a checkpoint file that exists.",
                  file.url());
}

}  // namespace

std::optional<Branch> branch_to_start(const Context& context, const std::optional<std::string>& newest) {
  const std::string& named = context.options.resume;
  const Location file(named, beating(context.job.pulse()));
  const Glance in_folder = newest ? glance_in_job(context, *newest) : Glance{};
  if (const auto missing = failure_of([&] { require_resumable_file(file); })) {
    const bool was_named =
        in_folder.head && options_in(in_folder.attributes, *newest).resume == absolute_url(named);
    if (was_named) return std::nullopt;
    throw Error(*missing);
  }
  const Glance start = glance_in_job(context, named);
  if (!start.head) throw Error(ExitCode::storage, start.damage);
  const std::string seed = fmt::format("{} {}", start.head->run_id, start.head->checksum);
  const Branch branch{format_hash(Hasher().add(bytes_of(seed)).value()), start.head->run_id,
                      in_folder.head.value_or(Head{}).run_id};
  const bool is_there =
      branch.run_in_folder.starts_with(branch.id) || (newest && absolute_url(*newest) == absolute_url(named));
  return is_there ? std::nullopt : std::optional(branch);
}

void require_room_for(const Branch& branch, const std::string& named,
                      const std::vector<std::string>& stored) {
  const auto is_named = [&](const std::string& path) { return absolute_url(path) == absolute_url(named); };
  if (branch.run_in_folder.empty() || branch.run_in_folder == branch.stem ||
      std::any_of(stored.begin(), stored.end(), is_named)) {
    return;
  }
  throw bad_input("{} is of another run than the checkpoints in {}. Choose another --out.", named,
                  parent_of(stored.front()));
}

Glance glance_in_job(const Context& context, const std::string& url) {
  return glance_at(Location(url, beating(context.job.pulse())),
                   [&](const auto& work) { context.io.run(work); });
}

TrainOptions options_in(const hdf5::Attributes& attributes, const std::string& place) {
  TrainOptions options;
  apply_settings(parse_config(require_attribute<std::string>(attributes, "config", place), place), place,
                 options);
  return options;
}

}  // namespace codistill
