#include "codistill/compute/strided_gemm.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// y[matrices, m, n] = a[matrices, m, k] · b[matrices, k, n]
class MatMul final : public Operator {
 public:
  MatMul(Index m, Index n, Index k) : m_(m), n_(n), k_(k) {}

  const char* name() const override { return "matmul"; }
  Autocast autocast() const override { return {Autocast::bfloat16}; }

  Saves saves(const Shape& /*output_shape*/) const override { return {.inputs = true}; }

  std::vector<Form> forms(const WorkspaceQuery& query) const override {
    return {gemm_form(query.output_size > m_ * n_)};
  }

  void forward(const OperatorCall& call) const override {
    run(call, {m_, n_, k_, {call.inputs[0].data()}, {call.inputs[1].data()}, call.output.data()});
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Operand grad_y{gradients.output.data()};
    const Gradient &a = gradients.inputs[0], &b = gradients.inputs[1];
    if (!a.values.empty())
      run(call, {m_, k_, n_, grad_y, {call.inputs[1].data(), true}, a.values.data(), a.accumulate});
    if (!b.values.empty())
      run(call, {k_, n_, m_, {call.inputs[0].data(), true}, grad_y, b.values.data(), b.accumulate});
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    return onnx.add("MatMul", {onnx.input(0), onnx.input(1)});
  }

 private:
  void run(const OperatorCall& call, const Gemm& p) const {
    strided_gemm(with_strides(p, call.inputs[0].size() / (m_ * k_)));
  }

  Index m_, n_, k_;
};

}  // namespace

Value matmul(const Value& a, const Value& b) {
  Shape shape = a.shape;
  shape.back() = b.shape.back();
  return a.graph->add(std::make_unique<MatMul>(shape.rbegin()[1], shape.back(), a.shape.back()), {a, b},
                      shape);
}

}  // namespace codistill
