#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace codistill::html {

/// Safe between tags and in a quoted attribute.
std::string escaped(std::string_view text);

/// The class that gives an element, and the marks in it, one of the colours.
std::string palette(std::size_t colour);

struct Cell {
  Cell(const std::string& text) : markup(escaped(text)) {}
  Cell(const char* text) : markup(escaped(text)) {}
  static Cell of_markup(std::string markup);

  std::string markup;
};
using Row = std::vector<Cell>;

/// The first row has the headings. A column with nothing below its heading is left out.
std::string table(const std::vector<Row>& rows, std::string_view style);

/// Nothing without content.
std::string section(std::string_view heading, const std::string& markup);

std::string document(std::string_view title, const std::string& body);

}  // namespace codistill::html
