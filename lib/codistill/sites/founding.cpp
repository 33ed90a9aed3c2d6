#include "codistill/sites/founding.hpp"

#include <cmath>

#include "codistill/checkpoint/format.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/json_limits.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/limits.hpp"
#include "codistill/sites/shared_options.hpp"
#include "codistill/text/text_format.hpp"

namespace codistill {
namespace {

/// Notes and warnings name files, so they stay.
std::string to_json(DataSummary summary) {
  static_cast<Remarks&>(summary) = {};
  return json_text<SortedJson>(SortedJson::from_cbor(serialized(summary)));
}

DataSummary from_json(const std::string& text) {
  std::string bytes;
  SortedJson::to_cbor(SortedJson::parse(text), bytes);
  DataSummary summary = deserialized<DataSummary>(bytes);
  static_cast<Remarks&>(summary) = {};
  return summary;
}

/// Whether fit() can take it beside this site's own.
bool has_valid_sizes(const DataSummary& other, const DataSummary& own) {
  const Schema& schema = other.schema;
  const auto is_shape_of = [](const Shape& shape, Index width) {
    return shape.empty() || (std::ranges::min(shape) > 0 && is_split_of(shape, {width}));
  };
  const auto keys = [](const Categories& categories) {
    std::vector<Index> columns;
    for (const auto& [column, names] : categories) columns.push_back(column);
    return columns;
  };
  const bool has_classes = other.task == TaskKind::classify || other.task == TaskKind::multi_label;
  const Index counts = std::ssize(other.label_counts);
  const bool has_valid_counts = other.task == TaskKind::multi_label
                                    ? counts == other.classes.size()
                                    : counts == 0 || counts == std::ssize(other.labels) / 2;
  return other.rows <= limits::kRows && (other.rows > 0) == (own.rows > 0) && schema.width >= 0 &&
         schema.width <= limits::kRowValues &&
         (schema.columns.empty() || std::ssize(schema.columns) == schema.width) &&
         is_shape_of(schema.nd_shape, schema.width) &&
         is_shape_of(schema.label_nd_shape, schema.label_width) &&
         other.columns.sums.size() == own.columns.sums.size() &&
         other.columns.counts.size() == own.columns.counts.size() &&
         keys(other.columns.categories) == keys(own.columns.categories) &&
         other.moments.size() == own.moments.size() &&
         static_cast<std::size_t>(other.task) < task_names().size() && has_valid_counts &&
         (!schema.has_several_inputs || fill_row(schema.arrays, schema.width)) &&
         schema.has_several_inputs == own.schema.has_several_inputs &&
         (has_classes ? std::ssize(other.labels) == other.classes.size()
                      : other.task != own.task || other.labels.size() == own.labels.size()) &&
         (other.classes.values.empty() || std::ssize(other.classes.values) == other.classes.size());
}

/// Says why a message of one site does not suit this one.
struct Refuser {
  [[noreturn]] void refuse(int site, const std::string& difference, const char* advice) const {
    if (site == roster.own)
      throw bad_input(
          "{} holds another run: {}. To rejoin it, repeat the command that began it. For a new run, choose "
          "another --exchange at every site, with --init-from to start from a run's weights.",
          url, difference);
    throw bad_input("{}. {} If {} holds another run, choose a new --exchange.", difference, advice, url);
  }
  std::string where(int site) const { return site == roster.own ? "there" : "at site " + roster.names[site]; }
  void compare_options(int site, const std::string& own, const Message& message) const {
    if (const std::string difference = difference_of_options(own, message.text("options"), where(site));
        !difference.empty())
      refuse(site, difference, "All sites need the same options.");
  }

