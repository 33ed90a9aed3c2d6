#include "codistill/run/records/event_files.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "codistill/core/clock.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/records/event_record.hpp"

namespace codistill {
namespace {

constexpr std::string_view kEventsPrefix = "events.out.tfevents.";
constexpr std::string_view kEventsEnding = ".codistill";

/// Nothing for a file that another program wrote.
std::optional<Index> event_file_number(std::string_view name) {
  if (!name.starts_with(kEventsPrefix) || !name.ends_with(kEventsEnding)) return std::nullopt;
  name.remove_prefix(kEventsPrefix.size());
  return parse_number<Index>(name.substr(0, name.find('.')));
}

Scalars present(std::initializer_list<std::pair<std::string_view, std::optional<double>>> values) {
  Scalars scalars;
  for (const auto& [tag, value] : values) {
    if (value) scalars.emplace_back(tag, *value);
  }
  return scalars;
}

}  // namespace

EventFiles::EventFiles(std::string folder, const std::vector<MetricLine>& lines)
    : folder_(std::move(folder)) {
  Events events = events_of(lines);
  for (const std::string& name : list_folder(folder_)) {
    const bool is_ours = name.starts_with("team-") || name == "ensemble";
    if (is_ours && is_folder(folder_ + "/" + name)) keep_written(name, events[name]);
  }
  write(events);
}

void EventFiles::append(const std::vector<MetricLine>& lines) { write(events_of(lines)); }

EventFiles::Events EventFiles::events_of(const std::vector<MetricLine>& lines) const {
  Events events;
  for (const MetricLine& line : lines) {
    const auto add = [&](const std::string& name, const Scalars& scalars) {
      if (!scalars.empty()) events[name].push_back({line.step, scalars_event(line.step, scalars)});
    };
    add(fmt::format("team-{}", line.team),
        present({{"lr", line.lr},
                 {"train_loss", line.train_loss},
                 {"grad_norm", line.grad_norm},
                 {"distill_loss", line.distill_loss},
                 {"test_loss", line.test_loss},
                 {"test_accuracy", line.test_accuracy},
                 {"validation_loss", line.validation_loss},
                 {"validation_accuracy", line.validation_accuracy},
                 {"test_perplexity", line.test_perplexity},
                 {"validation_perplexity", line.validation_perplexity},
                 {"pooled_validation_loss", line.pooled_validation_loss},
                 {"pooled_validation_accuracy", line.pooled_validation_accuracy}}));
    if (line.team == 0) {
      add("ensemble", present({{"test_loss", line.ensemble_loss},
                               {"test_accuracy", line.ensemble_accuracy},
                               {"test_perplexity", line.ensemble_perplexity},
                               {"disagreement", line.disagreement}}));
    }
    heartbeat();
  }
  return events;
}

// Takes from `events` those that the files begin with, and cuts the files after them. None is removed,
// because a TensorBoard that is watching would not get past the loss.
void EventFiles::keep_written(const std::string& name, std::vector<Event>& events) {
  Stream& stream = streams_[name];
  auto next = events.begin();
  for (const std::string& file : list_folder(folder_ + "/" + name)) {
    const auto number = event_file_number(file);
    if (!number) continue;
    stream.file_number = std::max(stream.file_number, *number);
    const std::string path = fmt::format("{}/{}/{}", folder_, name, file);
    const std::string content = read_file(path).value_or("");
    std::string_view rest = content;
    const bool follows =
        take_event(rest) == version_event() && take_event(rest) == restart_event(stream.next_step);
    std::size_t kept = 0;
    for (; follows && next != events.end() && take_event(rest) == next->bytes; ++next) {
      kept = content.size() - rest.size();
      stream.next_step = next->step + 1;
      heartbeat();
    }
    if (kept < content.size()) OpenFile(path, O_WRONLY).truncate(static_cast<Index>(kept));
  }
  events.erase(events.begin(), next);
}

void EventFiles::write(const Events& events) {
  const double now = wall_time();
  for (const auto& [name, list] : events) {
    if (list.empty()) continue;
    Stream& stream = streams_[name];
    std::string records;
    if (!stream.file) {
      // Readers go by the names, so each must sort after the last, whatever this node's clock says.
      const Index number = std::max(static_cast<Index>(now), stream.file_number + 1);
      make_folders(folder_ + "/" + name);
      stream.file.emplace(
          fmt::format("{}/{}/{}{:010}{}", folder_, name, kEventsPrefix, number, kEventsEnding),
          O_WRONLY | O_CREAT | O_EXCL);
      records = event_record(version_event(), now) + event_record(restart_event(stream.next_step), now);
    }
    for (const Event& event : list) {
      records += event_record(event.bytes, now);
      heartbeat();
    }
    stream.file->write(records);
  }
}

}  // namespace codistill
