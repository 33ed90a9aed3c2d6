#include "codistill/checkpoint/head.hpp"

#include <fcntl.h>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

constexpr Index kStartBytes = 256 << 10;

Head head_in(const hdf5::Attributes& attributes, const std::string& place) {
  const auto number = [&](const char* name) { return require_attribute<Index>(attributes, name, place); };
  return {attributes.contains("number") ? std::optional(number("number")) : std::nullopt, number("step"),
          number("epoch"), require_attribute<std::string>(attributes, "run_id", place),
          number(kMetadataChecksum)};
}

Glance glance_at_whole(const LocalCopy& file, const OnHdf5Thread& on_hdf5_thread) {
  Glance glance;
  on_hdf5_thread([&] {
    const auto damage = damage_in([&] {
      const CheckpointReader reader(file);
      glance = {head_of(reader), "", reader.attributes()};
    });
    glance.damage = damage.value_or("");
  });
  return glance;
}

}  // namespace

Head head_of(const CheckpointReader& reader) { return head_in(reader.attributes(), reader.path()); }

// The writer puts the root's attributes before the datasets, so the start of a file and a hole of the right
// length will do. HDF5's own checksums tell when they do not.
Glance glance_from_afar(const Location& file, const OnHdf5Thread& on_hdf5_thread) {
  const auto input = file.open();
  std::string start(std::min(kStartBytes, input->size()), '\0');
  input->read(0, std::as_writable_bytes(std::span(start)));
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/start.h5";
  const OpenFile sparse(path, O_WRONLY | O_CREAT);
  sparse.write(start);
  sparse.truncate(input->size());
  if (input->size() <= kStartBytes)
    return glance_at_whole(LocalCopy::borrowed(path, file.url()), on_hdf5_thread);
  Glance glance;
  on_hdf5_thread([&] {
    failure_of([&] {
      const hdf5::Attributes attributes = hdf5::File::open(path, ExitCode::storage).attributes();
      const bool is_known = require_attribute<Index>(attributes, kVersionAttribute, path) <= kFormatVersion;
      if (is_known) glance = {head_in(attributes, path), "", attributes};
    });
  });
  return glance.head ? glance : glance_at_whole(LocalCopy(file), on_hdf5_thread);
}

Glance glance_at(const Location& file, const OnHdf5Thread& on_hdf5_thread) {
  return file.local_path() ? glance_at_whole(LocalCopy(file), on_hdf5_thread)
                           : glance_from_afar(file, on_hdf5_thread);
}

std::optional<std::string> damage_in(const std::function<void()>& work) {
  const auto failure = failure_of(work);
  if (failure && failure->code() != ExitCode::storage) throw Error(*failure);
  return failure ? std::optional<std::string>(failure->what()) : std::nullopt;
}

}  // namespace codistill
