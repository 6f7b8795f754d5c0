#include "base/strings.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/printable.h"

namespace depthroute {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Drops what people write and from_chars refuses: a plus sign, and underscores between digits.
std::string plain_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool between_digits = at > 0 && at + 1 < text.size() && is_digit(text[at - 1]) && is_digit(text[at + 1]);
    if (text[at] != '_' || !between_digits) plain += text[at];
  }
  return plain;
}

template <typename Number>
std::optional<Number> parse_whole(const std::string& text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

int fold(char letter) { return letter == '_' ? '-' : std::tolower(static_cast<unsigned char>(letter)); }

// Swapping two neighbours counts as one edit.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector edits(from.size() + 1, std::vector<size_t>(to.size() + 1));
  const auto same = [&](size_t row, size_t column) { return fold(from[row - 1]) == fold(to[column - 1]); };
  for (size_t row = 0; row <= from.size(); ++row) {
    for (size_t column = 0; column <= to.size(); ++column) {
      size_t& least = edits[row][column];
      least = row + column;
      if (row == 0 || column == 0) continue;
      least = std::min({edits[row - 1][column - 1] + static_cast<size_t>(!same(row, column)),
                        edits[row - 1][column] + 1, edits[row][column - 1] + 1});
      if (row > 1 && column > 1 && same(row, column - 1) && same(row - 1, column)) {
        least = std::min(least, edits[row - 2][column - 2] + 1);
      }
    }
  }
  return edits.back().back();
}

std::string two_digits(int64_t value) { return (value < 10 ? "0" : "") + std::to_string(value); }

size_t count_characters(std::string_view text) {
  return static_cast<size_t>(
      std::ranges::count_if(text, [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; }));
}

std::string format_row(const std::vector<std::string>& cells, const std::vector<size_t>& widths) {
  std::string line;
  for (size_t column = 0; column < cells.size(); ++column) {
    const std::string cell = printable(cells[column]);
    const std::string padding(widths[column] - count_characters(cell), ' ');
    line += column == 0 ? cell + padding : concat("  ", padding, cell);
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line + "\n";
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (true) {
    const size_t end = text.find(separator);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t index = 0; index < parts.size(); ++index) {
    if (index > 0) text += separator;
    text += parts[index];
  }
  return text;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  const std::string plain = plain_number(text);
  if (plain.find_first_of("eE") == std::string::npos) return parse_whole<int64_t>(plain);
  // Past 2^53 a double would round it silently.
  const std::optional<double> real = parse_real(text);
  if (!real || std::abs(*real) > 0x1p53 || std::trunc(*real) != *real) return std::nullopt;
  return static_cast<int64_t>(*real);
}

std::optional<double> parse_real(std::string_view text) {
  const std::optional<double> value = parse_whole<double>(plain_number(text));
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::string suggest(std::string_view word, const std::vector<std::string>& choices) {
  if (choices.empty()) return "there is nothing to choose from";
  const std::string_view start = word.substr(0, 100);
  const auto distance = [start](const std::string& choice) { return edit_distance(start, choice); };
  const std::string& nearest = *std::ranges::min_element(choices, {}, distance);
  // Dashes and folders say nothing of likeness.
  const std::string_view name = start.substr(start.rfind('/') + 1);
  const size_t letters = name.size() - std::min(name.find_first_not_of('-'), name.size());
  const bool is_near = distance(nearest) <= std::min<size_t>(2, letters / 3);
  return is_near ? concat("did you mean '", nearest, "'?") : "none has a similar name";
}

std::string format_count(int64_t count) {
  std::string text = std::to_string(count);
  const size_t sign = count < 0 ? 1 : 0;
  for (size_t end = text.size(); end > sign + 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; std::abs(value) >= 999.5; ++unit) value /= 1000;
  const int decimals = static_cast<int>(std::abs(value) < 99.95) + static_cast<int>(std::abs(value) < 9.995);
  return concat(format_fixed(value, unit == 0 ? 0 : decimals), " ", kUnits[unit]);
}

std::string format_duration(double seconds) {
  if (!std::isfinite(seconds) || seconds > 1e15) return "?";
  if (seconds < 9.95) return format_fixed(std::max(seconds, 0.0), 1) + "s";
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return concat(whole, "s");
  if (whole < 3600) return concat(whole / 60, "m", two_digits(whole % 60), "s");
  if (whole < 86400) return concat(whole / 3600, "h", two_digits(whole / 60 % 60), "m");
  return concat(whole / 86400, "d", two_digits(whole / 3600 % 24), "h");
}

std::string format_fixed(double value, int decimals) {
  constexpr size_t kLongestIntegerPart = 312;
  std::string text(kLongestIntegerPart + static_cast<size_t>(decimals), '\0');
  const auto written = std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed, decimals);
  return {text.data(), written.ptr};
}

std::string format_shortest(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

std::string format_table(const std::vector<std::string>& header, const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  const auto widen = [&widths](const std::vector<std::string>& cells) {
    widths.resize(std::max(widths.size(), cells.size()));
    for (size_t column = 0; column < cells.size(); ++column) {
      widths[column] = std::max(widths[column], count_characters(printable(cells[column])));
    }
  };
  widen(header);
  std::ranges::for_each(rows, widen);
  std::string table = format_row(header, widths);
  for (const auto& row : rows) table += format_row(row, widths);
  return table;
}

}  // namespace depthroute
