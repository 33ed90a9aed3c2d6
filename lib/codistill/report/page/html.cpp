#include "codistill/report/page/html.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "codistill/core/json.hpp"

namespace codistill::html {
namespace {

constexpr std::size_t kColours = 8;

// The palette stays distinct for readers who confuse red and green.
constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5c6878; --rule: #e1e5eb; --card: #fff; --page: #f4f6f9; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ee; --soft: #9aa6b6; --rule: #323a46; --card: #1c2129; --page: #12161c; }
}
.c0 { --c: #2a7fd4; } .c1 { --c: #e8801a; } .c2 { --c: #12a079; } .c3 { --c: #cc69a4; }
.c4 { --c: #8468d8; } .c5 { --c: #bda018; } .c6 { --c: #3fb8d6; } .c7 { --c: #d1493f; }
.plain { --c: var(--ink); } .faint { --c: #a9b3c1; }
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 20px 24px; max-width: 1280px; font: 14px/1.45 system-ui, sans-serif;
  color: var(--ink); background: var(--page); }
h1 { margin: 0; font-size: 24px; overflow-wrap: anywhere; }
h2 { margin: 20px 0 8px; font-size: 16px; }
article + article { margin-top: 40px; padding-top: 28px; border-top: 2px solid var(--rule); }
p, footer { margin: 6px 0; color: var(--soft); }
footer { margin-top: 24px; font-size: 12px; }
summary { margin: 20px 0 8px; font-size: 16px; font-weight: 600; cursor: pointer; }
.state { padding: 2px 10px; border-radius: 12px; font-size: 13px; font-weight: 600; vertical-align: middle;
  white-space: nowrap; background: color-mix(in srgb, var(--c) 22%, transparent); }
.card, figure { margin: 0; padding: 10px 14px; border: 1px solid var(--rule); border-radius: 8px;
  background: var(--card); overflow-x: auto; break-inside: avoid; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 10px; text-align: left; }
th { color: var(--soft); font-weight: 600; }
tr + tr { border-top: 1px solid var(--rule); }
.numbers :is(th, td):not(:first-child) { text-align: right; }
.texts td:not(:first-child) { overflow-wrap: anywhere; }
.texts td:first-child { white-space: nowrap; }
.charts { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(min(360px, 100%), 1fr)); }
figcaption { font-weight: 600; }
svg { display: block; width: 100%; }
svg text { font-size: 11px; fill: var(--soft); }
.grid { stroke: var(--rule); }
.restart { stroke: var(--soft); stroke-dasharray: 2 3; }
.curve path { fill: none; stroke: var(--c); stroke-width: 1.7; stroke-linejoin: round; }
.curve circle { fill: var(--c); }
.curve.dashed path { stroke-dasharray: 5 3; }
.legend { display: flex; flex-wrap: wrap; gap: 2px 18px; margin-bottom: 8px; overflow-wrap: anywhere; }
.key::before { content: ""; display: inline-block; width: 20px; margin-right: 6px; vertical-align: middle;
  border-top: 3px solid var(--c); }
.key.dashed::before { border-top-style: dashed; border-top-width: 2px; }
.key.upright::before { width: 0; height: 14px; border: 0; border-left: 2px dotted var(--soft); }
.key.block::before { width: 11px; border-top-width: 11px; }
.bar { display: flex; min-width: 160px; height: 16px; border-radius: 3px; overflow: hidden; }
.bar span { background: var(--c); }
.times, .launches td:not(:last-child) { white-space: nowrap; }
.times td:nth-child(2) { width: 100%; }
@media (max-width: 1100px) { .times th { white-space: normal; } }
)";

/// A path need not be UTF-8. JSON's writer replaces what is not.
std::string as_utf8(std::string_view text) { return Json::parse(json_text(Json(text))).get<std::string>(); }

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : as_utf8(text)) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      safe += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      safe += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return safe;
}

std::string palette(std::size_t colour) { return fmt::format("c{}", colour % kColours); }

Cell Cell::of_markup(std::string markup) {
  Cell cell("");
  cell.markup = std::move(markup);
  return cell;
}

std::string table(const std::vector<Row>& rows, std::string_view style) {
  if (rows.size() < 2) return "";
  std::vector<std::string> lines(rows.size());
  for (std::size_t column = 0; column < rows.front().size(); ++column) {
    const auto is_filled = [&](const Row& row) { return column < row.size() && !row[column].markup.empty(); };
    if (std::none_of(rows.begin() + 1, rows.end(), is_filled)) continue;
    for (std::size_t r = 0; r < rows.size(); ++r) {
      lines[r] += fmt::format("<{0}>{1}</{0}>", r == 0 ? "th" : "td",
                              is_filled(rows[r]) ? rows[r][column].markup : "");
    }
  }
  std::string markup = fmt::format("<div class='card'><table class='{}'>\n", style);
  for (const std::string& line : lines) markup += fmt::format("<tr>{}</tr>\n", line);
  return markup + "</table></div>\n";
}

std::string section(std::string_view heading, const std::string& markup) {
  return markup.empty() ? "" : fmt::format("<section><h2>{}</h2>\n{}</section>\n", escaped(heading), markup);
}

std::string document(std::string_view title, const std::string& body) {
  return fmt::format(
      "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
      "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src "
      "'unsafe-inline'\">\n"
      "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
      "<title>{}</title>\n<style>{}</style></head>\n<body>\n{}</body></html>\n",
      escaped(title), kStyle, body);
}

}  // namespace codistill::html
