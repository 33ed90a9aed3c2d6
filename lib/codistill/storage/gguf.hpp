#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "codistill/core/index.hpp"

// Version 3 of llama.cpp's file format: typed settings, a list of tensors, and then their values.
namespace codistill::gguf {

/// An Index is stored as uint32.
using Value = std::variant<Index, float, bool, std::string, std::vector<std::string>,
                           std::vector<std::int32_t>, std::vector<float>>;
using Metadata = std::map<std::string, Value>;

struct Entry {
  std::string name;
  Shape shape;  ///< Row-major, of float32.
};

/// All that comes before the values of these tensors, in this order.
std::string format_header(const Metadata& metadata, const std::vector<Entry>& tensors);
/// The zeros that follow so many bytes of a header or a tensor.
std::string padding_after(Index bytes);

}  // namespace codistill::gguf
