#include "codistill/compute/attention.hpp"

#include <cudnn_frontend.h>

#include <bit>
#include <map>

#include "codistill/compute/backends/cudnn.hpp"
#include "codistill/compute/convolution.hpp"
#include "codistill/core/backends/cuda.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"

// cuDNN's fused attention, on the packed qkv as it lies. Only cudnn-frontend knows the graphs that cuDNN
// recognises as that.
namespace codistill::detail {
namespace {

namespace frontend = cudnn_frontend;
using GraphTensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

/// The three parts of qkv, and those of its gradient, have consecutive ids.
enum TensorId : std::int64_t {
  kQkv = 1,
  kGradQkv = kQkv + 3,
  kY = kGradQkv + 3,
  kGradY,
  kLogSums,
  kQkvOffsets,
  kYOffsets,
  kQueryCounts,
  kKeyCounts
};

/// cuDNN's dropout would not be our Philox by row, and float32 has no backward engine.
bool may_be_fused(const Attention& p) {
  constexpr Index kLargestHead = 256;
  return p.dtype == DType::bfloat16 && p.dropout == 0 && p.window == 0 && p.head_size % 8 == 0 &&
         p.head_size <= kLargestHead;
}

/// To be deterministic, the backward pass may store the gradient of each sample's scores [heads, length,
/// length].
Index floats_of_sample(const Attention& p, bool is_backward) {
  const Index length = divide_up(p.length, 128) * 128;
  return p.heads * length * (is_backward ? length / 2 + 3 * p.head_size + 2 : 1);
}

Index samples_in_turn(const Attention& p, bool is_backward) {
  return samples_at_once(p.batch, floats_of_sample(p, is_backward));
}

Index engine_floats(const Attention& p, bool is_backward) {
  constexpr Index kForAnyGraph = 1 << 18;
  return kForAnyGraph + (is_backward ? p.batch * floats_of_sample(p, true) : 0);
}

class AttentionGraph {
 public:
  AttentionGraph(const Attention& p, bool is_backward) : p_(p) {
    graph_.set_io_data_type(frontend::DataType_t::BFLOAT16)
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
    // Each node takes this when it is added.
    if (cudnn::described_device) graph_.set_sm_version(cudnn::described_device->compute_capability);
    if (p.starts != nullptr) {
      qkv_offsets_ = list(kQkvOffsets, p.batch + 1, frontend::DataType_t::INT64);
      y_offsets_ = list(kYOffsets, p.batch + 1, frontend::DataType_t::INT64);
    }
    is_backward ? add_backward_pass() : add_forward_pass();
    frontend::error_t status = plan(engine_floats(p, is_backward) * Index{sizeof(float)});
    is_supported_ = status.is_good();
    if (!is_supported_) {
      Console(true).warn(
          "{} cannot fuse the {} pass of attention on {}, so it runs in blocks, which is slower: {}",
          convolution_library(), is_backward ? "backward" : "forward", cuda::device_name(),
          status.get_message());
    }
    heartbeat();
  }

  bool is_supported() const { return is_supported_; }

  void run(const Attention& p) const {
    Workspace workspace(p.workspace);
    const auto address = [](ConstTypedPointer values) { return const_cast<void*>(values.address()); };
    const bool copies_log_sums = p.starts != nullptr && !p.log_sums.empty();
    const TypedSpan log_sums = p.log_sums.empty() || copies_log_sums
                                   ? workspace.take(p.batch * p.heads * p.length, DType::float32)
                                   : p.log_sums;
    if (copies_log_sums && !p.grad_qkv.empty()) copy_log_sums(p, log_sums.floats(), true);
    std::unordered_map<std::int64_t, void*> tensors{{kY, address(p.y.data())},
                                                    {kLogSums, address(log_sums.data())}};
    for (int part = 0; part < 3; ++part) {
      tensors[kQkv + part] = address(p.qkv.data() + p.start_of(part));
      if (!p.grad_qkv.empty()) tensors[kGradQkv + part] = address(p.grad_qkv.data() + p.start_of(part));
    }
    if (!p.grad_qkv.empty()) tensors[kGradY] = address(p.grad_y.data());
    if (p.starts != nullptr) {
      const DocumentOffsets offsets(p, workspace);
      tensors.insert({{kQkvOffsets, offsets.in_qkv},
                      {kYOffsets, offsets.in_y},
                      {kQueryCounts, offsets.lengths},
                      {kKeyCounts, offsets.lengths}});
    }
    auto status = graph_.execute(cudnn::handle(), tensors, workspace.remainder().data());
    if (status.is_bad())
      throw Error(ExitCode::failed, "cuDNN's fused attention failed on {}: {}.", cuda::device_name(),
                  status.get_message());
    if (copies_log_sums && p.grad_qkv.empty()) copy_log_sums(p, log_sums.floats(), false);
  }

 private:
  GraphTensor input() { return graph_.tensor(frontend::graph::Tensor_attributes()); }

