#include "codistill/check/findings.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

using TextTable = std::vector<std::vector<std::string>>;

std::string format_time(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.1f} us", seconds * 1e6);
  return seconds < 1 ? fmt::format("{:.1f} ms", seconds * 1e3) : format_duration(seconds);
}

std::string rank_table(const Findings& findings) {
  const std::vector<double>& flops = findings.speeds.flops;
  const std::vector<double>& bf16 = findings.speeds.bf16_flops;
  TextTable table{{"rank", "node", "device", "cores", flops.empty() ? "" : "GFLOP/s",
                   bf16.empty() ? "" : "bf16 TFLOP/s"}};
  for (std::size_t i = 0; i < findings.environments.size(); ++i) {
    const RankEnvironment& rank = findings.environments[i];
    table.push_back({std::to_string(i), rank.host, rank.device + (rank.gpu.empty() ? "" : " " + rank.gpu),
                     format_cores(rank.cores), flops.empty() ? "" : fmt::format("{:.1f}", flops[i] / 1e9),
                     bf16.empty() ? "" : fmt::format("{:.1f}", bf16[i] / 1e12)});
  }
  return fmt::format("{}; transport {}\n\n{}\n\n", findings.environments.front().versions, findings.transport,
                     format_table(table));
}

std::string probe_table(const Findings& findings) {
  using Result = Findings::Result;
  TextTable table{{"stage", "probe", "result", "time", "expected"}};
  for (const Findings::Row& row : findings.rows) {
    table.push_back({name_of(row.stage), row.name,
                     row.result == Result::failed ? "FAILED" : name_of(row.result),
                     row.seconds > 0 ? format_time(row.seconds) : "", row.note});
  }
  return format_table(table) + "\n\n";
}

std::string network_tables(const Findings& findings) {
  TextTable sizes{{"all-reduce of", "latency", "bus bandwidth"}};
  for (const AllReduceSpeed& speed : findings.speeds.all_reduce) {
    sizes.push_back({format_bytes(static_cast<double>(speed.bytes)), format_time(speed.seconds),
                     format_bytes(speed.bus_bytes_per_second) + "/s"});
  }
  TextTable links{{"between", "and", "bandwidth"}};
  for (const LinkSpeed& link : findings.speeds.links) {
    links.push_back({findings.hosts[link.first_rank], findings.hosts[link.second_rank],
                     format_bytes(link.bytes_per_second) + "/s"});
  }
  return (sizes.size() > 1 ? format_table(sizes) + "\n\n" : "") +
         (links.size() > 1 ? format_table(links) + "\n\n" : "");
}

}  // namespace

std::string findings_as_text(const Findings& findings) {
  std::string text = findings.environments.empty() ? "" : rank_table(findings);
  text += probe_table(findings) + network_tables(findings) + findings.verdict();
  if (!findings.failure) return text;
  text += fmt::format("\n  Failing probe: {}\n  Error: {}\n  Likely causes:",
                      findings.rows[findings.failure->row].name, printable(findings.failure->error));
  for (const std::string& cause : findings.likely_causes()) text += "\n  - " + cause;
  return text;
}

}  // namespace codistill
