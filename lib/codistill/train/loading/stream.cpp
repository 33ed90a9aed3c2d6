#include "codistill/train/loading/stream.hpp"

#include "codistill/comm/shared_memory.hpp"
#include "codistill/data/row_reader.hpp"
#include "codistill/train/loading/node_table.hpp"

namespace codistill {

Stream::Stream(const Context& context, const TrainingData& data, const Sampler& sampler, int team)
    : sampler_(sampler),
      reader_(*data.training.value().streamed),
      pulse_(context.job.pulse()),
      steps_in_slot_(divide_up(data.memory.slot_rows, context.options.batch_size)),
      neighbours_(neighbours_among(context.job, "stream", context.topology.team(team)).during("read ahead")),
      thread_(context.job.has_threads()) {
  for (HostRows& slot : slots_) {
    slot = reader_.room_for(std::min(data.memory.slot_rows, data.rows.training.size()));
    if (is_shared_ && neighbours_.size() > 1) slot.memory = share_memory(neighbours_, slot.bytes());
    is_shared_ = slot.memory != nullptr;
  }
  for (HostRows& slot : slots_) {
    if (!is_shared_) slot.allocate();
    datasets_.push_back(Dataset::of_changing(slot, data.normalization));
  }
}

Rows Stream::turn_to(Index step) {
  if (step < steps_.first || step >= steps_.end()) {
    if (step != first_ahead_) read_ahead(step);
    reading_.get();
    // Behind it, every rank has filled its part of the new slot, and is done with the old one.
    if (is_shared_) neighbours_.barrier();
    in_use_ = 1 - in_use_;
    steps_ = ahead_.steps;
    order_.assign(std::move(ahead_.order));
    read_ahead(steps_.end());
  }
  return order_.all().window(sampler_.batch_in(steps_, order_.size(), step));
}

void Stream::read_ahead(Index step) {
  if (reading_.valid()) {
    reading_.wait();
    if (is_shared_) neighbours_.barrier();
  }
  first_ahead_ = step;
  reading_ = thread_.submit([this, step, slot = 1 - in_use_] { fill(step, slots_.at(slot)); });
}

void Stream::fill(Index step, const HostRows& slot) {
  if (!window_.has(step)) {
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
  const Index most = reader_.rows_in_a_piece();
  for (Index piece = 0; piece < divide_up(own.count, most) && !is_closing_; ++piece) {
    const Range some = own.block(piece, most);
    reader_.read(std::span(rows).subspan(some.first, some.count), slot, some.first);
    pulse_.beat();
  }
}

}  // namespace codistill
