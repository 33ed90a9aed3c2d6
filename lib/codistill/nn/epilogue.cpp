#include "codistill/nn/operator.hpp"

namespace codistill {

bool Epilogue::fuse(const Operator& next) {
  const Epilogue* other = next.as_pointwise();
  if (other == nullptr || dropout_probability > 0 ||
      (activation != Activation::none && other->activation != Activation::none))
    return false;
  *this = {activation == Activation::none ? other->activation : activation, other->dropout_probability,
           other->dropout_stream};
  return true;
}

Saves Epilogue::saves(const Shape& output_shape) const {
  if (is_identity()) return {};
  // ReLU's derivative can be read off its output, which the next layer usually keeps anyway.
  if (dropout_probability == 0 && activation == Activation::relu) return {.output = true};
  return {.extra = element_count(output_shape), .extra_has_output_dtype = true};
}

void Epilogue::apply_dropout(const OperatorCall& call) const {
  if (!call.is_training || dropout_probability == 0) return;
  // Documents differ in their lengths, so there each token is a row.
  const bool by_token = call.documents.are_packed();
  dropout(dropout_probability,
          by_token ? DropoutKey{call.key.seed, call.key.step, call.documents.first_token} : call.key,
          dropout_stream, by_token ? call.output.width() : call.output.sample_size(), call.output,
          call.saved);
}

void Epilogue::backward(const OperatorCall& call, TypedSpan grad_output, const Gradient& bias) const {
  if (!call.saved.empty()) {
    multiply_elements(grad_output, call.saved, bias.as_sums());
  } else if (activation == Activation::relu) {
    relu_backward(grad_output, call.output, bias.as_sums());
  } else {
    sum_columns(grad_output, bias.values.floats(), bias.accumulate);
  }
}

}  // namespace codistill
