#include "codistill/onnx/importer.hpp"

// Operators that only change a view.
namespace codistill::importing {
namespace {

OnnxTensor import_reshape(const Node& node) {
  const OnnxTensor& x = node.input(0);
  Shape shape = node.input(1).integers();
  const bool copies_zeros = node.integer("allowzero", 0) == 0;
  for (Index axis = 0; axis < std::ssize(shape); ++axis) {
    if (copies_zeros && shape[axis] == 0) shape[axis] = x.shape()[axis_in(axis, x.rank())];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = element_count(x.shape()) / std::max<Index>(checked_size(shape), 1);
  }
  return x.reshaped(shape);
}

OnnxTensor import_flatten(const Node& node) {
  const Shape shape = node.input(0).shape();
  const Index given = node.integer("axis", 1);
  const auto cut = shape.begin() + (given == std::ssize(shape) ? given : axis_in(given, std::ssize(shape)));
  return node.input(0).reshaped({element_count({shape.begin(), cut}), element_count({cut, shape.end()})});
}

OnnxTensor import_squeeze(const Node& node) {
  Shape shape = node.input(0).shape();
  const Shape axes = axes_in(node.integers(1, "axes"), std::ssize(shape));
  if (axes.empty()) std::erase(shape, 1);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  return node.input(0).reshaped(shape);
}

OnnxTensor import_unsqueeze(const Node& node) {
  Shape shape = node.input(0).shape();
  const Shape axes = node.integers(1, "axes");
  for (const Index axis : axes_in(axes, std::ssize(shape) + std::ssize(axes)))
    shape.insert(shape.begin() + axis, 1);
  return node.input(0).reshaped(shape);
}

OnnxTensor import_transpose(const Node& node) {
  const Shape axes = all_axes(node.input(0).rank());
  Shape order = node.integers("perm", {axes.rbegin(), axes.rend()});
  // PyTorch's older exporter leaves the negative axes of movedim as they are.
  for (Index& axis : order) axis = axis_in(axis, std::ssize(axes));
  return node.input(0).transposed(order);
}

/// Only its name tells that PyTorch's newer exporter wrote it for detach().
OnnxTensor import_identity(const Node& node) {
  const OnnxTensor& x = node.input(0);
  const bool detaches = node.producer() == "pytorch" && node.name().starts_with("node_detach");
  return detaches && !x.is_constant() && x.type == OnnxTensor::real
             ? elementwise(node.graph, {Unary::detach}, x)
             : x;
}

OnnxTensor import_expand(const Node& node) {
  Shape shape = broadcast_shape(node.input(0).shape(), node.input(1).integers());
  const OnnxTensor x = node.input(0).with_rank(std::ssize(shape));
  if (x.batch) shape[x.batch->axis] /= x.batch->size;
  return x.expanded(shape);
}

OnnxTensor import_tile(const Node& node) {
  OnnxTensor x = node.input(0);
  const Shape repeats = node.input(1).integers();
  if (std::ssize(repeats) != x.rank())
    throw bad_input("it has {} repeats for {} axes", repeats.size(), x.rank());
  for (Index axis = 0; axis < x.rank(); ++axis) x = x.tiled(axis, repeats[axis]);
  return x;
}

/// Both directions of pixel_shuffle.
OnnxTensor import_block_move(const Node& node) {
  const OnnxTensor& x = node.input(0);
  const Index size = node.integer("blocksize", 0);
  if (x.rank() != 4 || size < 1 || size > 1 << 10) throw bad_input("it needs an image and a block size");
  const Index n = x.shape()[0], c = x.shape()[1], h = x.shape()[2], w = x.shape()[3];
  if (node.type() == "SpaceToDepth") {
    return x.reshaped({n, c, h / size, size, w / size, size})
        .transposed({0, 3, 5, 1, 2, 4})
        .reshaped({n, c * size * size, h / size, w / size});
  }
  const Index depth = c / size / size;
  const OnnxTensor blocks = node.text("mode", "DCR") == "DCR"
                                ? x.reshaped({n, size, size, depth, h, w}).transposed({0, 3, 4, 1, 5, 2})
                                : x.reshaped({n, depth, size, size, h, w}).transposed({0, 1, 4, 2, 5, 3});
  return blocks.reshaped({n, depth, h * size, w * size});
}

}  // namespace

OperatorTable shape_operators() {
  return {{"DepthToSpace", {import_block_move}}, {"Expand", {import_expand, 1}},
          {"Flatten", {import_flatten}},         {"Identity", {import_identity}},
          {"Reshape", {import_reshape, 1}},      {"SpaceToDepth", {import_block_move}},
          {"Squeeze", {import_squeeze, 1}},      {"Tile", {import_tile, 1}},
          {"Transpose", {import_transpose}},     {"Unsqueeze", {import_unsqueeze, 1}}};
}

}  // namespace codistill::importing
