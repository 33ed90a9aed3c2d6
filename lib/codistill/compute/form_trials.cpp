#include "codistill/compute/form_trials.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <set>

#include "codistill/compute/attention.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/compute/strided_gemm.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/on_device.hpp"

namespace codistill::detail {
namespace {

TypedBuffer random_tensor(Index size, DType dtype, std::uint64_t seed) {
  TypedBuffer values("a trial's tensor", size, dtype);
  fill_uniform(values, 1, seed, 0);
  return values;
}

/// `operands` is the dtype that the result was computed from.
std::string mismatch_of(const std::string& what, ConstTypedSpan found, ConstTypedSpan plain, DType operands) {
  std::vector<float> found_memory, plain_memory;
  const auto values = read_on_host(found, Memory::device, found_memory);
  const auto expected = read_on_host(plain, Memory::device, plain_memory);
  float largest = 0;
  for (const float value : expected) largest = std::max(largest, std::fabs(value));
  // A few roundings of the largest value.
  const float tolerance = largest * (operands == DType::bfloat16 ? 2e-2F
                                     : math_mode().allows_tf32   ? 4e-3F
                                                                 : 1e-4F);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::fabs(values[i] - expected[i]) <= tolerance) continue;
    return fmt::format("element {} of {} is {}, but should be {}", i, what, values[i], expected[i]);
  }
  return {};
}

constexpr Index kM = 40, kN = 24, kK = 56;

/// The three products of a linear layer, `count` at once. Its outputs have padded rows.
std::string try_products(DType dtype, Index count, Index rows, Index in, Index out) {
  const Index stride = padded_width(out);
  const auto x = random_tensor(count * rows * in, dtype, 1),
             weight = random_tensor(count * out * in, dtype, 2),
             y = random_tensor(count * rows * stride, dtype, 3);
  const auto matrices = [](const TypedBuffer& values, Index height, Index row_stride, bool transposed) {
    return StridedMatrices<ConstTypedPointer>{values.data(), row_stride, height * row_stride, transposed};
  };
  const std::array<StridedGemm, 3> products{{{rows,
                                              out,
                                              in,
                                              matrices(x, rows, in, false),
                                              matrices(weight, out, in, true),
                                              {{}, stride, rows * stride},
                                              false,
                                              count},
                                             {rows,
                                              in,
                                              out,
                                              matrices(y, rows, stride, false),
                                              matrices(weight, out, in, false),
                                              {{}, in, rows * in},
                                              true,
                                              count},
                                             {out,
                                              in,
                                              rows,
                                              matrices(y, rows, stride, true),
                                              matrices(x, rows, in, false),
                                              {{}, in, out * in},
                                              true,
                                              count}}};
  const auto what = fmt::format("a {}matrix product by {}", count > 1 ? "batched " : "", matrix_library());
  for (const DType of_result : std::set{dtype, DType::float32}) {
    for (StridedGemm p : products) {
      const auto found = random_tensor(count * p.result.matrix_stride, of_result, 4),
                 plain = random_tensor(found.size(), of_result, 4);
      p.result.data = found.data();
      strided_gemm(p);
      p.result.data = plain.data();
      reference_gemm(p);
      if (std::string mismatch = mismatch_of(what, found, plain, dtype); !mismatch.empty()) return mismatch;
    }
  }
  return {};
}

std::string try_bias(DType dtype, DType of_result) {
  const auto a = random_tensor(kM * kK, dtype, 1), b = random_tensor(kK * kN, dtype, 2);
  const auto bias = random_tensor(kN, DType::float32, 3);
  const TypedBuffer found("a trial's result", kM * kN, of_result),
      plain("a trial's result", kM * kN, of_result);
  StridedGemm p = with_strides({kM, kN, kK, {a.data()}, {b.data(), true}, found.data()});
  if (!try_gemm_with_bias(p, bias.floats())) return {};
  p.result.data = plain.data();
  reference_gemm(p);
  add_bias_and_activate(Activation::none, bias.floats(), plain, {});
  return mismatch_of("a matrix product with a bias by " + matrix_library(), found, plain, dtype);
}

std::string try_linear_layers(DType dtype) {
  constexpr Index kOddVocabulary = 1025;
  std::string mismatch = try_products(dtype, 1, kM, kK, kN);
  if (mismatch.empty()) mismatch = try_products(dtype, 1, 8, 8, kOddVocabulary);
  for (const DType of_result : std::set{dtype, DType::float32}) {
    if (mismatch.empty()) mismatch = try_bias(dtype, of_result);
  }
  return mismatch;
}

