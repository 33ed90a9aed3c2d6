#include "codistill/storage/safetensors.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "codistill/core/error.hpp"
#include "codistill/core/little_endian.hpp"
#include "codistill/models/mlp.hpp"

namespace codistill::safetensors {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string file_of(const std::string& header, const std::string& values) {
  return to_little_endian(std::uint64_t{header.size()}) + header + values;
}

std::string file_of(const std::vector<Entry>& tensors) {
  std::string file = format_header(tensors, {{"activation", "relu"}});
  for (const Entry& tensor : tensors) file.append(4 * element_count(tensor.shape), '\x3F');
  return file;
}

ReadBytes reader_of(const std::string& file) {
  return [&file](Range bytes) {
    if (bytes.first < 0 || bytes.count < 0 || bytes.end() > std::ssize(file)) {
      throw std::out_of_range("a read beyond the file");
    }
    return file.substr(bytes.first, bytes.count);
  };
}

/// Reads all of it, as --init-from does. Returns the weights' names in order, or else the refusal.
std::string read_all(const std::string& file) {
  try {
    std::string names;
    const Header header = read_header(reader_of(file), std::ssize(file), "f");
    std::vector<TensorSpec> stored;
    for (const Entry& tensor : header.tensors) {
      read_values(reader_of(file), tensor, {0, element_count(tensor.shape)});
      stored.push_back({tensor.name, tensor.shape});
    }
    for (const LinearLayer& layer : linear_layers(stored, "f")) {
      names += layer.weight.name + " ";
    }
    return names;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ExitCode::bad_input);
    return fmt::format("refused: {}", error.what());
  }
}

std::string one_tensor(const char* type, const char* shape, const char* offsets, std::size_t bytes) {
  return file_of(
      fmt::format(R"({{"0.weight":{{"dtype":{},"shape":{},"data_offsets":{}}}}})", type, shape, offsets),
      std::string(bytes, '\0'));
}

TEST(Safetensors, LayersFollowTheNumbersInTheirNames) {
  EXPECT_EQ(read_all(file_of({{"10.weight", {2, 4}}, {"2.weight", {4, 3}}, {"0.1.weight", {3, 5}}})),
            "0.1.weight 2.weight 10.weight ");
  EXPECT_EQ(
      read_all(file_of({{"net.fc2.weight", {2, 3}}, {"net.fc1.weight", {3, 5}}, {"net.fc1.bias", {3}}})),
      "net.fc1.weight net.fc2.weight ");
  EXPECT_EQ(read_all(file_of({{"weight", {2, 3}}, {"bias", {2}}})), "weight ");
}

TEST(Safetensors, WhatIsNoMlpIsRefused) {
  const std::vector<std::pair<std::vector<Entry>, const char*>> cases{
      {{}, "holds no tensor"},
      {{{"0.weight", {3, 5}}, {"1.weight", {3}}}, "\"1.weight\" of shape [3]"},
      {{{"0.weight", {3, 5}}, {"1.running_mean", {3}}}, "running_mean"},
      {{{"0.weight", {3, 5}}, {"0.bias", {5}}}, "no weight that fits \"0.bias\""},
      {{{"0.weight", {3, 5}}, {"1.bias", {3}}}, "no weight that fits \"1.bias\""},
      {{{"0.weight", {3, 5}}, {"2.weight", {2, 4}}}, "cannot follow"},
      {{{"out.weight", {3, 3}}, {"hidden.weight", {3, 3}}}, "comes first"},
      {{{"1.a.weight", {3, 3}}, {"1.b.weight", {3, 3}}}, "comes first"},
      {{{"\x1b[2J", {1}}}, "\" [2J\""}};
  for (const auto& [tensors, words] : cases) EXPECT_THAT(read_all(file_of(tensors)), HasSubstr(words));
}

