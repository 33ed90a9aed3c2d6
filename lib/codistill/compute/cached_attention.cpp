#include "codistill/compute/cached_attention.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/detail/reductions.hpp"

namespace codistill {
namespace {

/// A slot has the keys [kv_heads, head_size, length], and then the values [kv_heads, length, head_size]. So
/// both products run along neighbouring values, and neither needs a sum across lanes or threads.
template <class T>
struct CacheSlots {
  KOKKOS_FORCEINLINE_FUNCTION T* keys(Index document, Index kv_head) const {
    return values_of_layer + slots[document] * cache_size(p) + kv_head * p.head_size * p.length;
  }
  KOKKOS_FORCEINLINE_FUNCTION T* values(Index document, Index kv_head) const {
    return keys(document, kv_head) + cache_size(p) / 2;
  }

  Attention p;
  T* values_of_layer;
  const std::int32_t* slots;
};

template <class T>
void append_tokens(const CacheSlots<T>& cache, const Documents& documents) {
  const T* qkv = cache.p.qkv.data().template as<T>();
  detail::for_each_row(
      "append to the cache", documents.tokens * cache.p.kv_heads, cache.p.head_size,
      KOKKOS_LAMBDA(const detail::Row& row) {
        const Attention& p = cache.p;
        const Index token = row.index() / p.kv_heads, head = row.index() % p.kv_heads;
        const Index document = documents.document_of(token),
                    position = documents.position_of(token, p.length);
        const T* from = qkv + token * p.qkv_width() + head * p.head_size;
        row.for_each([&](Index d) {
          cache.keys(document, head)[d * p.length + position] = from[p.start_of(1) + d];
          cache.values(document, head)[position * p.head_size + d] = from[p.start_of(2) + d];
        });
      });
}

template <class T>
void attend_to_slots(const CacheSlots<T>& cache, const std::int32_t* positions) {
  const T* qkv = cache.p.qkv.data().template as<T>();
  T* y = cache.p.y.data().template as<T>();
  float* workspace = cache.p.workspace.data();
  detail::for_each_row(
      "attend to the cache", cache.p.batch * cache.p.heads, cache.p.length,
      KOKKOS_LAMBDA(const detail::Row& row) {
        const Attention& p = cache.p;
        const Index head = row.index(), document = head / p.heads, shared = head % p.heads / p.group_of(1);
        const Range seen = p.keys_seen(head, positions[document]);
        const detail::Row keys = row.first(seen.count), columns = row.first(p.head_size);
        float *weights = workspace + head * (p.length + p.head_size), *sums = weights + p.length;

        keys.for_each([&](Index key) { weights[key] = 0; });
        for (Index d = 0; d < p.head_size; ++d) {
          const float query = p.scale * qkv[p.in_qkv(head, 0, 0) + d];
          const T* of_keys = cache.keys(document, shared) + d * p.length + seen.first;
          keys.for_each([&](Index key) { weights[key] += query * of_keys[key]; });
        }
        const float largest = keys.max([&](Index key) { return weights[key]; });
        keys.for_each([&](Index key) { weights[key] = detail::exponential(weights[key] - largest); });
        const auto total = static_cast<float>(keys.sum([&](Index key) { return weights[key]; }));
        row.once([] {});  // From here on, each thread reads all weights.

        columns.for_each([&](Index d) { sums[d] = 0; });
        for (Index key = 0; key < seen.count; ++key) {
          const float weight = weights[key];
          const T* value = cache.values(document, shared) + (seen.first + key) * p.head_size;
          columns.for_each([&](Index d) { sums[d] += weight * value[d]; });
        }
        T* result = y + p.in_y(head, 0);
        columns.for_each([&](Index d) { result[d] = sums[d] / total; });
      });
}

}  // namespace

void append_to_cache(const Attention& p, const Documents& documents, const KeyValueCache& cache) {
  cache.values.data().visit([&]<class T>(T* values) {
    append_tokens(CacheSlots<T>{p, values, cache.slot_of_document}, documents);
  });
}

void attend_to_cache(const Attention& p, const Documents& documents, const KeyValueCache& cache) {
  cache.values.data().visit([&]<class T>(T* values) {
    attend_to_slots(CacheSlots<T>{p, values, cache.slot_of_document}, documents.positions);
  });
}

}  // namespace codistill
