#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/loading/node_table.hpp"
#include "codistill/data/loading/training_data.hpp"
#include "codistill/data/row_reader.hpp"

namespace codistill {

void load_unlabelled_data(Job& job, const Topology& topology, const DataOptions& options,
                          TrainingData& data) {
  if (options.unlabelled_data.empty()) return;
  const Group world = job.world().during("load the data");
  const DataSpec& spec = data.spec;
  TableSource source{options, options.unlabelled_data};
  source.names_are_hints = true;
  source.with_labels = false;
  source.task = spec.task;
  source.tokens = spec.tokens;
  source.keeps_spellings = spec.has_uncomposed_names();
  source.expected = spec.schema_of_files();
  NodeTable table(job, job.rank() < topology.training_ranks() ? std::optional(source) : std::nullopt);
  run_collectively(world, [&] { table.encode(spec.features); });
  const TableInfo& info = table.info();

  HostRows rows(info, spec.task, info.rows);
  const bool is_streamed = broadcast_value(world, bytes_in_memory(rows) > data.memory.left);
  const auto streamed = is_streamed ? table.open_everywhere(true) : nullptr;
  if (!is_streamed) table.allocate(rows);
  const std::string fingerprint = table.on_reader([&](const auto& opened) {
    if (spec.tokens && opened->tokens <= spec.tokens.context) {
      throw bad_input("{} has {}, but one sample takes {}. Give more text, or a smaller --context.",
                      opened->features_source, counted(opened->tokens, "token"), spec.tokens.context + 1);
    }
    return format_hash(
        scan_table(opened, *RowReader::checking(opened, spec), rows, RowSelection()).fingerprint);
  });
  if (!is_streamed) table.spread(rows);
  data.unlabelled_fingerprint = broadcast_value(world, fingerprint);
  run_collectively(world, [&] {
    if (!table) return;
    if (fingerprint != data.unlabelled_fingerprint)
      throw bad_input("{} has other contents here than on rank 0.", options.unlabelled_data);
    data.unlabelled = load_set(rows, streamed, info, spec, data.normalization,
                               Device::gpu() ? DataDevice::host : DataDevice::device);
  });
  for (const std::string& note : info.all_notes()) data.notes.push_back(note);
  data.warnings.insert(data.warnings.end(), info.warnings.begin(), info.warnings.end());
}

}  // namespace codistill
