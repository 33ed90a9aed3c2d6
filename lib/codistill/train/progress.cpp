#include "codistill/train/progress.hpp"

#include <cmath>

#include "codistill/core/text.hpp"

namespace codistill {
namespace {

/// A bar that wrapped could not be erased.
constexpr std::size_t kColumns = 79;
constexpr double kBarSeconds = 0.1;
constexpr double kLineSeconds = 30;
constexpr int kEvaluationsAlwaysShown = 10;

template <class Item, class Value>
double mean_over(const std::vector<Item>& items, Value value) {
  double sum = 0;
  for (const Item& item : items) sum += value(item);
  return sum / static_cast<double>(items.size());
}

std::string describe_set(const char* set, const std::vector<Metrics>& teams) {
  if (teams.empty()) return "";
  const double loss = mean_over(teams, [](const auto& q) { return q.loss; });
  std::string text = fmt::format("  {} loss {:#.4g}", set, loss);
  if (teams.front().perplexity) text += ", perplexity " + format_perplexity(std::exp(loss));
  if (teams.front().r2)
    text += ", R2 " + format_r2(mean_over(teams, [](const auto& q) { return q.r2.value_or(NAN); }));
  if (!teams.front().iou.empty())
    return text + ", mean IoU " +
           format_percent(mean_over(teams, [](const auto& q) { return mean_iou(q.iou).value_or(0); }));
  if (teams.front().f1)
    return text + ", F1 " + format_percent(mean_over(teams, [](const auto& q) { return q.f1.value_or(0); }));
  if (!teams.front().accuracy) return text;
  return text +
         fmt::format(", accuracy {:.2f}%", 100 * mean_over(teams, [](const auto& q) { return *q.accuracy; }));
}

/// Each part but the first begins with spaces, which indent a line that it starts.
std::string in_lines(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts)
    text += (text.size() - (text.rfind('\n') + 1) + part.size() > kColumns ? "\n" : "") + part;
  return text;
}

}  // namespace

ProgressDisplay::ProgressDisplay(Console console, Index first_step, Index total_steps,
                                 double samples_per_step, Index context)
    : console_(console),
      first_step_(first_step),
      total_steps_(total_steps),
      samples_per_step_(samples_per_step),
      context_(context) {}

std::string ProgressDisplay::pace(Index step) const {
  const double steps_per_second = static_cast<double>(step - first_step_) / since_start_.seconds();
  return fmt::format("{}  {} left", format_throughput(steps_per_second * samples_per_step_, context_),
                     format_duration(static_cast<double>(total_steps_ - step) / steps_per_second));
}

void ProgressDisplay::reached(Index step) {
  if (!console_.is_enabled()) return;
  if (!stderr_is_terminal()) {
    if (since_line_.seconds() < 2 * kLineSeconds) return;
    since_line_.lap();
    console_.lines(in_lines({fmt::format("step {}/{}", step, total_steps_), loss_, "  " + pace(step)}));
  } else if (since_bar_.seconds() >= kBarSeconds) {
    since_bar_.lap();
    const double done = static_cast<double>(step) / static_cast<double>(total_steps_);
    const std::string figures = fmt::format(" {:3.0f}%{}  {}", std::floor(100 * done), loss_, pace(step));
    const Index width = std::clamp<Index>(Index{kColumns} - 2 - std::ssize(figures), 1, 20);
    const std::string filled(static_cast<std::size_t>(done * static_cast<double>(width)), '#');
    console_.status(fmt::format("[{:.<{}}]{}", filled, width, figures).substr(0, kColumns));
  }
}

void ProgressDisplay::show(const StepReport& report) {
  const double loss = mean_over(report.teams, [](const auto& team) { return team.recent_loss; });
  if (!std::isnan(loss))
    loss_ = fmt::format("  loss {:#.4g}{}", loss,
                        context_ > 0 ? ", perplexity " + format_perplexity(std::exp(loss)) : "");
  if (!report.evaluation ||
      (evaluations_shown_ >= kEvaluationsAlwaysShown && since_line_.seconds() < kLineSeconds)) {
    return;
  }
  ++evaluations_shown_;
  since_line_.lap();
  console_.lines(
      in_lines({fmt::format("epoch {}  step {}/{}", report.epoch, report.step, total_steps_), loss_,
                describe_set("validation", report.evaluation->validation),
                describe_set("test", report.evaluation->test),
                stderr_is_terminal() || report.step == total_steps_ ? "" : "  " + pace(report.step)}));
}

}  // namespace codistill