/// Both passes. `compute` returns false if it lacks the form.
std::string try_attention(Attention p, Index tokens, bool (*compute)(const Attention&),
                          const std::string& how) {
  const auto qkv = random_tensor(tokens * p.qkv_width(), p.dtype, 1),
             grad_y = random_tensor(tokens * p.width(), p.dtype, 2);
  const DeviceBuffer<float> log_sums("a trial's log sums", p.batch * p.heads * p.length),
      workspace("a trial's workspace",
                std::max(attention_workspace(p, true), plain_attention_workspace(p, true)));
  p.qkv = qkv;
  p.log_sums = log_sums;
  p.workspace = workspace;
  const auto y = random_tensor(grad_y.size(), p.dtype, 3), plain_y = random_tensor(grad_y.size(), p.dtype, 4);
  Attention plain = p;
  p.y = y;
  plain.y = plain_y;
  const DeviceBuffer<float> plain_log_sums("a trial's log sums", log_sums.size());
  plain.log_sums = plain_log_sums;
  if (!compute(p)) return {};
  plain_attend(plain);
  if (std::string mismatch = mismatch_of("the output of " + how, y, plain_y, p.dtype); !mismatch.empty())
    return mismatch;

  const auto gradient = random_tensor(qkv.size(), p.dtype, 5),
             plain_gradient = random_tensor(qkv.size(), p.dtype, 6);
  p.grad_y = plain.grad_y = grad_y;
  p.grad_qkv = gradient;
  plain.grad_qkv = plain_gradient;
  // As in training, where this also checks the log sums of the forward pass.
  if (!compute(p)) attend_in_blocks(p);
  plain_attend(plain);
  return mismatch_of("the gradient of " + how, gradient, plain_gradient, p.dtype);
}

std::string try_fused_attention(DType dtype, Form form) {
  const bool is_packed = form == Form::fused_packed_attention;
  const std::string how = "fused attention by " + convolution_library();
  Attention p{.batch = 2,
              .length = 72,
              .heads = 4,
              .head_size = 64,
              .kv_heads = is_packed ? 2 : 4,
              .is_causal = form != Form::fused_unmasked_attention,
              .dtype = dtype};
  std::string mismatch = try_attention(p, p.batch * p.length, try_tuned_attention, how);
  if (!is_packed || !mismatch.empty()) return mismatch;
  const auto starts = on_device<std::int32_t>({0, 19, 19 + 72});
  p.starts = starts.data();
  return try_attention(p, 19 + 72, try_tuned_attention, how + " over documents");
}

std::string try_attention_in_blocks(DType dtype) {
  const Attention p{.batch = 2, .length = 24, .heads = 2, .head_size = 16, .dropout = 0.1F, .dtype = dtype};
  const auto compute = [](const Attention& problem) { return attend_in_blocks(problem), true; };
  return try_attention(p, p.batch * p.length, compute, "attention in blocks on " + matrix_library());
}

}  // namespace

std::string try_convolution(Convolution p, const std::string& kind, bool is_required) {
  const auto x = random_tensor(p.x_size(), p.dtype, 1), weight = random_tensor(p.weight_size(), p.dtype, 2),
             y = random_tensor(p.y_size(), p.dtype, 3);
  const DeviceBuffer<float> workspace("a trial's workspace", convolution_workspace(p, true));
  p.x = x;
  p.weight = weight;
  p.y = y;
  p.workspace = workspace;
  // The gradients are both written and added.
  for (int trial = 1; trial < 6; ++trial) {
    p.pass = static_cast<Convolution::Pass>(trial / 2);
    p.accumulate = trial > 1 && trial % 2 == 1;
    const Index size = std::array{p.y_size(), p.x_size(), p.weight_size()}.at(p.pass);
    const DType of_result = p.pass == Convolution::backward_weight ? DType::float32 : p.dtype;
    const auto found = random_tensor(size, of_result, 4), plain = random_tensor(size, of_result, 4);
    const auto result = fmt::format(
        "the {} of {}", std::array{"output", "input gradient", "weight gradient"}.at(p.pass), kind);
    p.result = found;
    if (!try_vendor_convolution(p)) {
      if (!is_required) continue;
      return fmt::format("{} cannot compute {}, so convolutions would be slow", convolution_library(),
                         result);
    }
    p.result = plain;
    plain_convolve(p);
    std::string mismatch = mismatch_of(result + " in " + convolution_library(), found, plain, p.dtype);
    if (!mismatch.empty()) return mismatch;
  }
  return {};
}

std::string try_out(Form form, DType dtype) {
  constexpr WindowAxis kAxis{.input = 6, .kernel = 3, .padding = 1};
  switch (form) {
    case Form::plain: return {};
    case Form::unfolded_convolution:
      return verify_form(math_mode().is_reproducible ? Form::plain : Form::gemm, dtype), "";
    case Form::gemm: return try_linear_layers(dtype);
    case Form::batched_gemm: return try_products(dtype, 3, kM, kK, kN);
    case Form::vendor_convolution:
      return try_convolution({{{}, kAxis, kAxis}, 8, 16, 1, 2, dtype}, "a convolution");
    case Form::fused_attention:
    case Form::fused_packed_attention:
    case Form::fused_unmasked_attention: return try_fused_attention(dtype, form);
    case Form::attention_in_blocks: return try_attention_in_blocks(dtype);
  }
  return {};
}

}  // namespace codistill::detail
