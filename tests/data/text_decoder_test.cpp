#include "codistill/data/formats/text_decoder.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using namespace std::string_literals;
using ::testing::HasSubstr;

struct Sample {
  std::string bytes, encoding, text;
};

const std::vector<Sample> kSamples{{"a,кот\nb,é\n", "", "a,кот\nb,é\n"},
                                   {"\xEF\xBB\xBF"
                                    "a,кот\n",
                                    "windows-1251", "a,кот\n"},
                                   {"a,\xEA\xEE\xF2\n", "windows-1251", "a,кот\n"},
                                   {"a,\x94\x4C\x83\x7C\n", "SHIFT_JIS", "a,猫ポ\n"},
                                   {"\xFF\xFE"
                                    "a\0,\0\x3D\xD8\x08\xDC\n\0"s,
                                    "windows-1251", "a,🐈\n"},
                                   {"a\0,\0\xE9\0\n\0"s, "utf-16le", "a,é\n"}};

TEST(TextDecoder, GivesTheSameTextHoweverTheFileIsCut) {
  for (const Sample& sample : kSamples) {
    // The first piece has the byte-order mark.
    for (std::size_t cut = 4; cut <= sample.bytes.size(); ++cut) {
      TextDecoder decoder = TextDecoder::for_file("f", sample.encoding, sample.bytes.substr(0, 4));
      std::string text;
      decoder.append(text, sample.bytes.substr(0, cut), false);
      decoder.append(text, sample.bytes.substr(cut), true);
      ASSERT_EQ(text, sample.text) << "cut at " << cut;
    }
  }
}

TEST(TextDecoder, RefusesAnUnknownEncodingAndBytesThatAreNotOfTheGivenOne) {
  using ::testing::ThrowsMessage;
  EXPECT_THAT([] { TextDecoder("f", "klingon"); },
              ThrowsMessage<Error>(HasSubstr("no encoding \"klingon\"")));
  EXPECT_THAT([] { TextDecoder("f", "").decode("ab\xE9"); },
              ThrowsMessage<Error>(HasSubstr("f is not valid UTF-8 at byte 2")));
}

}  // namespace
}  // namespace codistill
