#include "codistill/data/loading/document_batches.hpp"

namespace codistill {

DocumentBatches::DocumentBatches(DocumentTable& table, Index max_rows)
    : table_(table),
      capacity_(aligned_size(table.most_inputs(max_rows))),
      on_host_(std::make_shared<std::vector<std::int32_t>>(2 * capacity_ + max_rows + 1)),
      store_(on_host_, on_host_->data(), 1, std::ssize(*on_host_),
             Device::gpu() ? DataDevice::host : DataDevice::device),
      only_row_(all_rows(1)),
      on_device_("batch of documents", std::ssize(*on_host_)) {}

Index DocumentBatches::count_targets(Rows samples) const {
  Index count = 0;
  for (const Index row : std::span(samples.on_host, samples.size())) count += table_.targets_of(row);
  return count;
}

Batch DocumentBatches::gather(Rows samples, Rows before) {
  std::int32_t *inputs = on_host_->data(), *targets = inputs + capacity_, *starts = targets + capacity_;
  for (Index r = 0; r < samples.size(); ++r) {
    table_.read(samples.on_host[r], inputs + starts[r], targets + starts[r]);
    starts[r + 1] = starts[r] + static_cast<std::int32_t>(table_.inputs_of(samples.on_host[r]));
  }
  store_.gather(only_row_.all(), [&](DeviceSpan<const std::int32_t> row, DeviceSpan<const Index> /*rows*/) {
    copy(row, on_device_);
  });

  Documents documents{
      .count = samples.size(), .tokens = starts[samples.size()], .starts = on_device_.data() + 2 * capacity_};
  for (const Index row : std::span(before.on_host, before.size()))
    documents.first_token += table_.inputs_of(row);
  return {.rows = samples.size(),
          .inputs = {on_device_.first(documents.tokens)},
          .classes = on_device_.subspan({capacity_, documents.tokens}),
          .documents = documents};
}

}  // namespace codistill
