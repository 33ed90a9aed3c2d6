#include "codistill/core/host_access.hpp"

namespace codistill {
namespace {

constexpr Index kHostBlock = 1 << 22;

bool host_can_reach(Memory memory) { return memory == Memory::host || detail::device_is_host(); }

}  // namespace

std::span<const float> read_on_host(ConstTypedSpan values, Memory memory, std::vector<float>& scratch) {
  if (values.dtype() == DType::float32 && host_can_reach(memory))
    return {values.floats().data(), static_cast<std::size_t>(values.size())};
  values.visit([&](auto typed) {
    if (host_can_reach(memory)) return scratch.assign(typed.data(), typed.data() + typed.size());
    const auto downloaded = to_host(typed);
    scratch.assign(downloaded.begin(), downloaded.end());
  });
  return scratch;
}

void write_from_host(std::span<const float> values, TypedSpan to, Memory memory) {
  to.visit([&]<class T>(DeviceSpan<T> typed) {
    if (host_can_reach(memory)) return void(std::copy(values.begin(), values.end(), typed.data()));
    copy_to_device(std::vector<T>(values.begin(), values.end()), typed);
  });
}

void visit_on_host(ConstTypedSpan values, const std::function<void(std::span<const float>)>& visit) {
  std::vector<float> scratch;
  for (const Range block : Range{0, values.size()}.blocks(kHostBlock))
    visit(read_on_host(values.subspan(block), Memory::device, scratch));
}

void copy_through_host(ConstTypedSpan from, Memory from_memory, TypedSpan to, Memory to_memory) {
  std::vector<float> scratch;
  for (const Range block : Range{0, from.size()}.blocks(kHostBlock))
    write_from_host(read_on_host(from.subspan(block), from_memory, scratch), to.subspan(block), to_memory);
}

void update_on_host(TypedSpan values,
                    const std::function<void(std::span<float> block, Index first)>& update) {
  if (values.dtype() == DType::float32 && detail::device_is_host())
    return update({values.floats().data(), static_cast<std::size_t>(values.size())}, 0);
  std::vector<float> scratch;
  for (const Range block : Range{0, values.size()}.blocks(kHostBlock)) {
    read_on_host(values.subspan(block), Memory::device, scratch);
    update(scratch, block.first);
    write_from_host(scratch, values.subspan(block));
  }
}

}  // namespace codistill
