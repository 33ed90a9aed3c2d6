#include "codistill/run/options/train_options.hpp"

#include <fmt/ranges.h>

#include <limits>

#include "codistill/models/architecture.hpp"
#include "codistill/run/options/team_options.hpp"

namespace codistill {
namespace {

using namespace values;
constexpr auto kFixed = Option::fixed;
constexpr auto kFree = Option::free;
constexpr Index kLargestSeed = std::numeric_limits<Index>::max();

// The data's paths and names are free because a resume compares the contents instead.
Options data_options(TrainOptions& o) {
  const Options paths_of_sets{
      {"data", Option::required, paths(o.data),
       "Training set: HDF5, CSV, NumPy, or text or JSONL for a language model; or a folder, pattern or zip "
       "of such files. Give it once, or once for each team"},
      {"test-data", kFree, path(o.test_data, "PATH"), "Test set", "the test part of --data"},
      {"validation-data", kFree, path(o.validation_data, "PATH"),
       "Validation set; the best weights are saved as best.h5",
       "with --patience, the validation part of --data"},
      {"unlabelled-data", kFree, path(o.unlabelled_data, "PATH"),
       "Rows without labels to distil on; each batch gets as many of them as it has labelled rows"}};
  OptionValue classes = text(o.classes, "A,B,...");
  classes.is_list = true;
  const Options rest{
      {"data-memory", kFree, bytes(o.data_memory),
       "Memory for data on each node; a larger data set is streamed", "75% of the node's memory"},
      {"task", kFixed, choice(o.task, task_names()),
       "What to predict; auto decides by the model and the labels"},
      {"normalize", kFixed, choice(o.normalize, normalize_names()),
       "Scaling of the inputs: auto divides uint8 by 255, standard gives each feature or channel mean 0 and "
       "variance 1, numbers spares one-hot features from that, and loaded is that of the first weights",
       "that of loaded weights; else auto for images of bytes, and numbers for all else"},
      {"normalize-targets", kFixed, choice(o.normalize_targets, {"none", "standard"}),
       "Scaling of a regression's targets in training; predictions keep the data's units",
       "standard, where an export can undo it"},
      class_weights_option(o.class_weights),
      ignore_index_option(o.ignore_index),
      {"classes", kFixed, classes, "The classes, in the order of the model's outputs",
       "those of the training rows"},
      {"share-min-rows", kFixed, integer(o.share_min_rows, "N", 1),
       "With one --data for each team, the rows that must have a category or class before its name leaves "
       "the team"},
      {"validation-fraction", kFixed, real(o.validation_fraction, "F", kFraction),
       "Fraction of the training rows to hold out for validation; the best weights are saved as best.h5"},
      {"split-data", kFixed, flag(o.split_data),
       "Divide the rows among the teams: team t of N gets those whose index is t modulo N, or the t-th part "
       "of a text"},
      {"no-shuffle", kFixed, flag(o.no_shuffle), "Train on the rows in file order"},
      {"data-seed", kFixed, integer(o.data_seed, "N", 0, kLargestSeed),
       "Seed of the shuffling, the augmentation and the validation split"}};
  return joined({paths_of_sets,
                 options_of(static_cast<SourceOptions&>(o)),
                 training_set_options(o),
                 options_of(static_cast<LayoutOptions&>(o)),
                 rest,
                 {augment_option(o.augment)}});
}

Options model_options(TrainOptions& o) {
  const Options rest{
      loss_option(o.loss),
      {"label-smoothing", kFixed, real(o.label_smoothing, "E", kFraction),
       "Label smoothing of the cross-entropy loss"},
      {"init-from", kFree, path(o.init_from, "FILE"),
       "Start from the weights in this checkpoint, run folder, HDF5, safetensors or ONNX file, or PEFT "
       "adapter"},
      tokenizer_option(o.tokenizer),
      base_option(o.base),
      {"last", kFree, flag(o.last),
       "For --init-from and --teacher, take a run's newest weights instead of its best"},
      {"unmerged", kFree, flag(o.unmerged),
       "For --init-from and --teacher, take each team's own weights of a --sync run"},
      {"seed", kFixed, integer(o.seed, "N", 0, kLargestSeed), "Seed of the initial weights and of dropout"},
      precision_option(o.precision)};
  return joined({options_of(static_cast<ModelOptions&>(o)), rest});
}

Options training_options(TrainOptions& o) {
  return {
      {"optimizer", kFixed, choice(o.optimizer, {"adam", "adamw", "sgd", "lamb", "muon"}),
       "The optimizer; muon is for hidden matrices, with adamw for the rest",
       "adam; muon for a new language model, unless its batch is small"},
      {"lr", kFixed, real(o.lr, "RATE", kNotNegative), "Learning rate",
       "0.001; more or less where the optimizer is chosen for you"},
      {"head-lr", kFixed, real(o.head_lr, "RATE", kNotNegative),
       "Learning rate of the last layer, which may start afresh on loaded weights", "that of --lr"},
      {"weight-decay", kFixed, real(o.weight_decay, "D", kNotNegative),
       "Weight decay: an L2 penalty for adam and sgd, and decoupled for the others"},
      {"decay", kFixed, choice(o.decay, {"all", "matrices"}),
       "The tensors that --weight-decay applies to; matrices spares biases and norms"},
      {"momentum", kFixed, real(o.momentum, "M", kFraction), "Momentum of sgd"},
      {"nesterov", kFixed, flag(o.nesterov), "Use Nesterov momentum in sgd"},
      {"betas", kFixed, two_fractions(o.betas, "B1,B2"),
       "Decay rates of the two moments of adam, adamw and lamb, and of the AdamW beside muon"},
      {"clip-norm", kFixed, real(o.clip_norm, "NORM", kNotNegative),
       "Clip the gradient to this norm; 0 does not clip"},
      {"schedule", kFixed, choice(o.schedule, {"constant", "linear", "cosine", "wsd"}),
       "Learning rate schedule after the warm-up; wsd is constant, and decays linearly over the last fifth"},
      {"warmup-steps", kFixed, integer(o.warmup_steps, "STEPS", 0), "Steps of linear learning rate warm-up"},
      {"batch-size", kFixed, integer(o.batch_size, "N", 1),
       "Batch size of a whole team, which is divided among its ranks",
       "128; 8 for a folder of the Llama families"},
      {"accumulate", kFree, integer(o.accumulate, "K", 1),
       "Accumulate each batch's gradient over K micro-batches, to save memory"},
      {"recompute", kFree, flag(o.recompute),
       "Keep only each block's input, and run the block again in the backward pass, to save memory"},
      {"epochs", kFree, integer(o.epochs, "N", 1),
       "Length of the run in epochs, including those already done",
       "5; if those are under 1,000 steps, until the validation loss stops falling"},
      {"steps", kFree, integer(o.steps, "N", 1), "Length of the run in steps, instead of --epochs"},
      {"patience", kFree, integer(o.patience, "N", 0),
       "Stop early after N evaluations without a better validation loss; 0 never stops early"},
      {"reproducible", kFixed, flag(o.reproducible),
       "Compute the same bits on any number of ranks and threads"},
      {"grains", kFixed, integer(o.grains, "N", 1, 4096),
       "With --reproducible, the number of pieces of a batch, and so the most ranks that a team can have"}};
}

Options team_options(TrainOptions& o) {
  return {
      {"distill", kFixed, choice(o.distill, {"none", "weights", "logit"}),
       "Online distillation between teams, by exchanging their weights or their logits"},
      {"teams", kFixed, integer(o.teams, "N", 1), "Number of teams, each of which trains its own model",
       "1; 2 with --distill or --sync; or one for each --data"},
      team_option(o.team_settings),
      {"teacher", kFree, paths(o.teachers),
       "A frozen model to distil from: a run folder, a checkpoint, an export or a Hugging Face folder. "
       "Repeat it for several"},
      {"distill-weight", kFixed, real(o.distill_weight, "W", kNotNegative),
       "Weight of the distillation loss"},
      {"distill-burn-in", kFixed, integer(o.distill_burn_in, "STEPS", 0), "Steps before distillation begins"},
      {"temperature", kFixed, real(o.temperature, "T", kPositive),
       "Softmax temperature of the distillation loss"},
      {"distill-loss", kFixed, choice(o.distill_loss, {"cross_entropy", "kl", "mse"}),
       "The distillation loss", "cross_entropy; mse for a regression"},
      {"distill-every", kFixed, integer(o.distill_every, "STEPS", 1),
       "Steps between two exchanges of weights"},
      {"distill-overlap", kFixed, flag(o.distill_overlap),
       "Send weights in the background, and use them one exchange later"},
      {"exchange-dtype", kFixed, choice(o.exchange_dtype, exchange_type_names()),
       "Type in which weights are sent; bf16 halves the traffic. With --sync, int4 and int2 send an eighth "
       "and a fifteenth of it"},
      {"sync", kFixed, choice(o.sync, {"none", "average", "diloco"}),
       "Teams train one model, by averaging their weights or with DiLoCo's outer optimizer"},
      {"sync-every", kFixed, integer(o.sync_every, "STEPS", 1), "Steps between two merges of the weights"},
      {"sync-delay", kFixed, integer(o.sync_delay, "STEPS", 0),
       "Steps for which training goes on while the weights travel"},
      {"outer-lr", kFixed, real(o.outer_lr, "RATE", kPositive), "Learning rate of DiLoCo's outer optimizer"},
      {"outer-momentum", kFixed, real(o.outer_momentum, "M", kFraction),
       "Nesterov momentum of DiLoCo's outer optimizer"}};
}

Options site_options(TrainOptions& o) {
  OptionValue sites = text(o.sites, "A,B,...");
  sites.is_list = true;
  sites.read = [&o](const std::string& list) { o.sites = fmt::format("{}", fmt::join(items_of(list), ",")); };
  return {{"exchange", kFree, path(o.exchange, "URL"),
           "Train with other sites, each a job of its own, through this folder or URL"},
          {"sites", kFixed, sites,
           "The names of all sites that may take part; a name's position is its team's number"},
          {"site", kFixed, text(o.site, "NAME"), "The name of this site"},
          {"min-sites", kFixed, integer(o.min_sites, "N", 1),
           "Go on with so many sites, once the others have been waited for", "all"},
          {"site-timeout", kFree, duration(o.site_timeout, 0.1),
           "How long to wait for other sites; with too few, save and exit with code 75"},
          exchange_key_option(o.exchange_key)};
}

Options folder_options(TrainOptions& o) {
  OptionValue resume = path(o.resume, "auto|never|FILE");
  resume.is_word = is_resume_word;
  return {{"out", Option::required, path(o.out, "DIR"), "Folder for the run's checkpoints and metrics"},
          {"log-every", kFree, integer(o.log_every, "STEPS", 1), "Steps between two lines of metrics.jsonl"},
          {"eval-every", kFree, cadence(o.eval_every, false),
           "Steps between evaluations, or epoch; the last step is always evaluated"},
          {"checkpoint-every", kFree, cadence(o.checkpoint_every, true),
           "Steps or time between checkpoints, or epoch; the last step is always saved"},
          keep_option(o.keep),
          {"resume", kFree, resume, "Checkpoint to resume from; auto takes the newest valid one in --out"},
          {"mirror", kFree, path(o.mirror, "URL"),
           "Also upload checkpoints to this folder or URL, and resume from there if it has a newer one"}};
}

Options job_options(TrainOptions& o) {
  return {{"evaluators", kFree, integer(o.evaluators, "N", 0),
           "Use the last N ranks only for evaluation, so that training does not pause for it"},
          {"time-limit", kFree, duration(o.time_limit, 0.1), "Save and exit with code 75 within this time",
           "Slurm's time limit"},
          {"profile", kFree, flag(o.profile),
           "Print the share of a step that each kind of operator, the loss, the optimizer, the data and each "
           "wait take"},
          timeout_option(o.timeout),
          transport_option(o.transport)};
}

}  // namespace

TokenFormat token_format_of(const ModelOptions& options) {
  return architecture_of(options).is_language_model
             ? TokenFormat{options.size("context"), options.size("vocabulary")}
             : TokenFormat();
}

Option timeout_option(double& seconds) {
  return {"timeout", kFree, duration(seconds, 1),
          "End the job, and name the rank, when one is silent or stuck for this long"};
}

Option transport_option(TransportChoice& transport) {
  return {"transport", kFree, choice(transport, {"auto", "mpi", "nccl"}),
          "Communication library; auto is nccl on GPUs and mpi on CPUs"};
}

Option precision_option(Precision& precision) {
  return {"precision", kFixed, choice(precision, {"fp32", "tf32", "bf16"}),
          "Precision of the arithmetic; bf16 is PyTorch's autocast, and tf32 rounds a GPU's matrix products"};
}

Option exchange_key_option(std::string& file) {
  return {"exchange-key", kFree, path(file, "FILE"),
          "A file with the sites' shared secret, with which the exchange is encrypted and authenticated"};
}

Option tokenizer_option(std::string& file) {
  return {"tokenizer", kFree, path(file, "PATH"), "For a language model: a tokenizer.json, or its folder",
          "the model's, or a new student's teacher's; else a byte is a token"};
}

Option base_option(std::string& url) {
  return {"base", kFree, path(url, "PATH"), "The model that LoRA's adapters belong to, if it has moved",
          "where they say"};
}

Option keep_option(Index& checkpoints) {
  return {"keep", kFree, integer(checkpoints, "N", 0), "Number of checkpoints to keep; 0 keeps all"};
}

Options options_of(TrainOptions& o) {
  return joined({in_section("Data", data_options(o)), in_section("Model", model_options(o)),
                 in_section("Training", training_options(o)), in_section("Teams", team_options(o)),
                 in_section("Sites", site_options(o)), in_section("Run folder", folder_options(o)),
                 in_section("Job", job_options(o))});
}

}  // namespace codistill
