#include "codistill/train/team_totals.hpp"
#include <cmath>

namespace codistill {

void TeamTotals::add(const std::vector<RankWork>& ranks, double seconds, bool starts_epoch) {
  if (starts_epoch) epoch_ = {};
  last_line_ = {};
  const double share = 1 / static_cast<double>(ranks.size());
  totals_.seconds += seconds;
  for (const RankWork& work : ranks) {
    for (Sums* sums : {&recent_, &epoch_}) {
      sums->loss += work.losses.task;
      sums->rows += work.targets;
      sums->distill_loss += work.losses.distillation;
      sums->distilled_rows += work.distilled_targets;
    }
    totals_.samples += work.rows;
    totals_.bytes_sent += work.traffic.bytes_sent;
    totals_.compute_seconds += share * work.compute_seconds();
    totals_.reduce_seconds += share * work.reduce_seconds;
    totals_.wait_seconds += share * work.traffic.wait_seconds;
  }
}

TeamRecord TeamTotals::record() const {
  // Rounded to what the losses are computed in: the last bits of a sum depend on where a checkpoint cut it.
  const auto mean = [](double sum, double rows) { return static_cast<float>(rows > 0 ? sum / rows : sum); };
  TeamRecord record = totals_;
  record.recent_loss = recent_.rows > 0 ? mean(recent_.loss, recent_.rows) : NAN;
  const Sums& distilled = last_line_.distilled_rows > 0 ? last_line_ : recent_;
  record.recent_distill_loss = mean(distilled.distill_loss, distilled.distilled_rows);
  record.recently_distilled_rows = distilled.distilled_rows;
  record.epoch_loss = mean(epoch_.loss, epoch_.rows);
  return record;
}

void TeamTotals::add_to(State& state) {
  state.counters.insert(state.counters.end(), {{"recent_loss", &recent_.loss},
                                               {"recent_rows", &recent_.rows},
                                               {"recent_distill_loss", &recent_.distill_loss},
                                               {"recent_distilled_rows", &recent_.distilled_rows},
                                               {"last_distill_loss", &last_line_.distill_loss, true},
                                               {"last_distilled_rows", &last_line_.distilled_rows, true},
                                               {"epoch_loss", &epoch_.loss},
                                               {"epoch_rows", &epoch_.rows},
                                               {"samples", &totals_.samples},
                                               {"seconds", &totals_.seconds},
                                               {"compute_seconds", &totals_.compute_seconds},
                                               {"reduce_seconds", &totals_.reduce_seconds},
                                               {"wait_seconds", &totals_.wait_seconds},
                                               {"bytes_sent", &totals_.bytes_sent}});
}

}  // namespace codistill
