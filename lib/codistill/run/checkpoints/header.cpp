#include "codistill/run/checkpoints/store.hpp"

#include <fcntl.h>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

constexpr Index kStartBytes = 256 << 10;

/// Earlier releases did not mark it, but their config tells where the run was to end.
bool is_final(const hdf5::Attributes& attributes, const std::string& source) {
  const auto number = [&](const char* name) { return require_attribute<Index>(attributes, name, source); };
  if (attributes.contains(kFinalAttribute)) return number(kFinalAttribute) != 0;
  const std::string config = hdf5::text_in(attributes, "config");
  return config.find(fmt::format("\nsteps = {}\n", number("step"))) != std::string::npos ||
         config.find(fmt::format("\nepochs = {}\n", number("epoch"))) != std::string::npos;
}

CheckpointHeader header_in(const hdf5::Attributes& attributes, const std::string& source) {
  const auto number = [&](const char* name) { return require_attribute<Index>(attributes, name, source); };
  return {attributes.contains("number") ? std::optional(number("number")) : std::nullopt,
          number("step"),
          number("epoch"),
          require_attribute<std::string>(attributes, "run_id", source),
          number(kMetadataChecksum),
          is_final(attributes, source),
          attributes.contains(kHighLossAttribute),
          attributes.contains(kBeforeDecayAttribute)};
}

HeaderResult header_of_whole_file(const LocalCopy& file) {
  HeaderResult result;
  const auto damage = damage_in([&] {
    const CheckpointReader reader(file);
    result = {header_of(reader), "", reader.attributes()};
  });
  result.damage = damage.value_or("");
  return result;
}

}  // namespace

CheckpointHeader header_of(const CheckpointReader& reader) {
  return header_in(reader.attributes(), reader.path());
}

// The writer puts the root's attributes before the datasets, so the start of a file and a hole of the right
// length will do. HDF5's own checksums tell when they do not.
HeaderResult fetch_header(const Location& file) {
  const auto input = file.open();
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/start.h5";
  const OpenFile sparse(path, O_WRONLY | O_CREAT);
  sparse.write(input->text_at({0, std::min(kStartBytes, input->size())}));
  sparse.truncate(input->size());
  if (input->size() <= kStartBytes) return header_of_whole_file(LocalCopy::borrowed(path, file.url()));
  HeaderResult result;
  failure_of([&] {
    const hdf5::Attributes attributes = hdf5::File::open(path, ExitCode::storage).attributes();
    const bool is_known = require_attribute<Index>(attributes, kVersionAttribute, path) <= kFormatVersion;
    if (is_known) result = {header_in(attributes, path), "", attributes};
  });
  return result.header ? result : header_of_whole_file(LocalCopy(file));
}

HeaderResult read_header(const Location& file) {
  return file.local_path() ? header_of_whole_file(LocalCopy(file)) : fetch_header(file);
}

std::optional<std::string> damage_in(const std::function<void()>& work) {
  const auto failure = failure_of(work);
  if (failure && failure->code() != ExitCode::storage) throw Error(*failure);
  return failure ? std::optional<std::string>(failure->what()) : std::nullopt;
}

}  // namespace codistill
