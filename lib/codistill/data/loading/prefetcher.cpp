#include "codistill/data/loading/prefetcher.hpp"

#include "codistill/comm/shared_memory.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/data/row_reader.hpp"

namespace codistill {

Prefetcher::Prefetcher(const LoadedSet& set, const Sampler& sampler, const PrefetchOptions& options)
    : sampler_(sampler),
      reader_(*set.streamed),
      steps_in_slot_(divide_up(options.slot_rows, sampler.batch_size())),
      neighbours_(options.ranks.during("read ahead")),
      thread_(options.in_background) {
  for (HostRows& slot : slots_) {
    slot = reader_.buffer_for(std::min(options.slot_rows, sampler.rows()));
    if (is_shared_ && neighbours_.size() > 1) slot.memory = share_memory(neighbours_, slot.bytes());
    is_shared_ = slot.memory != nullptr;
  }
  for (HostRows& slot : slots_) {
    if (!is_shared_) slot.allocate();
    datasets_.push_back(Dataset::of_changing(slot, set.normalization, set.label_weights));
  }
}

Rows Prefetcher::seek(Index step) {
  if (!steps_.contains(step)) {
    if (step != first_ahead_) read_ahead(step);
    reading_.get();
    // After this barrier, every rank has filled its part of the new slot and is done with the old one.
    if (is_shared_) neighbours_.barrier();
    in_use_ = 1 - in_use_;
    steps_ = ahead_.steps;
    order_.assign(std::move(ahead_.order));
    read_ahead(steps_.end());
  }
  return order_.all().subspan(sampler_.batch_in(steps_, order_.size(), step));
}

void Prefetcher::read_ahead(Index step) {
  if (reading_.valid()) {
    reading_.wait();
    if (is_shared_) neighbours_.barrier();
  }
  first_ahead_ = step;
  reading_ = thread_.submit([this, step, slot = 1 - in_use_] { fill(step, slots_.at(slot)); });
}

void Prefetcher::fill(Index step, const HostRows& slot) {
  if (!window_.steps.contains(step)) {
    window_ = {};
    window_ = sampler_.window_at(step);
  }
  // A run that began with more memory keeps its windows, and now reads each in parts.
  ahead_ = window_.steps.count <= steps_in_slot_
               ? std::exchange(window_, {})
               : sampler_.part_of(window_, window_.steps.overlap({step, steps_in_slot_}));
  const std::vector<Index> rows = std::move(ahead_.rows);
  const Range all{0, std::ssize(rows)};
  const Range own = is_shared_ ? all.share(neighbours_.rank(), neighbours_.size()) : all;
  for (const Range some : own.blocks(reader_.rows_in_a_piece())) {
    if (is_closing_) return;
    reader_.read(std::span(rows).subspan(some.first, some.count), slot, some.first);
    heartbeat();
  }
}

}  // namespace codistill
