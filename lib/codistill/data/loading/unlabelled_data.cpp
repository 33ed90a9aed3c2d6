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
  if (spec.schema.has_several_inputs) source.inputs = spec.schema.arrays;
  source.tokens = spec.tokens;
  source.keeps_spellings = spec.has_uncomposed_names();
  source.expected = spec.schema_of_files();
  NodeTable table(job, job.rank() < topology.training_ranks() ? std::optional(source) : std::nullopt);
  const TableInfo& info = table.info();
  run_collectively(world, [&] {
    table.encode(spec.features);
    if (info.longest_document > 0 || (table && data.training->text.documents)) {
      throw bad_input(
          "--unlabelled-data pairs samples of running text, so it cannot be used with documents. Add its "
          "texts to --data.");
    }
    if (table && spec.tokens && info.tokens <= spec.tokens.context) {
      throw bad_input("{} has {}, but one sample takes {}. Give more text, or a smaller --context.",
                      info.features_source, counted(info.tokens, "token"), spec.tokens.context + 1);
    }
  });
  const bool is_streamed = broadcast_value(world, bytes_in_memory(table.format(spec)) > data.memory.left);
  const std::string fingerprint =
      format_hash(table.scan(spec, is_streamed, RowSelection(), 0, true).fingerprint);
  data.unlabelled_fingerprint = broadcast_value(world, fingerprint);
  run_collectively(world, [&] {
    if (table && fingerprint != data.unlabelled_fingerprint)
      throw bad_input("{} has other contents here than on rank 0.", options.unlabelled_data);
    data.unlabelled =
        table.loaded(spec, data.normalization, Device::gpu() ? DataDevice::host : DataDevice::device);
  });
  data.add(info);
}

}  // namespace codistill
