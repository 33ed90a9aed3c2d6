#include "codistill/nn/weights.hpp"

#include "codistill/core/hash.hpp"
#include "codistill/core/host_access.hpp"

namespace codistill {
namespace {

bool has_working_copy(const Graph& graph) {
  return std::ranges::any_of(graph.parameters(), [](const Parameter& parameter) {
    return parameter.is_trained() && parameter.dtype == DType::bfloat16;
  });
}

}  // namespace

Weights::Weights(const Model& model)
    : model_(&model),
      single_(model.graph().parameters().size()),
      frozen_(allocate("frozen weights", true)),
      others_(allocate("weights", false)) {}

Weights::Weights(const Model& model, Floats master)
    : model_(&model),
      master_(master),
      working_copy_("bfloat16 weights",
                    has_working_copy(model.graph()) ? model.layout().statistics().first : 0),
      single_(model.graph().parameters().size()),
      frozen_(allocate("frozen weights", true)) {}

Weights::Buffers Weights::allocate(const char* label, bool of_frozen) {
  const std::vector<Parameter>& parameters = model_->graph().parameters();
  Buffers buffers;
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    std::vector<std::pair<std::size_t, Range>> ranges;
    Index size = 0;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].dtype != dtype || parameters[i].is_frozen() != of_frozen) continue;
      if (parameters[i].role == Parameter::base) {
        if (model_->base() == nullptr) throw std::logic_error("a model with LoRA has no base");
        single_[i] = model_->base()->tensors.at(parameters[i].name);
        continue;
      }
      ranges.emplace_back(i, Range{size, element_count(parameters[i].shape)});
      size += aligned_size(ranges.back().second.count, dtype);
    }
    const TypedBuffer& buffer = buffers.at(static_cast<std::size_t>(dtype)) = {label, size, dtype};
    for (const auto& [number, range] : ranges) single_[number] = buffer.subspan(range);
  }
  return buffers;
}

Weights Weights::with_master(Floats other) const {
  Weights changed = *this;
  changed.master_ = other;
  return changed;
}

TypedSpan Weights::stored(int parameter) const {
  return single_[parameter].value_or(master_.subspan(model_->range_of(parameter)));
}

TypedSpan Weights::operand(int parameter) const {
  if (single_[parameter] || model_->graph().parameters()[parameter].dtype == DType::float32)
    return stored(parameter);
  return working_copy_.subspan(model_->range_of(parameter));
}

void Weights::initialize(std::uint64_t seed) const {
  for (const int i : model_->stored_order()) model_->graph().parameters()[i].initialize(stored(i), seed, i);
  update_working_copy();
}

void Weights::update_working_copy(Range range) const {
  if (!working_copy_.empty()) cast(master_.subspan(range), working_copy_.subspan(range));
}

void Weights::assign(ConstTypedSpan flat, Memory memory) const {
  for (int i = 0; i < std::ssize(single_); ++i) {
    const ConstTypedSpan values = flat.subspan(model_->range_of(i));
    if (values.empty()) continue;
    memory == Memory::device ? cast(values, stored(i))
                             : copy_through_host(values, memory, stored(i), Memory::device);
  }
  update_working_copy();
}

std::uint64_t Weights::hash() const {
  Hasher hasher;
  for (const int number : model_->stored_order())
    visit_on_host(stored(number), [&](auto values) { hasher.add(std::as_bytes(values)); });
  return hasher.value();
}

}  // namespace codistill
