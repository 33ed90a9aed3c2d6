#include "codistill/sites/published_model.hpp"

#include "codistill/sites/founding.hpp"
#include "codistill/sites/joint_model.hpp"
#include "codistill/sites/sent_weights.hpp"
#include "codistill/sites/shared_options.hpp"

namespace codistill {
namespace {

Error has_no_weights(const Exchange& exchange) {
  return bad_input("{} holds no weights yet. `codistill status` shows what the sites are doing.",
                   exchange.url());
}

Collected collect_if_closed(Collector& collector, Topic topic) {
  topic.only_if_closed = true;
  try {
    return collector.collect(topic);
  } catch (const GaveUp& gave_up) {
    throw storage_error("{} of {} cannot be read without {}.", topic.subject, collector.exchange().url(),
                        gave_up.what());
  }
}

Collected read_start(Collector& collector, const std::string& name) {
  Collected found = collect_if_closed(collector, {.name = name,
                                                  .subject = kTheStart,
                                                  .most_bytes = Exchange::kMostHeaderBytes,
                                                  .check = [](int, const Message&) { return 0.0; },
                                                  .precedes_training = true});
  if (found.messages.empty()) throw has_no_weights(collector.exchange());
  return found;
}

void add_merged_weights(Collector& collector, const TrainOptions& options, const Model& model, bool newest,
                        Message& result) {
  const Exchange& exchange = collector.exchange();
  if (std::ranges::any_of(model.graph().parameters(), &Parameter::is_saved_frozen))
    throw bad_input("the model in {} has frozen weights, which never travel. Give a site's run folder.",
                    exchange.url());
  const JointModel::Length length{result.count("steps_per_epoch"), result.count("total_steps"),
                                  result.count("validates") == 1};
  const auto joint = std::make_shared<JointModel>(options, length, model.layout(), collector.roster(), true);
  Collected collected{.snapshot = joint->find_snapshot(exchange, 0)};
  if (!collected.snapshot) throw has_no_weights(exchange);
  while (collected.snapshot || !collected.messages.empty()) {
    const bool is_last_validation = !collected.snapshot && joint->round() == joint->last_round();
    joint->take(collected);
    collected = is_last_validation ? Collected() : collect_if_closed(collector, joint->next_topic());
  }
  if (joint->round() == 0) throw has_no_weights(exchange);
  const std::optional<Index> best = newest ? std::nullopt : joint->history.best_step();
  if (best) result.facts["is_best"] = "true";
  result.facts["step"] = std::to_string(best.value_or(joint->sent_step_of(joint->round())));
  const std::span<const float> values = best ? joint->best.span() : joint->outer().merged().span();
  for (const ParameterLayout::Entry& tensor : joint->tensors())
    result.add_tensor(tensor.name, tensor.shape, values.subspan(tensor.range.first, tensor.range.count));
}

}  // namespace

std::optional<TrainOptions> published_options(const Exchange& exchange) {
  for (const std::string& site : exchange.sites()) {
    const Exchange::Arrival outline = exchange.read(site, Exchange::kOutline, Exchange::kMostHeaderBytes);
    if (outline.is_foreign)
      throw bad_input("what site {} has written to {} {}.", site, exchange.url(), outline.fault);
    if (outline.message) return options_from_shared(outline.message->text("options"), 0, exchange.url());
  }
  return std::nullopt;
}

Message published_model(const std::shared_ptr<Exchange>& exchange, std::optional<Index> team, bool newest) {
  const std::optional<TrainOptions> first = published_options(*exchange);
  if (!first) throw has_no_weights(*exchange);
  const std::vector<std::string> names = first->site_names();
  Collector collector(
      exchange, {.names = names, .min_sites = first->min_sites.value_or(std::ssize(names)), .timeout = 1});
  collector.retrier().set_overdue(true);
  exchange->shared().run = run_id_of(read_start(collector, Exchange::kOutline));
  Message result = read_start(collector, "model").messages.begin()->second;
  const Index width = std::ssize(result.payload) / 2 / Index{sizeof(float)};
  result.tensors = {{"normalization/offset", {width}}, {"normalization/scale", {width}}};
  result.facts["team"] = std::to_string(team.value_or(0));

  const TrainOptions options = options_from_shared(result.text("options"), 0, exchange->url());
  const std::vector<ModelSpec> specs = specs_from_json(result.text("models"), exchange->url());
  if (team && options.sync != Sync::none)
    throw bad_input("{} holds only merged weights. For one site's own, give its run folder.",
                    exchange->url());
  if (team.value_or(0) >= std::min(std::ssize(specs), std::ssize(names)))
    throw bad_input("--team is {}, but {} has {} sites, and they count from 0.", team.value_or(0),
                    exchange->url(), names.size());
  const Model model(specs[team.value_or(0)].build());
  if (options.sync != Sync::none) {
    add_merged_weights(collector, options, model, newest, result);
    return result;
  }
  const SentWeights format(model, options.wire_dtype());
  const auto arrived = format.fetch(*exchange, names[team.value_or(0)], -1, true);
  if (!arrived) throw has_no_weights(*exchange);
  if (arrived->is_withdrawn)
    throw bad_input("site {} has diverged, and withdrawn its weights.", names[team.value_or(0)]);
  result.facts["step"] = std::to_string(arrived->step);
  format.for_each(*arrived, [&](int, const TensorSpec& tensor, std::span<const float> values) {
    result.add_tensor(tensor.name, tensor.shape, values);
  });
  return result;
}

}  // namespace codistill
