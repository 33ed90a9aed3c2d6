#include "codistill/infer/generator.hpp"

#include <utility>

namespace codistill {
namespace {

DType cache_dtype(const Graph& graph) {
  const auto node =
      std::ranges::find_if(graph.nodes(), [](const Graph::Node& one) { return one.op->cache_size() > 0; });
  return graph.dtypes()[node->output.id];
}

}  // namespace

// A pass has either one prompt, or one token of each slot.
Generator::Generator(const Weights& weights, Options options)
    : weights_(weights),
      options_(std::move(options)),
      length_(weights.model().graph().input_size()),
      vocabulary_(weights.model().graph().output_width()),
      network_(weights.model(), Mode::inference, {divide_up(options_.slots, length_), options_.slots}),
      cache_("the key-value cache", options_.slots * weights.model().graph().cache_size(),
             cache_dtype(weights.model().graph())),
      step_("tokens to continue", length_ + 4 * options_.slots + 1),
      logits_("logits", options_.slots * vocabulary_) {}

std::vector<float> Generator::logits_after(const Step& step) {
  std::vector<std::int32_t> all;
  const auto add = [&](const std::vector<std::int32_t>& part) {
    all.insert(all.end(), part.begin(), part.end());
    return part.empty() ? nullptr : step_.data() + all.size() - part.size();
  };
  const Index count = std::ssize(step.slots), tokens = std::ssize(step.tokens);
  const Batch batch{.rows = count,
                    .inputs = {DeviceSpan(add(step.tokens), tokens)},
                    .documents = {.count = count,
                                  .tokens = tokens,
                                  .starts = add(step.starts),
                                  .positions = add(step.positions)},
                    .cache = {cache_, options_.slots, add(step.slots)}};
  copy_to_device(all, step_.first(std::ssize(all)));
  network_.start(weights_, batch);
  network_.write_outputs({tokens - count, count}, logits_);
  return to_host(logits_.first(count * vocabulary_));
}

std::vector<Continuation> Generator::run(std::span<const std::vector<Token>> prompts, Index first,
                                         const std::function<void(Token)>& on_token) {
  std::vector<Continuation> results(prompts.size());
  Step next{.starts = {0}};
  const auto choose = [&](std::int32_t slot, std::span<const float> logits) {
    Continuation& result = results[slot];
    const Token token = choose_token(logits, options_.sampling, first + slot, std::ssize(result.tokens));
    result.has_stopped = std::ranges::count(options_.stop_tokens, token) > 0;
    if (result.has_stopped) return;
    const Index position = std::ssize(prompts[slot]) + std::ssize(result.tokens);
    result.tokens.push_back(token);
    if (on_token) on_token(token);
    if (std::ssize(result.tokens) == options_.max_tokens || position == length_) return;
    next.tokens.push_back(token);
    next.starts.push_back(next.starts.back() + 1);
    next.slots.push_back(slot);
    next.positions.push_back(static_cast<std::int32_t>(position));
  };
  for (std::int32_t slot = 0; slot < std::ssize(prompts); ++slot)
    choose(slot,
           logits_after({prompts[slot], {0, static_cast<std::int32_t>(prompts[slot].size())}, {slot}, {}}));
  while (!next.slots.empty()) {
    const Step step = std::exchange(next, {.starts = {0}});
    const std::vector<float> logits = logits_after(step);
    for (Index i = 0; i < std::ssize(step.slots); ++i)
      choose(step.slots[i], std::span(logits).subspan(i * vocabulary_, vocabulary_));
  }
  return results;
}

}  // namespace codistill
