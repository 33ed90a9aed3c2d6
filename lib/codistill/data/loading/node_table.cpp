#include "codistill/data/loading/node_table.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/shared_memory.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/data/formats/combining.hpp"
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
    return table_->serialized();
  });
  if (node_) info_ = TableInfo::from_serialized(changed);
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

void NodeTable::allocate(HostRows& rows) {
  if (!is_wanted_anywhere_) return;
  if (node_ && node_->size() > 1) rows.memory = share_memory(*node_, rows.bytes());
  shares_memory_ = rows.memory != nullptr;
  run_collectively(world_, [&] {
    if (node_ && !shares_memory_) rows.allocate();
  });
}

void NodeTable::spread(const HostRows& rows) const {
  if (!node_ || node_->size() == 1 || shares_memory_) return;
  constexpr Index kPiece = 16 << 20;
  for (const Range bytes : Range{0, rows.bytes()}.blocks(kPiece)) {
    node_->broadcast(std::span(static_cast<char*>(rows.memory.get()) + bytes.first, bytes.count), 0);
    heartbeat();
  }
}

}  // namespace codistill
