#include "codistill/data/loading/node_table.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/shared_memory.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/data/formats/tokens/documents.hpp"
#include "codistill/data/open_table.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {

Group neighbours_among(Job& job, const std::string& name, const std::vector<int>& ranks) {
  std::vector<int> near = ranks;
  std::erase_if(near, [&](int rank) { return job.host(rank) != job.host(job.rank()); });
  return job.make_group(name, near, Traffic::light);
}

NodeTable::NodeTable(Job& job, std::optional<TableSource> source, const NodeTable* earlier)
    : job_(job),
      world_(job.world().during("load the data")),
      source_(std::move(source)),
      scratch_(earlier != nullptr ? earlier->scratch_ : std::make_shared<Scratch>()) {
  const Group host = neighbours_among(job, "host", world_.members()).during("load the data");
  const auto paths = all_gather_value(host, source_ ? absolute_url(source_->path) : "");
  std::vector<int> alike;
  for (int rank = 0; rank < host.size(); ++rank) {
    if (paths[rank] == paths[host.rank()]) alike.push_back(host.members()[rank]);
  }
  if (source_) node_ = job.make_group("data", alike, Traffic::light).during("load the data");
  run_collectively(world_, [&] { update_info([&] { open(); }); });
}

void NodeTable::open() {
  std::unique_ptr<Table> table = with_columns(open_table(*source_, *scratch_), columns_);
  table_ = {table.release(), [keeps_the_copies = scratch_](Table* used) { delete used; }};
  if (encoding_) table_ = encoded_table(table_, *encoding_, false);
}

void NodeTable::match_columns(const std::vector<std::string>& columns) {
  const bool differs = !info_.columns.empty() && !columns.empty() && info_.columns != columns;
  if (differs) columns_ = columns;
  run_collectively(world_, [&] {
    if (differs) update_info([&] { open(); });
  });
}

void NodeTable::encode(const FeatureEncoding& encoding, bool warns) {
  encoding_ = encoding;
  update_info([&] { table_ = encoded_table(table_, encoding, warns); });
}

void NodeTable::update_info(const std::function<void()>& change_table) {
  const std::string changed = on_node([&](const auto&) {
    change_table();
    return serialized<TableInfo>(*table_);
  });
  if (node_) info_ = deserialized<TableInfo>(changed);
}

// By way of the node, so that a fault of the data is not put down to one rank.
std::string NodeTable::on_node(const Work& work) const {
  return node_ ? broadcast_result(*node_, [&] { return work(table_); }) : "";
}

std::string NodeTable::on_reader(const Work& work) const {
  return is_wanted_anywhere_ ? run_collectively(world_, [&] { return on_node(work); }) : "";
}

std::shared_ptr<Table> NodeTable::open_everywhere(bool in_any_order) {
  if (source_) source_->in_any_order = in_any_order;
  const std::string folder = on_reader([&](const auto&) {
    if (in_any_order && info_.is_sequential) open();
    return scratch_->folder();
  });
  run_collectively(world_, [&] {
    if (!source_ || table_) return;
    scratch_->borrow(folder);
    open();
  });
  return table_;
}

ScanResult NodeTable::scan(const DataSpec& spec, bool is_streamed, const RowSelection& measured,
                           Index share_min_rows, bool is_new) {
  if (!is_wanted_anywhere_) return {};
  is_streamed_ = is_streamed;
  rows_ = format(spec);
  if (is_streamed) open_everywhere(true);
  const bool has_neighbours = !is_streamed && node_ && node_->size() > 1;
  if (has_neighbours) rows_.memory = share_memory(*node_, rows_.bytes());
  const bool needs_copies = has_neighbours && !rows_.memory;
  run_collectively(world_, [&] {
    if (node_ && !is_streamed && !rows_.memory) rows_.allocate();
  });
  ScanResult found;
  const std::string fingerprint = on_reader([&](const auto& table) {
    found = scan_table(table,
                       is_new ? *RowReader::checking(table, spec) : *std::make_unique<RowReader>(table, spec),
                       rows_, measured, share_min_rows);
    return pack(found.fingerprint);
  });
  if (node_) found.fingerprint = unpack<std::uint64_t>(fingerprint);
  for (const Range bytes : Range{0, needs_copies ? rows_.bytes() : 0}.blocks(16 << 20)) {
    node_->broadcast(std::span(static_cast<char*>(rows_.memory.get()) + bytes.first, bytes.count), 0);
    heartbeat();
  }
  return found;
}

std::optional<LoadedSet> NodeTable::loaded(const DataSpec& spec, const Normalization& normalization,
                                           DataDevice device, bool has_ignored_labels) const {
  if (!source_) return std::nullopt;
  LoadedSet set;
  set.rows = rows_.rows;
  set.normalization = normalization;
  set.positions = element_count(spec.positions());
  set.label_weights = {spec.class_weights, has_ignored_labels, static_cast<bool>(spec.own_loss)};
  if (spec.task == TaskKind::multi_label && !spec.class_weights.empty()) {
    const Index stride = spec.label_form().stride;
    set.label_weights.of_classes.resize(element_count(spec.target_shape()));
    for (Index i = 0; float& weight : set.label_weights.of_classes)
      weight = spec.class_weights[i++ / stride % spec.classes.size()];
  }
  if (is_streamed_) set.streamed = std::make_shared<RowReader>(table_, spec);
  if (spec.tokens)
    set.text = {spec.tokens, info_.tokens, rows_, std::dynamic_pointer_cast<DocumentTable>(table_)};
  if (!is_streamed_ && !spec.tokens) set.in_memory.emplace(rows_, normalization, device, set.label_weights);
  return set;
}

}  // namespace codistill
