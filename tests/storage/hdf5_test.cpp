#include <numeric>
#include <random>

#include "codistill/storage/hdf5_file.hpp"
#include "storage/scratch_folder.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using hdf5::Type;

Index draw(std::mt19937& random, Index least, Index most) {
  return std::uniform_int_distribution<Index>(least, most)(random);
}

TEST(Hdf5, AnyRunOfElementsOfAnyShapeIsWrittenAndReadInPlace) {
  const testing::ScratchFolder folder;
  const hdf5::File file = hdf5::File::create(folder / "shapes.h5", "shapes.h5");
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    Shape shape(draw(random, 0, 4));
    for (Index& extent : shape) extent = draw(random, 1, 5);
    const Index count = element_count(shape);
    const Index first = draw(random, 0, count);
    const Range run{first, draw(random, 0, count - first)};
    SCOPED_TRACE(fmt::format("trial {}", trial));

    const hdf5::Dataset dataset = file.create_dataset(std::to_string(trial), Type::float32, shape);
    std::vector<float> expected(count, -1);
    dataset.write({0, count}, Type::float32, expected.data());
    std::iota(expected.begin() + run.first, expected.begin() + run.end(), 1.0F);
    dataset.write(run, Type::float32, expected.data() + run.first);

    std::vector<float> whole(count);
    dataset.read({0, count}, Type::float32, whole.data());
    ASSERT_EQ(whole, expected);
    const Index cut = draw(random, 0, count);
    std::vector<double> tail(count - cut);
    dataset.read({cut, count - cut}, Type::float64, tail.data());
    ASSERT_EQ(tail, std::vector<double>(expected.begin() + cut, expected.end()));
  }
}

TEST(Hdf5, AttributesOfAnyLengthComeBack) {
  const testing::ScratchFolder folder;
  const hdf5::Attributes attributes{
      {"empty", ""}, {"long", std::string(200'000, 'x')}, {"negative", Index{-1} << 40}, {"text", "größe\n"}};
  hdf5::File file = hdf5::File::create(folder / "a.h5", "a.h5");
  for (const auto& [name, value] : attributes) file.set_attribute(name, value);
  file.close();
  EXPECT_EQ(hdf5::File::open(folder / "a.h5", ExitCode::storage).attributes(), attributes);
}

}  // namespace
}  // namespace codistill
