#include "codistill/sites/message.hpp"

#include <gtest/gtest.h>

#include <random>

namespace codistill {
namespace {

std::string sample_message() {
  Message message{{{"rows", "12"}, {"note", R"("checksum":"0000000000000000")"}}};
  message.add_tensor("checksum", {2, 2}, std::vector<float>{1, 2, 3, 4});
  return message.encode();
}

TEST(Message, KeepsItsFactsAndItsPayload) {
  const Message message = Message::decode(sample_message()).value();
  EXPECT_EQ(message.count("rows"), 12);
  EXPECT_EQ(message.count("note"), -1);
  std::vector<float> values(3);
  message.read_floats(1, values);
  EXPECT_EQ(values, (std::vector<float>{2, 3, 4}));
}

TEST(Message, HasNotArrivedIfAnyBitIsWrongOrMissing) {
  const std::string whole = sample_message();
  for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string changed = whole;
    changed[bit / 8] = static_cast<char>(changed[bit / 8] ^ 1 << bit % 8);
    EXPECT_FALSE(Message::decode(changed)) << bit;
    EXPECT_FALSE(Message::decode(whole.substr(0, bit / 8))) << bit;
  }
}

TEST(Message, WithAMutatedHeaderAndARightChecksumStaysWithinItsFile) {
  std::mt19937 draws(1);
  int decoded = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string file = sample_message();
    const std::size_t at = file.find(R"("checksum":")") + 12;
    for (auto changes = 1 + draws() % 3; changes > 0; --changes)
      file[draws() % file.size()] = R"({}[]":,0a)"[draws() % 10];
    file.replace(at, 16, hash_text(file.replace(at, 16, 16, '0')));
    const std::optional<Message> message = Message::decode(file);
    decoded += message ? 1 : 0;
    EXPECT_TRUE(!message || file.ends_with(message->payload));
  }
  EXPECT_GT(decoded, 100);
}

}  // namespace
}  // namespace codistill
