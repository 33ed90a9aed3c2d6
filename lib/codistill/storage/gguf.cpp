#include "codistill/storage/gguf.hpp"

#include "codistill/core/little_endian.hpp"

namespace codistill::gguf {
namespace {

enum TypeCode : std::uint32_t { kUint32 = 4, kInt32, kFloat32, kBool, kString, kArray };

template <class T>
constexpr TypeCode kCodeOf = std::is_same_v<T, Index>          ? kUint32
                             : std::is_same_v<T, std::int32_t> ? kInt32
                             : std::is_same_v<T, float>        ? kFloat32
                             : std::is_same_v<T, bool>         ? kBool
                             : std::is_same_v<T, std::string>  ? kString
                                                               : kArray;

template <class T>
void append_value(std::string& out, const T& value) {
  if constexpr (kCodeOf<T> == kString) {
    out += to_little_endian(std::uint64_t{value.size()}) + value;
  } else if constexpr (kCodeOf<T> == kArray) {
    out += to_little_endian(std::uint32_t{kCodeOf<typename T::value_type>}) +
           to_little_endian(std::uint64_t{value.size()});
    for (const auto& item : value) append_value(out, item);
  } else if constexpr (kCodeOf<T> == kUint32) {
    out += to_little_endian(static_cast<std::uint32_t>(value));
  } else {
    out += to_little_endian(value);
  }
}

}  // namespace

std::string format_header(const Metadata& metadata, const std::vector<Entry>& tensors) {
  constexpr std::uint32_t kVersion = 3, kTensorOfFloats = 0;
  std::string out = "GGUF" + to_little_endian(kVersion) + to_little_endian(std::uint64_t{tensors.size()}) +
                    to_little_endian(std::uint64_t{metadata.size()});
  for (const auto& [key, value] : metadata) {
    append_value(out, key);
    std::visit(
        [&]<class T>(const T& typed) {
          out += to_little_endian(std::uint32_t{kCodeOf<T>});
          append_value(out, typed);
        },
        value);
  }
  Index offset = 0;
  for (const auto& [name, shape] : tensors) {
    append_value(out, name);
    out += to_little_endian(static_cast<std::uint32_t>(shape.size()));
    for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) out += to_little_endian(*extent);
    out += to_little_endian(kTensorOfFloats) + to_little_endian(offset);
    offset += element_count(shape) * Index{sizeof(float)};
    offset += std::ssize(padding_after(offset));
  }
  return out + padding_after(std::ssize(out));
}

std::string padding_after(Index bytes) {
  constexpr Index kAlignment = 32;
  std::string zeros(divide_up(bytes, kAlignment) * kAlignment - bytes, '\0');
  return zeros;
}

}  // namespace codistill::gguf
