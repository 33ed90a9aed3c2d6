#include "codistill/compute/augment.hpp"

#include <map>
#include <numeric>
#include <set>

#include "codistill/compute/batch.hpp"
#include "support/ranks.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

/// One sample, whose values are 1, 2, 3 and so on, augmented as `rows` rows of a batch.
std::vector<float> augmented(const Augmentation& augmentation, Index rows, ConstFloats offset = {},
                             ConstFloats scale = {}) {
  std::vector<std::uint8_t> sample(element_count(augmentation.inputs[0].layout.shape));
  std::iota(sample.begin(), sample.end(), 1);
  const auto table = on_device(sample);
  const auto chosen = on_device(std::vector<Index>(rows, 0));
  const DeviceBuffer<float> out("out", rows * std::ssize(sample));
  gather_augmented(table, chosen, std::ssize(sample), augmentation, offset, scale, out);
  return to_host(out);
}

/// That sample after one move along each of its axes, and then perhaps a flip.
std::vector<float> moved(const Augmentation& a, const Shape& moves, bool is_flipped) {
  const Shape& shape = a.inputs[0].layout.shape;
  const std::size_t last_spatial = a.inputs[0].layout.axes.find_last_not_of('C');
  std::vector<float> values(element_count(shape));
  for (Index i = 0; i < std::ssize(values); ++i) {
    Index source = 0;
    bool is_inside = true;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      Index at = i / element_count({shape.begin() + static_cast<Index>(axis) + 1, shape.end()}) % shape[axis];
      at = (is_flipped && axis == last_spatial ? shape[axis] - 1 - at : at) - moves[axis];
      is_inside = is_inside && (a.wraps || (at >= 0 && at < shape[axis]));
      source = source * shape[axis] + (at + shape[axis]) % shape[axis];
    }
    values[i] = is_inside ? static_cast<float>(source + 1) : 0;
  }
  return values;
}

TEST(Augment, DrawsEachAllowedMoveAboutEquallyOftenAndNoOther) {
  for (const SampleLayout& layout : {SampleLayout{{5}, "L"},
                                     {{5, 2}, "LC"},
                                     {{2, 3, 4}, "CHW"},
                                     {{3, 4, 2}, "HWC"},
                                     {{2, 3, 3, 4}, "CDHW"}}) {
    for (const AugmentOptions options :
         {AugmentOptions{1, false, false}, {1, true, true}, {0, false, true}}) {
      const Augmentation a{options, {{layout}}, 7};
      std::map<std::vector<float>, Index> counts;
      for (Index code = 0; code < 81; ++code) {
        Shape moves;
        for (Index rest = code; const char axis : layout.axes) {
          moves.push_back(axis == 'C' ? 0 : (rest % 3 - 1) * a.shift);
          rest /= 3;
        }
        counts[moved(a, moves, false)] = counts[moved(a, moves, a.flips)] = 0;
      }
      const std::vector<float> batch = augmented(a, 60 * std::ssize(counts));
      for (auto row = batch.begin(); row != batch.end(); row += element_count(layout.shape)) {
        const auto known = counts.find({row, row + element_count(layout.shape)});
        ASSERT_NE(known, counts.end()) << layout.axes;
        ++known->second;
      }
      for (const auto& [sample, count] : counts) ASSERT_NEAR(count, 60, 32) << layout.axes;
    }
  }
}

TEST(Augment, DependsOnTheSeedTheStepAndTheRowsIndexAlone) {
  const Augmentation a{{2, false, true}, {RowPart{{{4, 5}, "HW"}}}, 7, {}, 3};
  const std::vector<float> whole = augmented(a, 10);
  EXPECT_EQ(augmented({{2, false, true}, a.inputs, 7, {}, 3, 4}, 6),
            std::vector(whole.begin() + 4 * 20, whole.end()));
  EXPECT_NE(augmented({{2, false, true}, a.inputs, 8, {}, 3}, 10), whole);
  EXPECT_NE(augmented({{2, false, true}, a.inputs, 7, {}, 4}, 10), whole);
}

TEST(Augment, MovesLabelsAsItMovesSamplesAndListsThoseThatStay) {
  for (const SampleLayout& layout : {SampleLayout{{5}, "L"}, {{3, 4, 2}, "HWC"}, {{2, 3, 3, 4}, "CDHW"}}) {
    for (const AugmentOptions options : {AugmentOptions{2, false, true}, {1, true, true}}) {
      constexpr Index kRows = 20;
      const Augmentation a{options, {{layout}}, 7, layout};
      const Index size = element_count(layout.shape);
      std::vector<std::int32_t> labels(size);
      std::iota(labels.begin(), labels.end(), 1);
      const DeviceBuffer<std::int32_t> out("labels", kRows * size);
      gather_moved_labels(on_device(labels), on_device(std::vector<Index>(kRows, 0)), a, out);
      const std::vector<std::int32_t> found = to_host(out);
      const std::vector<float> samples = augmented(a, kRows);
      for (Index row = 0; row < kRows; ++row) {
        std::set<std::int32_t> present, listed;
        for (Index i = row * size; i < (row + 1) * size; ++i) {
          ASSERT_EQ(found[i], samples[i] == 0 ? kNoTarget : static_cast<std::int32_t>(samples[i]));
          if (found[i] != kNoTarget) present.insert(found[i]);
        }
        for_each_kept_run(a, row, [&](Range run) {
          listed.insert(labels.begin() + run.first, labels.begin() + run.end());
        });
        ASSERT_EQ(listed, present) << layout.axes;
      }
    }
  }
}

TEST(Augment, FillsWithTheDatasZeroAndThenNormalises) {
  const Augmentation a{{2}, {RowPart{{{3}, "L"}}}, 7};
  const std::vector<float> offset{1, 2, 3}, scale{2, 4, 8};
  std::vector<float> expected = augmented(a, 10);
  EXPECT_THAT(expected, ::testing::Contains(0));
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] = (expected[i] - offset[i % 3]) / scale[i % 3];
  EXPECT_EQ(augmented(a, 10, on_device(offset), on_device(scale)), expected);
}

}  // namespace
}  // namespace codistill
