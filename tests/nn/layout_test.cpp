#include "codistill/nn/layout.hpp"

#include <numeric>

#include "codistill/models/model_spec.hpp"
#include "codistill/nn/model.hpp"
#include "support/networks.hpp"
#include "support/ranks.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::Draws;

TEST(ParameterLayout, GivesEveryParameterExactlyOneOwnerAndOneIndexInItsShard) {
  Draws draws(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::vector<TensorSpec>> layers(draws.between(1, 5));
    for (auto& layer : layers) {
      layer = {{"w", {draws.between(1, 7), draws.between(1, 7)}}, {"b", {draws.between(1, 7)}}};
    }
    const auto ranks = static_cast<int>(draws.between(1, 9));
    const ParameterLayout layout(layers, ranks, {.bucket_size = draws.between(1, 60)});

    std::vector<int> owners(layout.size());
    for (int rank = 0; rank < ranks; ++rank) {
      std::vector<int> shard(layout.shard_size());
      const auto parts = layout.parts_of(rank);
      for (std::size_t i = 0; i < parts.size(); ++i) {
        if (parts[i].range.count == 0) continue;
        ASSERT_EQ(parts[i].range.first, layout.tensors()[i].range.first + parts[i].in_tensor);
        for (Index at = 0; at < parts[i].range.count; ++at) {
          ++owners.at(parts[i].range.first + at);
          ASSERT_EQ(++shard.at(parts[i].in_shard.first + at), 1);
        }
      }
    }
    for (const auto& tensor : layout.tensors()) {
      for (Index at = tensor.range.first; at < tensor.range.end(); ++at) ASSERT_EQ(owners[at], 1);
    }
    ASSERT_EQ(std::accumulate(owners.begin(), owners.end(), Index{0}), layout.parameter_count());
    for (const auto& bucket : layout.buckets()) ASSERT_EQ(bucket.range.count % ranks, 0);
    for (const auto& tensor : layout.tensors()) ASSERT_EQ(tensor.range.first * sizeof(float) % 16, 0);
    for (int rank = 0; rank < ranks; ++rank) {
      for (const auto& slice : layout.slices_of(rank)) ASSERT_EQ(slice.range.first * sizeof(float) % 16, 0);
    }
  }
}

TEST(Mlp, StartsUniformWithinOneOverTheRootOfItsInputsForAnyTeamSize) {
  std::vector<std::uint64_t> hashes;
  for (const int team_size : {1, 7}) {
    const Model model(ModelSpec{testing::model_with("mlp", {{"hidden", "400"}}), {900}, 300}.build(),
                      team_size);
    const testing::OwnWeights weights(model, 42);
    hashes.push_back(weights.hash());
    for (const auto& tensor : model.layout().tensors()) {
      const double bound = tensor.name.starts_with("layers.0") ? 1.0 / 30 : 1.0 / 20;
      const auto values = to_host(weights.flat.subspan(tensor.range));
      const auto [least, most] = std::minmax_element(values.begin(), values.end());
      EXPECT_NEAR(*least, -0.98 * bound, 0.0201 * bound) << tensor.name;
      EXPECT_NEAR(*most, 0.98 * bound, 0.0201 * bound) << tensor.name;
      const double variance =
          std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / values.size();
      EXPECT_NEAR(variance, bound * bound / 3, 0.2 * bound * bound / 3) << tensor.name;
    }
  }
  EXPECT_EQ(hashes[0], hashes[1]);
}

}  // namespace
}  // namespace codistill