TEST(Safetensors, HostileHeadersAreRefused) {
  const char* f32 = "\"F32\"";
  const std::string entry = R"({"dtype":"F32","shape":[1,1],"data_offsets":[0,4]})";
  ASSERT_EQ(read_all(one_tensor(f32, "[1,2]", "[0,8]", 8)), "0.weight ");
  const std::vector<std::pair<std::string, const char*>> cases{
      {"", "only 0 bytes"},
      {to_little_endian(~std::uint64_t{0}) + "{}", "claims 18446744073709551615 bytes"},
      {to_little_endian(std::uint64_t{3}) + "{}", "claims 3 bytes"},
      {file_of("[]", ""), "does not begin with a header"},
      {file_of("{\"a\":", ""), "not valid JSON"},
      {file_of("{\"a\":" + std::string(600'000, ','), ""), "more than 500,000 values"},
      {file_of("{\"a\":" + std::string(50'000, '[') + std::string(50'000, ']') + "}", ""),
       "more than 64 levels"},
      {file_of(R"({"__metadata__":{"a":1}})", ""), "not a map of texts"},
      {file_of("{\"a\":" + entry + ",\"b\":" + entry + "}", "1234"), "does not start where"},
      {one_tensor("\"I64\"", "[1,1]", "[0,8]", 8), "has the type \"I64\""},
      {one_tensor("4", "[1,2]", "[0,8]", 8), "no valid dtype"},
      {one_tensor(f32, "[-1,-2]", "[0,8]", 8), "no valid dtype"},
      {one_tensor(f32, "[1,2.0]", "[0,8]", 8), "no valid dtype"},
      {one_tensor(f32, "[1,2]", "[8,0]", 8), "cannot have -8 bytes"},
      {one_tensor(f32, "[4294967296,4294967296]", "[0,0]", 0), "cannot have 0 bytes"},
      {one_tensor(f32, "[1000000,1000000]", "[0,4000000000000]", 8), "but it has"},
      {one_tensor(f32, "[1,2]", "[4,12]", 12), "does not start where"},
      {one_tensor(f32, "[1,2]", "[0,8]", 7), "but it has"},
      {one_tensor(f32, "[1,2]", "[0,8]", 9), "but it has"}};
  for (const auto& [file, words] : cases) EXPECT_THAT(read_all(file), HasSubstr(words));
}

TEST(Safetensors, AHugeHeaderIsRefusedUnread) {
  const auto read = [](Range bytes) {
    EXPECT_LE(bytes.end(), 9);
    return to_little_endian(std::uint64_t{1} << 33) + "{";
  };
  EXPECT_THROW(read_header(read, Index{1} << 34, "f"), Error);
}

TEST(Safetensors, Float16KeepsItsSmallestAndLargestValues) {
  std::string file;
  for (const std::uint16_t bits : {0x0001, 0x03FF, 0x0400, 0xBC00, 0x7BFF, 0xFC00})
    file += to_little_endian(bits);
  EXPECT_THAT(read_values(reader_of(file), {"", {6}, "F16", {0, 12}}, {0, 6}),
              ElementsAre(0x1p-24F, 0x3FFp-24F, 0x1p-14F, -1, 65504, -INFINITY));
}

// Any other exception, or a read beyond the file, fails the test.
TEST(Safetensors, AMutatedFileIsReadOrRefused) {
  const std::string valid =
      file_of({{"0.weight", {3, 2}}, {"0.bias", {3}}, {"2.weight", {2, 3}}, {"2.bias", {2}}});
  const std::vector<std::string> words{"0",
                                       "7",
                                       "-",
                                       "[",
                                       "]",
                                       "{",
                                       "}",
                                       ",",
                                       ":",
                                       "\"",
                                       "\\",
                                       "\xFF",
                                       "null",
                                       "1e9",
                                       "F16",
                                       "F64",
                                       "4294967296",
                                       "9007199254740991",
                                       "18446744073709551615"};
  std::mt19937 random(1);
  int refused = 0;
  constexpr int kTrials = 2000;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto length = from_little_endian<std::uint64_t>(valid.data());
    std::string header = valid.substr(8, length);
    for (unsigned edits = random() % 3; edits > 0; --edits) {
      // Half of them at a number, where the JSON stays valid.
      std::size_t at = random() % header.size();
      if (random() % 2 == 0) at = std::min(header.find_first_of("0123456789", at), header.size() - 1);
      const std::size_t count = random() % 4;
      header.replace(at, count, words[random() % words.size()]);
    }
    std::string file = file_of(header, valid.substr(8 + length));
    if (random() % 4 == 0) file[random() % file.size()] ^= static_cast<char>(1 << random() % 8);
    if (random() % 8 == 0) file.resize(random() % (file.size() + 8));
    refused += read_all(file).starts_with("refused") ? 1 : 0;
  }
  EXPECT_GT(refused, kTrials / 2);
  EXPECT_LT(refused, kTrials * 9 / 10);
}

}  // namespace
}  // namespace codistill::safetensors
