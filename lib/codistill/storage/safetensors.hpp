#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "codistill/core/index.hpp"

// The safetensors format: the length of a header, that much JSON, and the tensors' bytes without gaps.
namespace codistill::safetensors {

using Metadata = std::map<std::string, std::string>;

/// How PyTorch ends the name of a batch norm's count of batches. That is one I64, and no weight.
constexpr const char* kBatchCounter = ".num_batches_tracked";

struct Entry {
  std::string name;
  Shape shape;
  std::string type = "F32";
  Range bytes;  ///< In the file.
};

struct Header {
  std::vector<Entry> tensors;  ///< In the order of their bytes.
  Metadata metadata;
};

/// Returns these bytes of a file, which has them.
using ReadBytes = std::function<std::string(Range)>;

/// By the first bytes of a file.
bool looks_like(std::string_view start);

/// Takes only tensors of F16, BF16, F32 and F64, and only a header that describes the file exactly. Anything
/// else is bad input, refused before it can cost much more memory than the header has bytes. Batch counters
/// and attention masks are left out.
Header read_header(const ReadBytes& read, Index file_size, const std::string& source);

/// Some elements of a tensor, in row-major order. A float64 that is too large becomes infinite.
std::vector<float> read_values(const ReadBytes& read, const Entry& tensor, Range elements);

/// All that comes before the values of these tensors, in this order.
std::string format_header(const std::vector<Entry>& tensors, const Metadata& metadata);

}  // namespace codistill::safetensors
