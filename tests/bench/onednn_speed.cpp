// Prints the GFLOP/s of a linear layer's forward pass by three of oneDNN's ways. onednn_versions.py compiles
// it against each version. The arguments are the rows, the inputs and the outputs.
#include <algorithm>
#include <chrono>
#include <dnnl.hpp>
#include <functional>
#include <iostream>
#include <span>
#include <string>

namespace {

using dnnl::memory;
using Tag = memory::format_tag;

memory::desc matrix(memory::dim rows, memory::dim columns, Tag tag) {
  return {{rows, columns}, memory::data_type::f32, tag};
}

float* values_of(const memory& tensor) { return static_cast<float*>(tensor.get_data_handle()); }

memory filled(const memory::desc& layout, const dnnl::engine& engine) {
  memory tensor(layout, engine);
  std::fill_n(values_of(tensor), layout.get_size() / sizeof(float), 0.5F);
  return tensor;
}

/// By the fastest call, which other work on the machine has disturbed the least.
double gigaflops(double operations, const std::function<void()>& call) {
  double least = 1e9;
  for (double spent = 0; spent < 0.3;) {
    const auto start = std::chrono::steady_clock::now();
    call();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    least = std::min(least, taken.count());
    spent += taken.count();
  }
  return operations / least / 1e9;
}

void measure(memory::dim m, memory::dim k, memory::dim n) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const memory x = filled(matrix(m, k, Tag::ab), engine), y = filled(matrix(m, n, Tag::ab), engine);
  const memory bias = filled(matrix(1, n, Tag::ab), engine);
  memory weight = filled(matrix(k, n, Tag::ba), engine);  // [n, k] in memory, as PyTorch has it.

  dnnl::post_ops relu;
  dnnl::primitive_attr attributes;
  const memory::desc any_layout = matrix(k, n, Tag::any);
#if DNNL_VERSION_MAJOR >= 3
  relu.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
  attributes.set_post_ops(relu);
  const dnnl::matmul::primitive_desc plan(engine, x.get_desc(), any_layout, bias.get_desc(), y.get_desc(),
                                          attributes);
#else
  relu.append_eltwise(1, dnnl::algorithm::eltwise_relu, 0, 0);
  attributes.set_post_ops(relu);
  const dnnl::matmul::primitive_desc plan({x.get_desc(), any_layout, bias.get_desc(), y.get_desc()},
                                          attributes, engine);
#endif
  memory packed(plan.weights_desc(), engine);
  const dnnl::reorder pack(weight, packed);
  const dnnl::matmul matmul(plan);

  const auto by_sgemm = [&] {
    dnnl::sgemm('N', 'T', m, n, k, 1, values_of(x), k, values_of(weight), k, 0, values_of(y), n);
    for (memory::dim row = 0; row < m; ++row) {
      const std::span outputs(values_of(y) + row * n, n);
      std::transform(outputs.begin(), outputs.end(), values_of(bias), outputs.begin(),
                     [](float sum, float offset) { return std::max(sum + offset, 0.0F); });
    }
  };
  const auto by_matmul = [&] {
    matmul.execute(stream,
                   {{DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_BIAS, bias}, {DNNL_ARG_DST, y}});
    stream.wait();
  };
  const auto with_packing = [&] {
    pack.execute(stream, weight, packed);
    by_matmul();
  };
  const auto operations = static_cast<double>(2 * m * n * k);
  const dnnl::version_t* version = dnnl::version();
  std::cout << version->major << '.' << version->minor << ' ' << gigaflops(operations, by_sgemm) << ' '
            << gigaflops(operations, with_packing) << ' ' << gigaflops(operations, by_matmul) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: onednn_speed ROWS INPUTS OUTPUTS");
  measure(std::stol(argv[1]), std::stol(argv[2]), std::stol(argv[3]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
