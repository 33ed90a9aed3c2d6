#include <filesystem>

#include "codistill/check/probe.hpp"
#include "codistill/checkpoint/reader.hpp"
#include "codistill/checkpoint/writer.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

constexpr Index kValues = 1 << 18;

State state_of(Floats values) { return {{{"probe", {kValues}, State::Scope::team, values}}}; }

Fault write_and_read(const Group& group, const std::string& scratch) {
  const std::string folder = parent_of(scratch);
  run_collectively(group, [&] {
    if (!is_folder(folder)) throw storage_error("there is no folder {}", folder);
  });
  on_first_rank(group, [&] { make_folders(scratch); });

  const std::string path = scratch + "/probe.h5";
  const auto written = random_floats(kValues, 0);
  Snapshot snapshot(state_of(written), {0, group.rank(), group.size()});
  snapshot.capture();
  const auto file = [&] { return CheckpointFile{path, {{"epoch", Index{0}}, {"config", std::string()}}}; };
  publish_checkpoint(group, {.snapshots = {&snapshot}, .choose_file = file});

  // Each rank reads what all the others wrote, which shows a file system that they do not really share.
  const DeviceBuffer<float> read("read back", kValues);
  const auto failure = failure_of([&] { CheckpointReader(path).restore(state_of(read), 0); });
  return failure ? failure->what() : compare("the value read back", to_host(read), to_host(written));
}

}  // namespace

Probe storage_probe(Job& job, const std::string& scratch) {
  return {Stage::storage, "checkpoint", "written by all ranks and read back, in " + parent_of(scratch),
          [&job, scratch](const Group& group) {
            Fault fault;
            try {
              fault = write_and_read(group, scratch);
            } catch (const SharedError& error) {
              fault = error.what();
            }
            group.barrier();
            std::error_code ignored;
            if (group.rank() == 0) std::filesystem::remove_all(scratch, ignored);
            return fault;
          }};
}

}  // namespace codistill
