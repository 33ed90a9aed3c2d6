
#include "codistill/check/findings.hpp"
#include "codistill/core/json.hpp"

namespace codistill {
namespace {

template <class Item, class Describe>
Json list_of(const std::vector<Item>& items, Describe describe) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(describe(item));
  return list;
}

Json speed_json(const Findings& findings) {
  const Speeds& speeds = findings.speeds;
  if (speeds.flops.empty()) return nullptr;
  const auto size = [](const AllReduceSpeed& speed) {
    return Json{{"bytes", speed.bytes},
                {"seconds", speed.seconds},
                {"bus_bytes_per_second", speed.bus_bytes_per_second}};
  };
  const auto link = [&](const LinkSpeed& speed) {
    return Json{{"nodes", Json::array({findings.hosts[speed.first_rank], findings.hosts[speed.second_rank]})},
                {"bytes_per_second", speed.bytes_per_second}};
  };
  return {{"matrix_gflops", list_of(speeds.flops, [](double flops) { return flops / 1e9; })},
          {"bf16_matrix_tflops", list_of(speeds.bf16_flops, [](double flops) { return flops / 1e12; })},
          {"all_reduce", list_of(speeds.all_reduce, size)},
          {"links", list_of(speeds.links, link)}};
}

Json failure_json(const Findings& findings) {
  if (!findings.failure) return nullptr;
  return {{"probe", findings.rows[findings.failure->row].name},
          {"error", findings.failure->error},
          {"ranks", findings.failure->ranks},
          {"likely_causes", findings.likely_causes()}};
}

}  // namespace

std::string findings_as_json(const Findings& findings) {
  const auto environment = [rank = 0](const RankEnvironment& found) mutable {
    return Json{{"rank", rank++},
                {"host", found.host},
                {"device", found.device},
                {"gpu", found.gpu.empty() ? Json() : Json(found.gpu)},
                {"cores", found.cores},
                {"threads", found.threads},
                {"versions", found.versions},
                {"executable_hash", found.executable_hash}};
  };
  const auto probe = [](const Findings::Row& row) {
    return Json{{"stage", name_of(row.stage)},
                {"name", row.name},
                {"result", name_of(row.result)},
                {"seconds", row.seconds},
                {"note", row.note}};
  };
  const Json document{{"ok", !findings.failure},
                      {"verdict", findings.verdict()},
                      {"exit_code", findings.failure ? static_cast<int>(findings.failure->code) : 0},
                      {"ranks", findings.hosts.size()},
                      {"transport", findings.transport},
                      {"failure", failure_json(findings)},
                      {"warnings", findings.warnings()},
                      {"environment", list_of(findings.environments, environment)},
                      {"probes", list_of(findings.rows, probe)},
                      {"speed", speed_json(findings)}};
  return json_text(document, 2);
}

}  // namespace codistill
