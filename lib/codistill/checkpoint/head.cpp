#include "codistill/checkpoint/head.hpp"

#include <fcntl.h>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

constexpr Index kStartBytes = 256 << 10;

Head head_in(const hdf5::Attributes& attributes) {
  const auto number = [&](const char* name) { return std::get<Index>(attributes.at(name)); };
  return {attributes.contains("number") ? std::optional(number("number")) : std::nullopt, number("step"),
          number("epoch"), std::get<std::string>(attributes.at("run_id")), number(kMetadataChecksum)};
}

// The writer puts the root's attributes before the datasets, so the start of a file and a hole of the right
// length will do. HDF5's own checksums tell when they do not.
std::optional<Head> head_from_start(InputFile& file, const OnHdf5Thread& on_hdf5_thread) {
  if (file.size() <= kStartBytes) return std::nullopt;
  std::string start(kStartBytes, '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/start.h5";
  const OpenFile sparse(path, O_WRONLY | O_CREAT);
  sparse.write(start);
  sparse.truncate(file.size());
  std::optional<Head> head;
  on_hdf5_thread([&] {
    failure_of([&] {
      const hdf5::Attributes attributes = hdf5::File::open(path, ExitCode::storage).attributes();
      if (std::get<Index>(attributes.at(kVersionAttribute)) <= kFormatVersion) head = head_in(attributes);
    });
  });
  return head;
}

}  // namespace

Head head_of(const CheckpointReader& reader) {
  return {reader.attributes().contains("number") ? std::optional(reader.number("number")) : std::nullopt,
          reader.number("step"), reader.number("epoch"), reader.text("run_id"),
          reader.number(kMetadataChecksum)};
}

Glance glance_at(const Location& file, const OnHdf5Thread& on_hdf5_thread) {
  Glance glance;
  if (!file.local_path()) glance.head = head_from_start(*file.open(), on_hdf5_thread);
  if (glance.head) return glance;
  const LocalCopy copy(file);
  on_hdf5_thread([&] {
    glance.damage = damage_in([&] { glance.head = head_of(CheckpointReader(copy)); }).value_or("");
  });
  return glance;
}

std::optional<std::string> damage_in(const std::function<void()>& work) {
  const auto failure = failure_of(work);
  if (failure && failure->code() != ExitCode::storage) throw Error(*failure);
  return failure ? std::optional<std::string>(failure->what()) : std::nullopt;
}

}  // namespace codistill
