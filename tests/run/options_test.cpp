#include <random>

#include "codistill/config/config_file.hpp"
#include "codistill/run/options/resolve.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TrainOptions from_toml(const std::string& text) {
  TrainOptions options;
  apply_settings(parse_config(text, options_of(options), "run.toml"), "run.toml", options);
  return options;
}

std::string to_toml(TrainOptions options) { return format_config(options_of(options)); }

TEST(Options, EveryValueThatIsAcceptedSurvivesTheConfigFile) {
  const std::vector<std::string> values{"0",
                                        "1",
                                        "7",
                                        "1e4",
                                        "0.1",
                                        "0.30000000000000004",
                                        "1e-7",
                                        "1e20",
                                        "1e-320",
                                        "-0.0",
                                        "9223372036854775807",
                                        "-1",
                                        "nan",
                                        "true",
                                        "none",
                                        "lamb",
                                        "gelu",
                                        "cosine",
                                        "kl",
                                        "logit",
                                        "bf16",
                                        "standard",
                                        "regress",
                                        "epoch",
                                        "90s",
                                        "1h30m",
                                        "0.15s",
                                        "3,2",
                                        "0.5,0.75",
                                        "cnn",
                                        "resnet50",
                                        "HWC",
                                        "flip,roll=3",
                                        "matrices",
                                        "small",
                                        "/a b/\"c\"\\d",
                                        "/größe\t'\n#"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    TrainOptions options;
    for (const Option& option : options_of(options)) {
      const std::string& value = values[random() % values.size()];
      const bool is_path = option.value.form == OptionValue::Form::path && option.name != "model";
      try {
        TrainOptions changed = options;
        apply_settings({{option.name, {is_path ? "/x" + value : value}}}, "", changed);
        options = changed;
      } catch (const Error& error) {
        ASSERT_THAT(error.what(), HasSubstr("--" + option.name + " is"));
      }
    }
    TrainOptions read = from_toml(to_toml(options));
    const Options expected = options_of(options);
    for (auto same = expected.begin(); const Option& option : options_of(read)) {
      EXPECT_EQ(option.value.show(), same++->value.show()) << option.name;
    }
  }
}

TEST(Options, ReadsTomlAsPeopleWriteIt) {
  const TrainOptions options = from_toml(
      "\xEF\xBB\xBF# saved on Windows\r\nhidden = [64, 32]\r\nsteps = 1e4\r\nlr = '0.5'\r\noptimizer = "
      "\"AdamW\"\r\n"
      "batch-size = 1_024\r\ncheckpoint-every = \"10m\"\r\neval-every = 50");
  EXPECT_EQ(options.value("hidden"), "64,32");
  EXPECT_EQ(options.total_steps(3), 10'000);
  EXPECT_EQ(options.lr, 0.5);
  EXPECT_EQ(options.optimizer, OptimizerKind::adamw);
  EXPECT_EQ(options.batch_size, 1024);
  EXPECT_EQ(options.checkpoint_every.seconds, 600);
  EXPECT_EQ(options.eval_every.steps, 50);
  EXPECT_EQ(from_toml("hidden = []").value("hidden"), "none");
}

TEST(Options, NamesWhatIsWrongInAConfigFile) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"lr = 1\nbatch_size = 3",
       "run.toml line 2: there is no option \"batch_size\". Did you mean batch-size?"},
      {"learning_rate = 3", "Did you mean lr?"},
      {"[train]\nlr = 1", "not in a table [train]"},
      {"out = runs/a", "line 1, column 7 is not valid TOML"},
      {"lr = 1\nlr = 2", "line 2"},
      {"lr = [1, 2]", "lr takes a number"},
      {"lr = nan", "lr is \"nan\""},
      {"epochs = 2.5", "epochs is \"2.5\", but must be a whole number"},
      {"epochs = 2\nsteps = 3", "Keep one"},
      {"hidden = [4, 0]", "widths above 0"},
      {"split-data = 1", "true or false"},
      {"\xFF\xFEl", "UTF-16"}};
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { from_toml(bad.first); }, ThrowsMessage<Error>(HasSubstr(bad.second))) << bad.first;
  }
}

TEST(Options, ReadsSizesAndAddsUpIgnoredColumns) {
  for (const auto& [text, bytes] : std::map<std::string, double>{
           {"500MB", 5e8}, {"1.5 gb", 1.5e9}, {"16G", 0x1p34}, {"512MiB", 0x1p29}, {"4096", 4096}}) {
    EXPECT_EQ(from_toml(to_toml(from_toml("data-memory = '" + text + "'"))).data_memory, bytes) << text;
  }
  for (const char* bad : {"data-memory = 16", "data-memory = '5 MBit'", "data-memory = '-1GB'"}) {
    EXPECT_THAT([&] { from_toml(bad); }, ThrowsMessage<Error>(HasSubstr("such as 500MB")));
  }
  TrainOptions options = from_toml("ignore = 'old'");
  apply_settings({{"ignore", {"id", "day,hour"}}}, "", options);
  EXPECT_EQ(options.ignore, "id,day,hour");
}

TEST(Options, ReadsTheOptionsOfConvolutionalModels) {
  const TrainOptions options = from_toml(
      "model = 'cnn'\nchannels = [8, 16]\ninput-shape = [3, 9, 9]\nbetas = [0.8, 0.95]\n"
      "augment = ['roll=2', 'flip']");
  EXPECT_EQ(options.value("channels"), "8,16");
  EXPECT_EQ(options.input_shape, (Shape{3, 9, 9}));
  EXPECT_THAT(options.betas, ::testing::ElementsAre(0.8, 0.95));
  EXPECT_THAT(options.augment, ::testing::FieldsAre(2, true, true));
  for (const char* bad :
       {"augment = 'shift=1,roll=1'", "augment = 'shift=-1'", "augment = 'crop'", "betas = 0.9",
        "betas = [0.9, 1]", "channels = 'none'", "input-shape = [0, 4]", "layout = 'NCHW'"}) {
    EXPECT_THROW(from_toml(bad), Error) << bad;
  }
}

TEST(Options, RefusesThoseOfAnotherOptimizer) {
  const auto resolve = [](Settings settings) {
    settings.insert({{"data", {"a"}}, {"out", {"run"}}});
    resolve_options(settings, {});
  };
  EXPECT_THAT(
      [&] {
        resolve({{"nesterov", {"true"}}});
      },
      ThrowsMessage<Error>(HasSubstr("--nesterov needs")));
  EXPECT_THAT(
      [&] {
        resolve({{"optimizer", {"sgd"}}, {"betas", {"0.5,0.5"}}});
      },
      ThrowsMessage<Error>(HasSubstr("--betas is for")));
}

TEST(Options, CountsTheTeams) {
  const auto teams = [](Settings settings) {
    settings.insert({{"data", {"a"}}, {"out", {"run"}}});
    return resolve_options(settings, {}).team_count();
  };
  EXPECT_EQ(teams({}), 1);
  EXPECT_EQ(teams({{"distill", {"logit"}}}), 2);
  EXPECT_EQ(teams({{"distill", {"weights"}}, {"data", {"a", "b", "c"}}}), 3);
}

}  // namespace
}  // namespace codistill
