#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace depthroute {

std::string_view trim(std::string_view text);
// Keeps empty parts, so there is always one more part than there are separators.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

// The whole text as a number, or nothing. Integers may be written 10_000 or 1e4; reals must be finite.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

// "did you mean 'delta'?", if a choice is near to `word`, and otherwise that none is.
std::string suggest(std::string_view word, const std::vector<std::string>& choices);

std::string format_count(int64_t count);               // 1,234,567
std::string format_bytes(int64_t bytes);               // 1.04 GB
std::string format_duration(double seconds);           // 3m07s
std::string format_fixed(double value, int decimals);  // 3.142
std::string format_shortest(double value);             // the shortest text that parses back to `value`

// Aligned columns under a header: the first to the left, the others to the right. Every line ends in a newline.
std::string format_table(const std::vector<std::string>& header, const std::vector<std::vector<std::string>>& rows);

}  // namespace depthroute
