#include "codistill/sites/sent_weights.hpp"

#include <cmath>
#include <cstring>

#include "codistill/core/host_access.hpp"

namespace codistill {

SentWeights::SentWeights(const Model& model, DType dtype) : dtype_(dtype) {
  for (int number = 0; const Parameter& parameter : model.graph().parameters()) {
    if (parameter.role != Parameter::base) (parameter.is_frozen() ? frozen_ : changing_)[number] = parameter;
    ++number;
  }
}

Message SentWeights::message_of(const Weights& weights, bool frozen) const {
  Message message;
  const bool rounds = !frozen && dtype_ == DType::bfloat16;
  for (const auto& [number, tensor] : frozen ? frozen_ : changing_) {
    message.tensors.push_back({tensor.name, tensor.shape, rounds ? "BF16" : "F32"});
    visit_on_host(weights.stored(number), [&](std::span<const float> values) {
      const std::vector<BFloat16> rounded(values.begin(), rounds ? values.end() : values.begin());
      const auto bytes = rounds ? std::as_bytes(std::span(rounded)) : std::as_bytes(values);
      message.payload.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    });
  }
  return message;
}

std::optional<std::vector<float>> SentWeights::read(const Exchange& exchange, const std::string& site,
                                                    const std::string& name, bool frozen) const {
  Index count = 0;
  for (const auto& [number, tensor] : frozen ? frozen_ : changing_) count += element_count(tensor.shape);
  const Index size = size_of(frozen ? DType::float32 : dtype_);
  const Exchange::Arrival found = exchange.read(site, name, count * size);
  const auto refusal = [&](const std::string& fault) {
    return bad_input("the file {} of site {} {}.", name, site, fault);
  };
  if (found.is_foreign) throw refusal(found.fault);
  if (!found.message) return std::nullopt;
  if (found.message->facts.contains("has_diverged")) return std::vector<float>();
  if (std::ssize(found.message->payload) != count * size) throw refusal("is of another model");
  std::vector<float> values(count);
  if (size == sizeof(float)) found.message->read_floats(0, values);
  for (Index i = 0; size != sizeof(float) && i < count; ++i) {
    BFloat16 value{};
    std::memcpy(&value.bits, found.message->bytes() + i * size, size);
    values[i] = value;
  }
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    throw refusal("is not finite");
  return values;
}

std::optional<SentWeights::Arrived> SentWeights::fetch(const Exchange& exchange, const std::string& site,
                                                       Index after, bool with_frozen) const {
  const std::vector<Index> steps = exchange.numbers(site, "weights");
  for (auto step = steps.rbegin(); step != steps.rend() && *step > after; ++step) {
    auto values = read(exchange, site, Exchange::numbered("weights", *step), false);
    if (!values) continue;
    if (values->empty()) return Arrived{.step = *step, .is_withdrawn = true};
    auto frozen = with_frozen && has_frozen() ? read(exchange, site, "frozen", true) : std::vector<float>();
    if (!frozen) break;
    return Arrived{*step, std::move(*values), std::move(*frozen)};
  }
  return std::nullopt;
}

void SentWeights::for_each(
    const Arrived& arrived,
    const std::function<void(int, const TensorSpec&, std::span<const float>)>& visit) const {
  for (auto [tensors, values] :
       {std::pair{&changing_, std::span(arrived.values)}, {&frozen_, std::span(arrived.frozen)}}) {
    for (const auto& [number, tensor] : *tensors) {
      if (values.empty()) break;
      visit(number, tensor, values.first(element_count(tensor.shape)));
      values = values.subspan(element_count(tensor.shape));
    }
  }
}

}  // namespace codistill
