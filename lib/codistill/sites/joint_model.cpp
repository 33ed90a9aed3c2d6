#include "codistill/sites/joint_model.hpp"

#include <cmath>

#include "codistill/core/hash.hpp"
#include "codistill/data/limits.hpp"

namespace codistill {
namespace {

std::vector<ParameterLayout::Entry> packed(std::vector<ParameterLayout::Entry> tensors) {
  for (Index end = 0; ParameterLayout::Entry & tensor : tensors) {
    tensor.range.first = end;
    end = tensor.range.end();
  }
  return tensors;
}

std::vector<Range> ranges_of(const std::vector<ParameterLayout::Entry>& tensors) {
  std::vector<Range> ranges(tensors.size());
  std::ranges::transform(tensors, ranges.begin(), &ParameterLayout::Entry::range);
  return ranges;
}

}  // namespace

JointModel::JointModel(const TrainOptions& options, Length length, const ParameterLayout& layout,
                       Roster roster, bool has_weights)
    : best(has_weights && length.validates ? layout.value_count() : 0),
      options_(options),
      evaluation_period_(!length.validates              ? 0
                         : options.eval_every.steps > 0 ? options.eval_every.steps
                                                        : length.steps_per_epoch),
      patience_(options.patience),
      total_steps_(length.total_steps),
      roster_(std::move(roster)),
      tensors_(packed(layout.tensors())),
      outer_(options, has_weights ? layout.parameter_count() : 0, has_weights ? layout.value_count() : 0),
      codec_(options.exchange_dtype, has_weights ? ranges_of(tensors_) : std::vector<Range>(),
             has_weights ? layout.parameter_count() : 0, outer_.merged().span()),
      snapshot_bytes_(4 * layout.value_count() *
                      (1 + int{options.sync == Sync::diloco} + int{length.validates})),
      update_bytes_(bytes_per_weight(options.exchange_dtype) * static_cast<double>(layout.value_count())),
      last_step_(static_cast<double>(length.total_steps)),
      rounds_of_sites_(roster_.size()) {}

Index JointModel::rounds_between_snapshots() const {
  constexpr Index kFewest = 5;
  return std::max<Index>(
      kFewest, std::llround(4 * static_cast<double>(snapshot_bytes_) / update_bytes_ / roster_.size()));
}

std::vector<State::Counter> JointModel::counters() {
  std::vector<State::Counter> all{{"sync_round", &round_}, {"sync_last_step", &last_step_}};
  for (int site = 0; site < roster_.size(); ++site)
    all.push_back({fmt::format("sync_rounds_of_site_{}", site), &rounds_of_sites_[site]});
  return all;
}

std::vector<State::Counter> JointModel::all_counters() {
  State state{{}, counters()};
  history.add_to(state);
  return state.counters;
}

void JointModel::rehash() {
  hash_ = format_hash(Hasher().add(std::as_bytes(outer_.merged().span())).value());
}

// As RunSetup::evaluation_is_due().
bool JointModel::is_evaluated(Index round) const {
  const Index sent = round * options_.sync_every;
  return evaluation_period_ > 0 && round > 0 && sent + options_.sync_delay <= last_step() &&
         sent / evaluation_period_ > (sent - options_.sync_every) / evaluation_period_;
}

Message JointModel::update_of(std::span<const float> weights) const {
  Message update{{{"merged_hash", hash_}}};
  if (weights.empty()) return update;
  update.payload.resize(codec_.bytes());
  codec_.encode(0, weights, reinterpret_cast<std::uint8_t*>(update.payload.data()));
  auto block = codec_.blocks().begin();
  for (const ParameterLayout::Entry& tensor : tensors_) {
    Index bytes = 0;
    for (; block != codec_.blocks().end() && block->range.first < tensor.range.end(); ++block)
      bytes += block->bytes.count;
    const ExchangeType type = codec_.type_at(tensor.range.first);
    update.tensors.push_back({tensor.name, is_quantized(type) ? Shape{bytes} : tensor.shape,
                              is_quantized(type)           ? "U8"
                              : type == ExchangeType::bf16 ? "BF16"
                                                           : "F32"});
  }
  return update;
}

double JointModel::check(int site, const Message& update, const std::string& subject) const {
  if (update.facts.contains("has_diverged")) return INFINITY;
  const bool has_weights = round() < last_round();
  const auto require = [&](bool holds, const char* fault) {
    if (!holds) throw bad_input("the update of site {} for {} {}.", roster_.names[site], subject, fault);
  };
  require(std::ssize(update.payload) == (has_weights ? codec_.bytes() : 0), "is of another model");
  require(update.text("merged_hash") == hash_, "starts from other weights than this site's last merge");
  require(update.count("rows") > 0 && update.count("rows") <= limits::kRows, "has no valid number of rows");
  return has_weights ? codec_.squared_norm(codec_.blocks(), update.bytes()) : 0;
}

Topic JointModel::next_topic() {
  const Index next = round() + 1;
  const bool has_weights = next <= last_round();
  const std::string subject = has_weights ? fmt::format("round {}", next) : "the last validation";
  Topic topic{.name = has_weights ? Exchange::numbered("update", next) : "losses",
              .subject = subject,
              .most_bytes = codec_.bytes(),
              .check = [self = shared_from_this(), subject](int site, const Message& update) {
                return self->check(site, update, subject);
              }};
  // A nearer snapshot may only have overtaken the updates on their way here.
  if (has_weights)
    topic.find_snapshot = [self = shared_from_this(), next](const Exchange& exchange) {
      return self->find_snapshot(exchange, next + 2);
    };
  return topic;
}

// A merge's losses come with the next round's updates, so it is judged just before it is replaced.
bool JointModel::judge(const std::map<int, Message>& updates) {
  double sum = 0, rows = 0;
  for (const auto& [site, update] : updates) {
    if (update.count("validation_rows") <= 0) continue;
    sum += update.number("validation_loss_sum");
    rows += update.number("validation_rows");
  }
  const bool is_scheduled = is_evaluated(round());
  if (best.empty() || rows == 0 || (!is_scheduled && round() < last_round()) ||
      !history.add(sum / rows, merged_step_of(round()), is_scheduled))
    return false;
  std::ranges::copy(outer_.merged().span(), best.data());
  return true;
}

bool JointModel::take(const Collected& collected) {
  if (collected.snapshot) {
    adopt(*collected.snapshot);
    return history.best_step().has_value();
  }
  const bool is_best = judge(collected.messages);
  if (round() == last_round()) return is_best;
  std::vector<const std::uint8_t*> updates;
  std::vector<Index> rows;
  for (const auto& [site, update] : collected.messages) {
    updates.push_back(update.bytes());
    rows.push_back(update.count("rows"));
    ++rounds_of_sites_[site];
  }
  codec_.average(codec_.blocks(), updates, rows,
                 [&](Index first, std::span<const float> mean) { outer_.update(first, mean); });
  rehash();
  ++round_;
  if (is_evaluated(round()) && !history.has_stopped(patience_) && history.decide_to_stop(patience_))
    last_step_ = static_cast<double>(merged_step_of(round()));
  return is_best;
}

std::vector<std::pair<std::string, std::span<float>>> JointModel::buffers_at(Index round) const {
  if (round == 0) return {{"", outer_.merged().span()}};
  return {
      {"", outer_.merged().span()}, {"outer_momentum/", outer_.momentum().span()}, {"best/", best.span()}};
}

Message JointModel::snapshot() {
  Message snapshot{{{"merged_hash", hash_}}};
  for (const State::Counter& counter : all_counters()) snapshot.set(counter.name, *counter.value);
  for (const auto& [prefix, values] : buffers_at(round())) {
    for (const ParameterLayout::Entry& tensor : tensors_) {
      if (tensor.range.end() <= std::ssize(values))
        snapshot.add_tensor(prefix + tensor.name, tensor.shape,
                            values.subspan(tensor.range.first, tensor.range.count));
    }
  }
  return snapshot;
}

std::optional<Message> JointModel::find_snapshot(const Exchange& exchange, Index least_round) const {
  std::set<std::pair<Index, std::string>, std::greater<>> newest_first;
  for (const std::string& site : roster_.names) {
    for (const Index round : exchange.numbers(site, "snapshot")) {
      if (round >= least_round && round <= last_round()) newest_first.emplace(round, site);
    }
  }
  for (const auto& [round, site] : newest_first) {
    std::size_t bytes = 0;
    for (const auto& [prefix, values] : buffers_at(round)) bytes += values.size_bytes();
    std::optional<Message> found =
        exchange.read(site, Exchange::numbered("snapshot", round), snapshot_bytes_).message;
    if (!found || found->payload.size() != bytes || found->count("sync_round") != round) continue;
    const Index last = found->count("sync_last_step");
    if (last >= round * options_.sync_every && last <= total_steps_) return found;
  }
  return std::nullopt;
}

void JointModel::adopt(const Message& snapshot) {
  for (const State::Counter& counter : all_counters()) {
    const double value = snapshot.number(counter.name);
    const bool is_loss = counter.name.ends_with("loss");
    *counter.value = is_loss || std::abs(value) < 0x1p53 ? value : 0;
  }
  for (Index first = 0; const auto& [prefix, values] : buffers_at(round())) {
    snapshot.read_floats(first, values);
    first += std::ssize(values);
  }
  rehash();
}

}  // namespace codistill
