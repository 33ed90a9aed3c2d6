#include <numeric>
#include <random>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/checkpoint/writer.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/storage/files.hpp"
#include "storage/scratch_folder.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using testing::job;

Index draw(std::mt19937& random, Index least, Index most) {
  return std::uniform_int_distribution<Index>(least, most)(random);
}

/// `parts` consecutive ranges, some of them empty, that cover `count` elements.
std::vector<Range> random_cuts(std::mt19937& random, Index count, Index parts) {
  std::vector<Index> cuts{0, count};
  while (std::ssize(cuts) <= parts) cuts.push_back(draw(random, 0, count));
  std::sort(cuts.begin(), cuts.end());
  std::vector<Range> ranges(parts);
  for (Index i = 0; i < parts; ++i) ranges[i] = {cuts[i], cuts[i + 1] - cuts[i]};
  return ranges;
}

std::vector<float> counting(Range range) {
  std::vector<float> values(range.count);
  std::iota(values.begin(), values.end(), static_cast<float>(range.first));
  return values;
}

TEST(Checksum, IsTheUsualCrc32) { EXPECT_EQ(crc32_of(bytes_of("123456789")), 0xCBF43926); }

TEST(Checksum, SharesAddUpHoweverTheBytesAreCut) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<std::byte> bytes(draw(random, 0, 3000));
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
    std::uint32_t sum = 0;
    for (const Range piece : random_cuts(random, std::ssize(bytes), draw(random, 1, 9))) {
      sum ^= crc32_share(crc32_of(Bytes(bytes).subspan(piece.first, piece.count)),
                         std::ssize(bytes) - piece.end());
    }
    ASSERT_EQ(sum, crc32_of(bytes)) << "trial " << trial;
  }
}

/// One team of all ranks, whose tensors hold 0, 1, 2 and so on.
class Publishing : public ::testing::Test {
 protected:
  void add(State& state, const std::string& name, const Shape& shape, State::Scope scope, Range held) {
    buffers_.push_back(DeviceBuffer<float>::adopt("values", counting(held)));
    state.tensors.push_back({name, shape, scope, buffers_.back(), held.first});
  }

  void publish(const State& state) {
    Snapshot snapshot(state, {0, job().rank(), job().size()});
    snapshot.keep_a_copy();
    snapshot.capture();
    for (const State::Array& tensor : state.tensors) zero(tensor.values);  // Training goes on.
    publish_checkpoint(job().world(), {.snapshots = {&snapshot}, .step = 5, .choose_file = [&] {
                                         return CheckpointFile{path_, {}};
                                       }});
  }

  void expect_valid_and_restored(const State& state) const {
    const CheckpointReader reader(path_);
    reader.verify();
    for (const DatasetInfo& dataset : reader.datasets()) {
      if (dataset.type != hdf5::Type::float32) continue;
      const std::vector<float> whole = counting({0, element_count(dataset.shape)});
      EXPECT_EQ(dataset.checksum, crc32_of(std::as_bytes(std::span(whole)))) << dataset.name;
    }
    reader.restore(state, 0);
    for (const State::Array& tensor : state.tensors) {
      EXPECT_TRUE(to_host(tensor.values.as<float>()) == counting({tensor.first, tensor.values.size()}))
          << tensor.name;
    }
    job().world().barrier();
  }

  testing::ScratchFolder folder_;
  std::string path_ = broadcast_value(job().world(), folder_ / "checkpoint-000000.h5");
  std::vector<DeviceBuffer<float>> buffers_;
};

TEST_F(Publishing, WhatAnyRanksWroteIsRestoredUnderOtherCuts) {
  std::mt19937 random(2);
  State written;
  State restored;
  for (int i = 0; i < 40; ++i) {
    Shape shape(draw(random, 1, 3));
    for (Index& extent : shape) extent = draw(random, 1, 7);
    const auto scope = static_cast<State::Scope>(draw(random, 0, 2));
    for (State* state : {&written, &restored}) {
      const Range whole{0, element_count(shape)};
      const Range part = random_cuts(random, whole.count, job().size())[job().rank()];
      add(*state, fmt::format("tensors/{}", i), shape, scope, scope == State::Scope::shard ? part : whole);
    }
  }
  for (const State::Array& tensor : restored.tensors) zero(tensor.values);
  double saved = 0.1;
  double read = 0;
  written.counters.push_back({"count", &saved});
  restored.counters.push_back({"count", &read});

  publish(written);
  expect_valid_and_restored(restored);
  EXPECT_EQ(read, saved);
}

TEST_F(Publishing, ATensorOfSeveralPiecesKeepsItsChecksum) {
  State state;
  const Shape shape{2101, 2003};
  ASSERT_GT(element_count(shape) * 4, hdf5::kPieceBytes);
  const Range all_on_the_last_rank{0, job().rank() == job().size() - 1 ? element_count(shape) : 0};
  add(state, "large", shape, State::Scope::shard, all_on_the_last_rank);
  publish(state);
  expect_valid_and_restored(state);
}

TEST_F(Publishing, ANonFiniteValueOnOneRankIsNeverSaved) {
  State state;
  add(state, "moments", {job().size()}, State::Scope::shard, {job().rank(), 1});
  const float infinite = std::numeric_limits<float>::infinity();
  if (job().rank() == job().size() - 1) copy_to_device({&infinite, 1}, state.tensors[0].values.as<float>());
  EXPECT_THAT([&] { publish(state); },
              ::testing::ThrowsMessage<SharedError>(::testing::HasSubstr("moments is not finite at step 5")));
  EXPECT_THAT(list_folder(folder_.path()), ::testing::IsEmpty());
}

}  // namespace
}  // namespace codistill
