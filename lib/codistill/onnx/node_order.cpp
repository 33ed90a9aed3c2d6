#include "codistill/onnx/node_order.hpp"

#include <map>
#include <queue>

#include "codistill/core/text.hpp"

namespace codistill::importing {
namespace {

using NodeList = google::protobuf::RepeatedPtrField<proto::NodeProto>;

/// Moves the nodes of both branches of each If into the graph. Its condition is a constant by the time that
/// it is imported, and what the other branch computes is then dropped.
void flatten_branches(NodeList& nodes, proto::GraphProto& graph, NodeList& flat) {
  for (proto::NodeProto& node : nodes) {
    if (node.op_type() == "If" && node.output_size() == 1 && node.input_size() == 1) {
      for (const char* wanted : {"then_branch", "else_branch"}) {
        for (proto::AttributeProto& branch : *node.mutable_attribute()) {
          if (branch.name() != wanted || branch.g().output_size() != 1) continue;
          flatten_branches(*branch.mutable_g()->mutable_node(), graph, flat);
          graph.mutable_initializer()->MergeFrom(branch.g().initializer());
          node.add_input(branch.g().output(0).name());
        }
      }
      node.clear_attribute();
    }
    flat.Add()->Swap(&node);
  }
}

/// ONNX asks for this order, but some tools that edit graphs break it. Nodes that are in order stay so.
void sort_nodes(NodeList& nodes, NodeList& sorted) {
  std::map<std::string_view, int> writers;
  for (int number = 0; number < nodes.size(); ++number) {
    for (const std::string& output : nodes[number].output()) writers.emplace(output, number);
  }
  std::vector<std::vector<int>> readers(nodes.size());
  std::vector<int> missing_inputs(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int number = 0; number < nodes.size(); ++number) {
    for (const std::string& input : nodes[number].input()) {
      if (input.empty() || !writers.contains(input)) continue;
      readers[writers.at(input)].push_back(number);
      ++missing_inputs[number];
    }
    if (missing_inputs[number] == 0) ready.push(number);
  }
  while (!ready.empty()) {
    const int number = ready.top();
    ready.pop();
    sorted.Add()->Swap(&nodes[number]);
    for (const int reader : readers[number]) {
      if (--missing_inputs[reader] == 0) ready.push(reader);
    }
  }
  if (sorted.size() < nodes.size()) throw bad_input("its nodes form a cycle");
}

}  // namespace

void put_nodes_in_order(proto::GraphProto& graph) {
  constexpr int kMostNodes = 100'000;
  NodeList flat;
  flatten_branches(*graph.mutable_node(), graph, flat);
  if (flat.size() > kMostNodes)
    throw bad_input("it has {}, but the limit is {}", counted(flat.size(), "node"), format_count(kMostNodes));
  graph.clear_node();
  sort_nodes(flat, *graph.mutable_node());
}

}  // namespace codistill::importing