  GraphTensor list(TensorId id, Index count, frontend::DataType_t type) {
    GraphTensor tensor = input();
    tensor->set_uid(id).set_dim({count, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(type);
    return tensor;
  }

  /// cuDNN lists the axes as [batch, heads, length, head_size], wherever they lie.
  GraphTensor as_heads(GraphTensor tensor, std::int64_t id, Index heads, Index row,
                       const GraphTensor& offsets) const {
    tensor->set_uid(id)
        .set_dim({p_.batch, heads, p_.length, p_.head_size})
        .set_stride({p_.length * row, p_.head_size, row, 1});
    if (offsets) tensor->set_ragged_offset(offsets);
    return tensor;
  }
  GraphTensor as_part(GraphTensor tensor, TensorId first, int part) const {
    return as_heads(std::move(tensor), first + part, p_.heads / p_.group_of(part), p_.qkv_width(),
                    qkv_offsets_);
  }
  GraphTensor as_y(GraphTensor tensor, TensorId id) const {
    return as_heads(std::move(tensor), id, p_.heads, p_.width(), y_offsets_);
  }
  GraphTensor as_log_sums(GraphTensor tensor) const {
    tensor->set_uid(kLogSums)
        .set_dim({p_.batch, p_.heads, p_.length, 1})
        .set_stride({p_.heads * p_.length, p_.length, 1, 1})
        .set_data_type(frontend::DataType_t::FLOAT);
    return tensor;
  }

  template <class Options>
  Options configured(Options options) {
    options.set_attn_scale(p_.scale).set_causal_mask(p_.is_causal);
    if (p_.starts == nullptr) return options;
    return options.set_padding_mask(true)
        .set_seq_len_q(list(kQueryCounts, p_.batch, frontend::DataType_t::INT32))
        .set_seq_len_kv(list(kKeyCounts, p_.batch, frontend::DataType_t::INT32));
  }

  void add_forward_pass() {
    const GraphTensor q = as_part(input(), kQkv, 0), k = as_part(input(), kQkv, 1),
                      v = as_part(input(), kQkv, 2);
    const auto [y, log_sums] =
        graph_.sdpa(q, k, v, configured(frontend::graph::SDPA_attributes().set_generate_stats(true)));
    as_y(y, kY)->set_output(true);
    as_log_sums(log_sums)->set_output(true);
  }

  void add_backward_pass() {
    const GraphTensor q = as_part(input(), kQkv, 0), k = as_part(input(), kQkv, 1),
                      v = as_part(input(), kQkv, 2);
    const GraphTensor y = as_y(input(), kY), grad_y = as_y(input(), kGradY), log_sums = as_log_sums(input());
    const auto gradients = graph_.sdpa_backward(
        q, k, v, y, grad_y, log_sums,
        configured(frontend::graph::SDPA_backward_attributes().set_deterministic_algorithm(true)));
    for (int part = 0; part < 3; ++part) as_part(gradients.at(part), kGradQkv, part)->set_output(true);
  }

  frontend::error_t plan(Index most_bytes) {
    const auto& described = cudnn::described_device;
    frontend::error_t status;
    if (described) {
      const auto device = std::make_shared<frontend::DeviceProperties>();
      status = device->deserialize({described->json.begin(), described->json.end()});
      graph_.set_device_properties(device);
    }
    if (status.is_good()) status = graph_.validate();
    if (status.is_good())
      status = described ? graph_.build_operation_graph() : graph_.build_operation_graph(cudnn::handle());
    if (status.is_good()) status = graph_.create_execution_plans({frontend::HeurMode_t::A});
    if (status.is_good()) status = graph_.check_support();
    // Building compiles the kernels, which takes a GPU's driver.
    if (described) return status;
    std::int64_t bytes = 0;
    if (status.is_good()) status = graph_.build_plans();
    if (status.is_good()) status = graph_.get_workspace_size(bytes);
    if (bytes <= most_bytes) return status;
    return {frontend::error_code_t::GRAPH_NOT_SUPPORTED,
            fmt::format("it needs {} bytes of workspace, and has {}", bytes, most_bytes)};
  }

  Attention p_;  ///< Only its sizes are used.
  frontend::graph::Graph graph_;
  GraphTensor qkv_offsets_, y_offsets_;
  bool is_supported_ = false;
};

const AttentionGraph& graph_of(const Attention& p, bool is_backward) {
  // Never destroyed: at exit, CUDA may be gone first.
  static auto* const graphs = new std::map<Shape, AttentionGraph>;
  const Shape key{p.batch,
                  p.length,
                  p.heads,
                  p.kv_heads,
                  p.head_size,
                  p.starts != nullptr ? 1 : 0,
                  is_backward ? 1 : 0,
                  p.is_causal ? 1 : 0,
                  std::bit_cast<std::int32_t>(p.scale)};
  return graphs->try_emplace(key, p, is_backward).first->second;
}

bool has_graphs(const Attention& p, bool is_backward) {
  const Index at_once = samples_in_turn(p, is_backward);
  const auto has_graph = [&](Index samples) {
    return samples == 0 || graph_of(p.of_samples({0, samples}), is_backward).is_supported();
  };
  return may_be_fused(p) && has_graph(at_once) && has_graph(p.batch % at_once);
}

}  // namespace

bool has_fused_attention(const Attention& p, bool with_backward) {
  return has_graphs(p, false) && (!with_backward || has_graphs(p, true));
}

Index fused_attention_workspace(const Attention& p, bool with_backward) {
  if (!may_be_fused(p)) return 0;
  const Attention part = p.of_samples({0, samples_in_turn(p, with_backward)});
  return Workspace::floats_for(p.batch * p.heads * p.length, DType::float32) +
         DocumentOffsets::workspace_size(p.batch) + engine_floats(part, with_backward);
}

bool try_tuned_attention(const Attention& p) {
  const bool is_backward = !p.grad_qkv.empty();
  if (p.accumulate && is_backward) return false;
  if (!has_graphs(p, is_backward)) return false;
  use_form(fused_form(p), p.dtype);
  for (const Range samples : Range{0, p.batch}.blocks(samples_in_turn(p, is_backward))) {
    const Attention part = p.of_samples(samples);
    graph_of(part, is_backward).run(part);
  }
  return true;
}

}  // namespace codistill::detail
