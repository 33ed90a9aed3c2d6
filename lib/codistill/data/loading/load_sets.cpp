#include "codistill/data/loading/load_sets.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/data/loading/memory_planner.hpp"
#include "codistill/data/row_reader.hpp"

namespace codistill {
namespace {

/// Returns the rows, unless they are streamed.
HostRows scan(NodeTable& table, const DataSpec& spec, bool is_streamed, TableSummary& summary,
              const RowSelection& measured = RowSelection(), std::vector<double>* moments = nullptr) {
  HostRows rows = buffer_for(summary, spec);
  if (!is_streamed) table.allocate(rows);
  const std::string fingerprint = table.on_reader([&](const auto& opened) {
    RowReader reader(opened, spec);
    ScanResult found = scan_table(opened, reader, rows, measured);
    if (moments) *moments = std::move(found.moments);
    Hasher with_names;  // The same values may stand for other categories.
    for (const std::string& name : spec.schema.columns) with_names.add(bytes_of(name + '\0'));
    return pack(found.fingerprint ^ (spec.features.categories.empty() ? 0 : with_names.value()));
  });
  if (table) summary.fingerprint = unpack<std::uint64_t>(fingerprint);
  if (!is_streamed) table.spread(rows);
  return rows;
}

Normalization agree_on_normalization(Group& world, const TrainingData& data, const InputNeeds& needs,
                                     const std::vector<double>& own_moments) {
  const Schema& schema = data.spec.schema;
  if (data.spec.normalize == Normalize::loaded) {
    FeatureRange range = data.range;
    range.has_large_values = range.has_large_values || schema.holds_bytes;
    auto [offset, scale] = needs.recorded.for_samples(schema.width, data.spec.layout, range);
    return {std::move(offset), std::move(scale)};
  }
  if (!standardizes(data.spec.normalize)) {
    return Normalization::dividing(
        schema.width, data.spec.normalize == Normalize::automatic && schema.holds_bytes ? 255 : 1);
  }
  auto moments = all_gather_value(world, own_moments);
  std::erase_if(moments, [](const auto& part) { return part.empty(); });
  std::vector<Index> indicators;
  for (Index index = 0; const FeatureEncoding::Feature& feature : data.spec.features.features()) {
    if (data.spec.normalize == Normalize::numbers && feature.kind != FeatureEncoding::Feature::number)
      indicators.push_back(index);
    ++index;
  }
  return Normalization::standard(moments, needs.has_channels ? &data.spec.layout : nullptr, indicators);
}

}  // namespace

void load_sets(Group& world, const OpenSets& sets, const RowSelection* measured, const InputNeeds& needs,
               RankSummary& own, TableSummaries& summaries, TrainingData& data) {
  const DataMemory& memory = data.memory;
  // Opening comes first, so that a gzipped file is unpacked only once.
  const auto training_table = memory.streams_training() ? sets.training.open_everywhere(true) : nullptr;
  const auto test_table = memory.streams_test ? sets.test.open_everywhere(true) : nullptr;
  const auto validation_table = memory.streams_validation ? sets.validation.open_everywhere(true) : nullptr;
  std::vector<double> moments;
  const HostRows training = scan(sets.training, data.spec, memory.streams_training(), own.training,
                                 measured ? *measured : RowSelection(), measured ? &moments : nullptr);
  const HostRows test = scan(sets.test, data.spec, memory.streams_test, own.test);
  const HostRows validation = scan(sets.validation, data.spec, memory.streams_validation, own.validation);
  summaries.share(world, own);
  failing_alike([&] { summaries.require_same_contents(); });
  data.normalization = agree_on_normalization(world, data, needs, moments);

  run_collectively(world, [&] {
    if (sets.training)
      data.training = load_set(training, training_table, sets.training.info(), data.spec, data.normalization,
                               data.device);
    if (sets.test)
      data.test = load_set(test, test_table, sets.test.info(), data.spec, data.normalization, data.device);
    if (sets.validation)
      data.validation = load_set(validation, validation_table, sets.validation.info(), data.spec,
                                 data.normalization, data.device);
  });
  if (training_table && training_table->is_compressed) {
    data.notes.emplace_back(
        "The data lies in compressed or narrow chunks, which stream slowly. `codistill pack` makes a "
        "faster file.");
  }
}

}  // namespace codistill
