#include "codistill/storage/safetensors.hpp"

#include <fp16.h>
#include <cmath>
#include <limits>

#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/json_limits.hpp"
#include "codistill/core/little_endian.hpp"
#include "codistill/core/text.hpp"

namespace codistill::safetensors {
namespace {

constexpr Index kLengthBytes = 8;
constexpr Index kLongestHeader = 100'000'000;  ///< The limit of the format's own library.
constexpr Index kMostValues = 500'000;         ///< Enough for 50,000 tensors.
constexpr const char* kMetadataKey = "__metadata__";

/// A state_dict also has batch norms' counters, and in older files the causal masks of attention and the
/// frequencies of RoPE.
bool is_no_weight(const Entry& tensor) {
  return tensor.name.ends_with(kBatchCounter) || tensor.name.ends_with(".attn.masked_bias") ||
         tensor.name.ends_with(".rotary_emb.inv_freq") ||
         (tensor.name.ends_with(".attn.bias") && tensor.shape.size() == 4);
}

Index element_bytes(const std::string& type) {
  if (type == "BOOL" || type == "U8") return 1;
  if (type == "F16" || type == "BF16") return 2;
  if (type == "F32") return 4;
  return type == "F64" || type == "I64" ? 8 : 0;
}

Error invalid_file(const std::string& source, const std::string& fault) {
  return bad_input("{} is not a valid safetensors file: {}. Save or copy it again.", source, fault);
}

std::optional<Shape> counts_at(const SortedJson& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape counts;
  for (const SortedJson& item : *list) {
    if (!item.is_number_unsigned() || item.get<std::uint64_t>() >= std::uint64_t{1} << 53)
      return std::nullopt;
    counts.push_back(item.get<Index>());
  }
  return counts;
}

Entry parse_tensor(const std::string& name, const SortedJson& entry, Index data_start,
                   const std::string& source) {
  const auto shape = counts_at(entry, "shape");
  const auto offsets = counts_at(entry, "data_offsets");
  constexpr std::size_t kMostDimensions = 32;
  if (!shape || shape->size() > kMostDimensions || !offsets || offsets->size() != 2 ||
      !entry.contains("dtype") || !entry["dtype"].is_string()) {
    throw invalid_file(source,
                       fmt::format("the tensor {} has no valid dtype, shape or data_offsets", excerpt(name)));
  }
  Entry tensor{
      name, *shape, entry["dtype"], {data_start + offsets->front(), offsets->back() - offsets->front()}};
  const bool is_float = tensor.type.starts_with("F") || tensor.type == "BF16";
  if (element_bytes(tensor.type) == 0 || (!is_float && !is_no_weight(tensor))) {
    throw bad_input("the tensor {} of {} has the type {}, but weights must be F16, BF16, F32 or F64.",
                    excerpt(name), source, excerpt(tensor.type));
  }
  // In floating point, which cannot wrap around. An empty tensor's other extents must be harmless too.
  auto bytes = static_cast<double>(element_bytes(tensor.type));
  for (const Index extent : tensor.shape) bytes *= static_cast<double>(std::max<Index>(extent, 1));
  if (bytes >= 0x1p53 || element_count(tensor.shape) * element_bytes(tensor.type) != tensor.bytes.count) {
    throw invalid_file(source, fmt::format("the tensor {} of shape {} cannot have {} bytes", excerpt(name),
                                           format_shape(tensor.shape), tensor.bytes.count));
  }
  return tensor;
}

std::string read_header_text(const ReadBytes& read, Index file_size, const std::string& source) {
  if (file_size <= kLengthBytes)
    throw invalid_file(source, fmt::format("it has only {}", counted(file_size, "byte")));
  const std::string start = read({0, kLengthBytes + 1});
  const auto length = from_little_endian<std::uint64_t>(start.data());
  if (!looks_like(start)) throw invalid_file(source, "it does not begin with a header");
  if (length > static_cast<std::uint64_t>(std::min(file_size - kLengthBytes, kLongestHeader))) {
    throw invalid_file(
        source, fmt::format("its header claims {} bytes, but the file has {}, and the limit is {}", length,
                            file_size, kLongestHeader));
  }
  return read({kLengthBytes, static_cast<Index>(length)});
}

}  // namespace

bool looks_like(std::string_view start) {
  return std::ssize(start) > kLengthBytes && start[kLengthBytes] == '{';
}

Header read_header(const ReadBytes& read, Index file_size, const std::string& source) {
  const std::string text = read_header_text(read, file_size, source);
  if (const auto limit = exceeded_json_limit(text, kMostValues))
    throw invalid_file(source, "its header has " + *limit);
  const SortedJson document = SortedJson::parse(text, nullptr, false);
  if (!document.is_object()) throw invalid_file(source, "its header is not valid JSON");

  Header header;
  Index end = kLengthBytes + std::ssize(text);
  for (const auto& [name, entry] : document.items()) {
    if (name != kMetadataKey) {
      header.tensors.push_back(parse_tensor(name, entry, end, source));
      continue;
    }
    for (const auto& [key, value] : entry.items()) {
      if (!entry.is_object() || !value.is_string())
        throw invalid_file(source, "its metadata is not a map of texts");
      header.metadata[key] = value.get<std::string>();
    }
  }
  std::ranges::sort(header.tensors, [](const Entry& a, const Entry& b) {
    return std::pair(a.bytes.first, a.bytes.count) < std::pair(b.bytes.first, b.bytes.count);
  });
  for (const Entry& tensor : header.tensors) {
    if (tensor.bytes.first != end) {
      throw invalid_file(
          source, fmt::format("the tensor {} does not start where the last one ends", excerpt(tensor.name)));
    }
    end = tensor.bytes.end();
  }
  if (end != file_size) {
    throw invalid_file(source, fmt::format("its header describes {} bytes, but it has {}", end, file_size));
  }
  std::erase_if(header.tensors, is_no_weight);
  return header;
}

std::vector<float> read_values(const ReadBytes& read, const Entry& tensor, Range elements) {
  const Index size = element_bytes(tensor.type);
  const std::string bytes = read({tensor.bytes.first + elements.first * size, elements.count * size});
  std::vector<float> values(elements.count);
  const auto convert = [&]<class Stored>(Stored, auto to_float) {
    for (Index i = 0; i < elements.count; ++i)
      values[i] = to_float(from_little_endian<Stored>(&bytes[i * size]));
  };
  if (tensor.type == "F32") convert(float{}, [](float value) { return value; });
  if (tensor.type == "F16") convert(std::uint16_t{}, fp16_ieee_to_fp32_value);
  if (tensor.type == "BF16") {
    convert(std::uint16_t{}, [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  }
  if (tensor.type == "F64") {
    convert(double{}, [](double value) {
      return std::abs(value) > std::numeric_limits<float>::max() ? INFINITY : static_cast<float>(value);
    });
  }
  return values;
}

std::string format_header(const std::vector<Entry>& tensors, const Metadata& metadata) {
  SortedJson document{{kMetadataKey, metadata}};
  Index end = 0;
  for (const Entry& tensor : tensors) {
    const Index start = std::exchange(end, end + element_count(tensor.shape) * element_bytes(tensor.type));
    document[tensor.name] = {{"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {start, end}}};
  }
  std::string text = document.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
  text.resize(divide_up(std::ssize(text), 8) * 8, ' ');  // So that a reader can map the values in place.
  if (std::ssize(text) > kLongestHeader) {
    throw bad_input(
        "this model's metadata takes {}, but safetensors allows 100 MB. Read the checkpoint with h5py.",
        format_bytes(static_cast<double>(text.size())));
  }
  return to_little_endian(std::uint64_t{text.size()}) + text;
}

}  // namespace codistill::safetensors