  Roster roster;
  std::string url;
};

/// Devices may draw random weights with other last bits, so the trained ones are compared by a sum with
/// pseudo-random signs. Frozen ones never travel, so they must be equal, as far as bf16 keeps them.
void describe_weights(const Weights& weights, Message& message) {
  Hasher frozen, merged;
  double projection = 0, squares = 0;
  std::uint64_t signs = 1;
  for (const ParameterLayout::Entry& tensor : weights.model().layout().tensors()) {
    visit_on_host(weights.master().subspan(tensor.range), [&](std::span<const float> values) {
      merged.add(std::as_bytes(values));
      for (const double value : values) {
        signs = signs * 6364136223846793005U + 1442695040888963407U;
        projection += signs >> 63 != 0 ? value : -value;
        squares += value * value;
      }
    });
  }
  for (int number = 0; const Parameter& parameter : weights.model().graph().parameters()) {
    if (const int own = number++; parameter.is_saved_frozen()) {
      visit_on_host(weights.stored(own), [&](std::span<const float> values) {
        const std::vector<BFloat16> rounded(values.begin(), values.end());
        frozen.add(std::as_bytes(std::span(rounded)));
      });
    }
  }
  message.facts.insert(
      {{"weights_hash", format_hash(merged.value())}, {"frozen_hash", format_hash(frozen.value())}});
  message.set("weights_projection", projection);
  message.set("weights_norm", std::sqrt(squares));
}

Message message_of(const Founding::Plan& plan, const std::string& run, Index steps_per_epoch) {
  std::vector<ModelSpec> specs = plan.specs;
  for (ModelSpec& spec : specs) spec.model = spec.graph.empty() ? spec.model : kSharedOnnxName;
  Message message{{{"options", shared_options(plan.options)},
                   {"models", specs_to_json(specs)},
                   {"data_hash", hash_text(run + plan.data.fingerprints)}}};
  for (const auto& [name, value] : plan.data.spec.attributes())
    message.facts[name] = std::get<std::string>(value);
  if (const OwnLoss& loss = plan.data.spec.own_loss) message.facts["own_loss"] = hash_text(loss.graph);
  if (!plan.bases.empty()) message.facts[kBasesAttribute] = plan.bases;
  if (const auto& text = plan.data.spec.tokens.text; text && text->has_tokenizer()) {
    message.facts["tokenizer"] = format_hash(text->vocabulary_hash());
    // A tokenizer that we do not compute has made none of this run's tokens.
    failure_of([&] { message.facts["document_format"] = format_hash(text->document_hash()); });
  }
  message.set("steps_per_epoch", static_cast<double>(steps_per_epoch));
  message.set("total_steps", static_cast<double>(plan.total_steps));
  message.set("validates", plan.data.validates() ? 1 : 0);
  const Normalization& normalization = plan.data.normalization;
  message.add_tensor("normalization/offset", {normalization.offset.size()}, to_host(normalization.offset));
  message.add_tensor("normalization/scale", {normalization.scale.size()}, to_host(normalization.scale));
  if (plan.first_weights != nullptr && plan.options.sync != Sync::none)
    describe_weights(*plan.first_weights, message);
  return message;
}

void compare_models(const Message& own, int site, const Message& other, const Refuser& refuser) {
  refuser.compare_options(site, own.text("options"), other);
  const auto require = [&](bool is_alike, const char* what, const char* advice) {
    if (!is_alike)
      refuser.refuse(site, fmt::format("{} not the same here as {}", what, refuser.where(site)), advice);
  };
  const auto alike = [&](const char* key) { return own.text(key) == other.text(key); };
  require(site != refuser.roster.own || alike("data_hash"), "this site's --data is", "");
  require(alike("own_loss"), "the graph of --loss is", "All sites need the same file.");
  require(alike("task") && alike("classes") && alike("data_schema") && own.payload == other.payload &&
              alike("steps_per_epoch") && alike("total_steps") && alike("validates"),
          "the classes, features, normalisation or length are",
          "A site may have changed its data since the others started.");
  require(alike("models"), "the graph of --model is", "All sites need the same file.");
  require(alike("tokenizer"), "the tokenizer is", "All sites need the same.");
  require(alike("document_format"), "the start token, end token or chat template is",
          "All sites need the same tokenizer files.");
  require(alike(kBasesAttribute), "the base model's weights are",
          "All sites need the same files for --model.");
  if (!own.facts.contains("weights_hash") || !other.facts.contains("weights_hash")) return;
  require(alike("frozen_hash") &&
              std::abs(own.number("weights_projection") - other.number("weights_projection")) <=
                  1e-5 * own.number("weights_norm"),
          "the first weights are", "All sites need the same files for --init-from and --model.");
}

}  // namespace

std::string run_id_of(const Collected& outlines) {
  std::string tokens;
  for (const auto& [site, outline] : outlines.messages) tokens += outline.text("token") + ' ';
  return hash_text(tokens);
}

Founding::Founding(const Group& world, const TrainOptions& options, const Interruptions& interruptions,
                   const hdf5::Attributes& earlier)
    : world_(world),
      earlier_run_(hdf5::text_in(earlier, kExchangeRunAttribute)),
      first_options_(first_shared_options(options)),
      batch_size_(options.batch_size),
      splits_(options.split_data ? options.all_team_count() : 1),
      site_(world, options, interruptions, !earlier.empty()) {}

OtherSites Founding::other_sites() {
  return {site_.roster().own, site_.roster().size(),
          [this](const std::string& part, const DataSummary& own) { return share(part, own); }};
}

Topic Founding::topic_of(const std::string& part, const DataSummary& own) const {
  const std::string json = to_json(own);
  Message message{.tensors = {{"summary.json", {std::ssize(json)}, "U8"}}, .payload = json};
  message.set("batch_size", static_cast<double>(batch_size_));
  if (part == Exchange::kOutline) {
    message.facts.insert({{"token", site_.presence().token()}, {"options", first_options_}});
    site_.presence().set("outline", hash_text(json + first_options_));
  }
  // A resumed run has taken the options that adapt from its checkpoint. The last comparison covers them.
  const bool has_options = part == Exchange::kOutline && earlier_run_.empty();
  const auto check = [=, options = first_options_, refuser = Refuser{site_.roster(), site_.shared().url}](
                         int site, const Message& other) {
    if (has_options) refuser.compare_options(site, options, other);
    if (site == refuser.roster.own && other.payload != json)
      refuser.refuse(site, "this site had other --data there", "");
    bool is_valid = false;
    if (other.count("batch_size") > 0 &&
        !exceeded_json_limit(other.payload, 1'000'000 + 4 * std::ssize(json)))
      failure_of([&] { is_valid = has_valid_sizes(from_json(other.payload), own); });
    if (!is_valid)
      refuser.refuse(
          site,
          fmt::format("the data summary of site {} does not fit this site's", refuser.roster.names[site]),
          "All sites need the same columns.");
    return 0.0;
  };
  return {.name = part,
          .subject = kTheStart,
          .most_bytes = 4 * std::ssize(json),
          .check = check,
          .own = std::make_shared<Message>(message),
          .precedes_training = true};
}

std::vector<DataSummary> Founding::share(const std::string& part, const DataSummary& own) {
  const auto collected = std::make_shared<Collected>();
  std::future<void> task;
  if (world_.rank() == 0) task = site_.start_collecting(topic_of(part, own), collected);
  site_.require(world_, task, kTheStart);
  if (part == Exchange::kOutline) {
    run_ = broadcast_result(world_, [&] {
      std::string run = site_.shared().run = run_id_of(*collected);
      if (earlier_run_.empty() || earlier_run_ == run) return run;
      throw bad_input(
          "{} holds another run than --out does. Give the exchange that it was trained with, or choose "
          "another --out.",
          site_.shared().url);
    });
  }
  std::vector<DataSummary> sets;
  if (own.rows > 0) longest_ = {}, most_rows_ = 0;
  auto message = collected->messages.begin();
  for (auto left = broadcast_value(world_, collected->messages.size()); left > 0; --left) {
    const Message sent = world_.rank() == 0 ? message++->second : Message();
    const Index rows = sets.emplace_back(from_json(broadcast_value(world_, sent.payload))).rows;
    const Length length{part == Exchange::kOutline ? divide_up(rows, splits_) : rows,
                        broadcast_value(world_, sent.count("batch_size"))};
    if (std::pair(length.steps(), length.rows) > std::pair(longest_.steps(), longest_.rows))
      longest_ = length;
    most_rows_ = std::max(most_rows_, rows);
  }
  sets.front().add(own);
  return sets;
}

std::pair<int, Message> Founding::agree_on(const Group& team, const Plan& plan) {
  const auto collected = std::make_shared<Collected>();
  std::future<void> task;
  if (team.rank() == 0) {
    const Message own = message_of(plan, run_, longest_.steps());
    const auto check = [own, refuser = Refuser{site_.roster(), site_.shared().url}](int site,
                                                                                    const Message& other) {
      compare_models(own, site, other, refuser);
      return 0.0;
    };
    task = site_.start_collecting({.name = "model",
                                   .subject = kTheStart,
                                   .most_bytes = std::ssize(own.payload),
                                   .check = check,
                                   .own = std::make_shared<Message>(own),
                                   .precedes_training = true},
                                  collected);
    site_.presence().set("total_steps", plan.total_steps);
  }
  site_.require(team, task, kTheStart);
  return team.rank() == 0 ? std::pair<int, Message>(*collected->messages.begin()) : std::pair<int, Message>();
}

}  // namespace codistill
