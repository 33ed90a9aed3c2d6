#pragma once

#include <functional>
#include <map>
#include <memory>

#include "codistill/nn/operator.hpp"
#include "codistill/nn/parameter.hpp"

namespace codistill {

class Graph;

/// A tensor of a graph that is being built. Like all shapes in a graph, `shape` lacks the batch axis.
struct Value {
  Graph* graph;
  int id;
  Shape shape;
};

struct InputSpec : TensorSpec {
  DType dtype = DType::float32;
  bool needs_gradient = false;  ///< As the outputs of a model do, where the graph is a loss.
};

/// A model's operators in the order of the forward pass, and its parameters. It holds no tensor's memory.
class Graph {
 public:
  /// A tensor by its id. The first ids are the graph's inputs, and the last node writes its output.
  struct Edge {
    int id;
    Shape shape;
  };

  struct Node {
    static constexpr int kNoBlock = -1;

    std::unique_ptr<Operator> op;
    std::vector<Edge> inputs;
    Edge output;
    std::vector<int> parameters;  ///< Numbers among parameters(). Constants have negative ones.
    int block = kNoBlock;         ///< The nodes of a block follow one another.
    bool is_recomputed = false;   ///< Its block runs again before its backward pass.
  };

  /// The nodes that are added while it exists are one block, such as a layer of a transformer.
  class Block {
   public:
    explicit Block(Graph& graph) : graph_(graph) { graph_.block_ = graph_.blocks_++; }
    ~Block() { graph_.block_ = Node::kNoBlock; }
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;

   private:
    Graph& graph_;
  };

  /// Records what `forward` does to these inputs. Each node must lead to the value that it returns.
  Graph(std::vector<InputSpec> inputs, const std::function<Value(const std::vector<Value>&)>& forward);
  /// For one float32 input, which is named "input".
  Graph(Shape input_shape, const std::function<Value(Value)>& forward);

  /// For the functions of nn/ops.hpp. A parameter whose name the graph has already is shared.
  Value add(std::unique_ptr<Operator> op, const std::vector<Value>& inputs, Shape output_shape,
            const std::vector<Parameter>& parameters = {}, DType output_dtype = DType::float32);
  /// Keeps the random numbers of one operator apart from those of the others.
  int new_random_stream() { return random_streams_++; }
  /// For a `forward` that cannot know which of its values are read: drops the nodes and parameters that do
  /// not lead to this one.
  void keep_only(const Value& output);
  /// Numbers the parameters by their first use again, and drops those that no node has.
  void renumber_parameters();
  /// Declares that the last node is a head: it has one input, and treats each row [width] of that alone. The
  /// head and the loss then run on a chunk of rows at a time.
  void mark_head() { has_head_ = true; }

  const std::vector<InputSpec>& inputs() const { return inputs_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// By value id.
  const std::vector<DType>& dtypes() const { return dtypes_; }
  std::vector<int> count_readers() const;
  int value_count() const { return static_cast<int>(dtypes_.size()); }

  // For the passes, which change a finished graph.
  std::vector<Node>& nodes() { return nodes_; }
  std::vector<Parameter>& parameters() { return parameters_; }
  std::vector<DType>& dtypes() { return dtypes_; }

  /// The values of all constants, and where one of them lies in those.
  const std::vector<float>& constants() const { return constants_; }
  Range range_of_constant(int number) const { return constant_ranges_[~number]; }
  std::vector<float> constant(int number) const;
  bool is_trained(int number) const { return number >= 0 && parameters_[number].is_trained(); }
  /// The names of the parameters of the last node that has any.
  std::vector<std::string> last_layer() const;
  /// Those of all its operators together.
  BatchNeeds batch_needs() const;

  /// The values that a generator keeps of a sample.
  Index cache_size() const;
  /// Values in one sample of all inputs, and of the output, which is float32.
  Index input_size() const;
  Index output_size() const { return element_count(output_shape_); }
  const Shape& output_shape() const { return output_shape_; }
  bool has_head() const { return has_head_; }
  /// The output of a batch is a matrix [output_rows, output_width].
  Index output_width() const { return output_shape_.back(); }
  Index output_rows(Index batch) const { return batch * (output_size() / output_width()); }
  /// How many of those rows are computed at a time: all, unless it has a head.
  Index chunk_rows(Index batch) const;
  /// The most that a head of this width takes.
  static Index head_rows(Index width);
  Index chunk_size(Index batch) const { return chunk_rows(batch) * output_width(); }

 private:
  void count_elements(const Shape& shape);

  std::vector<InputSpec> inputs_;
  Shape output_shape_;
  std::vector<Node> nodes_;
  std::vector<DType> dtypes_;
  std::vector<Parameter> parameters_;
  std::map<std::string, int> numbers_;  ///< Of the parameters, by name.
  std::vector<float> constants_;
  std::vector<Range> constant_ranges_;
  int random_streams_ = 0;
  int blocks_ = 0, block_ = Node::kNoBlock;
  bool has_head_ = false;
  double elements_ = 0;
};

}  // namespace codistill
