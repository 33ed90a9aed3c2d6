#include "codistill/train/options/option_table.hpp"

#include <limits>

#include "codistill/train/options/codecs.hpp"

namespace codistill {
namespace {

using namespace codecs;
using O = TrainOptions;
using Options = std::vector<OptionSpec>;

constexpr auto kFixed = OptionSpec::fixed;
constexpr auto kFree = OptionSpec::free;
constexpr Index kLargestSeed = std::numeric_limits<Index>::max();

// The data's paths and names are free because a resume compares the contents instead.
Options data_options() {
  return {
      {"data", kFree, paths(&O::data),
       "Training set (HDF5, CSV, NumPy; a folder, pattern or zip of such); or one for each team"},
      {"test-data", kFree, text(&O::test_data, "PATH", Form::path), "Test set, unless --data brings its own"},
      {"features", kFree, text(&O::features, "NAME"), "The array of the inputs, if its name is unusual"},
      {"labels", kFree, text(&O::labels, "NAME"), "The array, column or .npy file of the labels"},
      {"ignore", kFree, name_list(&O::ignore, "COLUMNS"), "Columns to leave out, separated by commas"},
      {"data-memory", kFree, size(&O::data_memory),
       "Larger data is streamed; by default 75% of the node's memory"},
      {"task", kFixed, choice(&O::task, {"auto", "classify", "regress"}), "auto decides by the labels"},
      {"normalize", kFixed, choice(&O::normalize, {"auto", "none", "standard"}),
       "auto divides uint8 by 255; standard gives each feature mean 0 and variance 1"},
      {"validation-fraction", kFixed, real(&O::validation_fraction, "F", kFraction),
       "Share of the training rows to hold out; the best weights on them become best.h5"},
      {"split-data", kFixed, flag(&O::split_data),
       "Team t of N trains on the rows whose index is t modulo N"},
      {"no-shuffle", kFixed, flag(&O::no_shuffle), "Read the rows in file order"},
      {"data-seed", kFixed, whole(&O::data_seed, "N", 0, kLargestSeed),
       "Seed of the row order and of the held-out rows"},
  };
}

Options model_options() {
  return {
      {"hidden", kFixed, widths(&O::hidden), "Hidden widths, such as 256,128; none is the linear model"},
      {"activation", kFixed, choice(&O::activation, {"relu", "gelu", "tanh", "none"}),
       "After each hidden layer"},
      {"dropout", kFixed, real(&O::dropout, "P", kFraction), "Probability of dropping a hidden unit"},
      {"label-smoothing", kFixed, real(&O::label_smoothing, "E", kFraction),
       "Share of a label spread over all classes"},
      {"init-from", kFree, text(&O::init_from, "FILE", Form::path),
       "Start from the weights in this HDF5 or safetensors file"},
      {"seed", kFixed, whole(&O::seed, "N", 0, kLargestSeed), "Seed of the initial weights and of dropout"},
      {"precision", kFixed, choice(&O::precision, {"fp32", "tf32", "bf16"}),
       "Of the matrix products; the weights stay float32"},
  };
}

Options optimizer_options() {
  return {
      {"optimizer", kFixed, choice(&O::optimizer, {"adam", "adamw", "sgd", "lamb"}), "The update rule"},
      {"lr", kFixed, real(&O::lr, "RATE", kNotNegative), "Learning rate"},
      {"weight-decay", kFixed, real(&O::weight_decay, "D", kNotNegative), "Decoupled for adamw and lamb"},
      {"momentum", kFixed, real(&O::momentum, "M", kFraction), "For sgd"},
      {"clip-norm", kFixed, real(&O::clip_norm, "NORM", kNotNegative),
       "Largest norm of the gradient; 0 is no limit"},
      {"schedule", kFixed, choice(&O::schedule, {"constant", "linear", "cosine"}),
       "How the rate falls after warm-up"},
      {"warmup-steps", kFixed, whole(&O::warmup_steps, "STEPS", 0), "Steps over which the rate rises"},
      {"batch-size", kFixed, whole(&O::batch_size, "N", 1),
       "Rows in each step of one team, shared among its ranks"},
      {"accumulate", kFree, whole(&O::accumulate, "K", 1), "Compute each batch in K passes, to save memory"},
      {"epochs", kFree, whole(&O::epochs, "N", 1), "Length of the run, counting what is already done"},
      {"steps", kFree, whole(&O::steps, "N", 1), "Length of the run in steps, instead of --epochs"},
      {"patience", kFree, whole(&O::patience, "N", 0),
       "Stop after N scorings without a better validation loss; 0 never"},
      {"reproducible", kFixed, flag(&O::reproducible), "The same bits on any number of ranks and threads"},
      {"grains", kFixed, whole(&O::grains, "N", 1, 4096),
       "Pieces of a batch with --reproducible: the most ranks that a team can have"},
  };
}

Options distillation_options() {
  return {
      {"distill", kFixed, choice(&O::distill, {"none", "weights", "logit"}), "What teams exchange"},
      {"teams", kFixed, whole(&O::teams, "N", 1),
       "Number of teams: 1, or 2 when distilling, or one for each --data"},
      {"distill-weight", kFixed, real(&O::distill_weight, "W", kNotNegative),
       "Weight of the distillation loss"},
      {"distill-burn-in", kFixed, whole(&O::distill_burn_in, "STEPS", 0), "Steps before distillation begins"},
      {"temperature", kFixed, real(&O::temperature, "T", kPositive),
       "Softens the probabilities that teams compare"},
      {"distill-loss", kFixed, choice(&O::distill_loss, {"cross_entropy", "kl", "mse"}),
       "cross_entropy unless the task is regression, which takes mse"},
      {"distill-every", kFixed, whole(&O::distill_every, "STEPS", 1),
       "Steps between two exchanges of weights"},
      {"distill-overlap", kFixed, flag(&O::distill_overlap),
       "Send weights behind the steps; use them one exchange later"},
      {"exchange-dtype", kFixed, choice(&O::exchange_dtype, {"f32", "bf16"}),
       "bf16 halves the weights' bytes"},
  };
}

Options run_folder_options() {
  return {
      {"out", kFree, text(&O::out, "DIR", Form::path), "The run folder"},
      {"log-every", kFree, whole(&O::log_every, "STEPS", 1), "Steps between two lines of metrics.jsonl"},
      {"eval-every", kFree, cadence(&O::eval_every, false), "When to score; always at the end too"},
      {"checkpoint-every", kFree, cadence(&O::checkpoint_every, true), "When to save; always at the end too"},
      {"keep", kFree, whole(&O::keep, "N", 0), "Checkpoints to keep; 0 keeps all"},
      {"resume", kFree, word_or_path(&O::resume, "auto|never|FILE"),
       "auto continues from the newest sound checkpoint"},
      {"mirror", kFree, text(&O::mirror, "URL", Form::path),
       "Also keep checkpoints there, and resume from there when --out has none newer"},
  };
}

Options job_options() {
  return {
      {"evaluators", kFree, whole(&O::evaluators, "N", 0),
       "The last N ranks only score, while the others train on"},
      {"time-limit", kFree, duration(&O::time_limit, 0.1),
       "Save and exit 75 within this time; by default Slurm's"},
      {"timeout", kFree, duration(&O::timeout, 1),
       "How long a rank may be silent before the job fails and names it"},
      {"transport", kFree, choice(&O::transport, {"auto", "mpi", "nccl"}),
       "auto is nccl on GPUs and mpi on CPUs"},
  };
}

}  // namespace

const std::vector<OptionSection>& option_sections() {
  static const std::vector<OptionSection> sections{
      {"Data", data_options()},
      {"Model", model_options()},
      {"Training", optimizer_options()},
      {"Teams", distillation_options()},
      {"Run folder", run_folder_options()},
      {"Job", job_options()},
  };
  return sections;
}

const std::vector<OptionSpec>& all_options() {
  static const Options options = [] {
    Options all;
    for (const auto& section : option_sections()) {
      all.insert(all.end(), section.options.begin(), section.options.end());
    }
    return all;
  }();
  return options;
}

std::string default_of(const OptionSpec& option) {
  const auto values = option.codec.show(TrainOptions());
  return values.empty() || option.codec.form == Form::flag ? "" : values.front();
}

}  // namespace codistill
