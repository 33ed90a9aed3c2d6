#pragma once

#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "codistill/comm/group.hpp"

// Collectives on the host's small values. They all ride on all-reduce or broadcast, whose messages grow with
// the logarithm of the rank count in a large group.
namespace codistill {

/// Turns plain values, and strings or vectors of them, into bytes and back.
template <class T>
std::string pack(const T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    return {reinterpret_cast<const char*>(&value), sizeof(T)};
  } else {
    static_assert(std::is_trivially_copyable_v<typename T::value_type>,
                  "only flat values travel between ranks");
    return {reinterpret_cast<const char*>(value.data()), value.size() * sizeof(typename T::value_type)};
  }
}

template <class T>
T unpack(const std::string& bytes) {
  T value{};
  if constexpr (std::is_trivially_copyable_v<T>) {
    std::memcpy(&value, bytes.data(), sizeof(T));
  } else {
    value.resize(bytes.size() / sizeof(typename T::value_type));
    if (!bytes.empty()) std::memcpy(value.data(), bytes.data(), bytes.size());
  }
  return value;
}

namespace detail {
/// `same_size` says that every rank's bytes are as many, which saves a round.
std::vector<std::string> gather_bytes(const Group& group, const std::string& own, bool same_size);
}  // namespace detail

/// Every rank's value, in their order.
template <class T>
std::vector<T> all_gather_value(const Group& group, const T& own) {
  std::vector<T> values;
  for (const auto& bytes : detail::gather_bytes(group, pack(own), std::is_trivially_copyable_v<T>)) {
    values.push_back(unpack<T>(bytes));
  }
  return values;
}

/// The root's value.
template <class T>
T broadcast_value(const Group& group, const T& own, int root = 0) {
  std::string bytes = pack(own);
  if constexpr (!std::is_trivially_copyable_v<T>) {
    auto size = bytes.size();
    group.broadcast(std::span(&size, 1), root);
    bytes.resize(size);
  }
  group.broadcast(bytes, root);
  return unpack<T>(bytes);
}

template <class T>
T reduced(const Group& group, T value, Reduction reduction) {
  group.all_reduce(std::span(&value, 1), reduction);
  return value;
}

}  // namespace codistill
