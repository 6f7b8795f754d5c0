#include "study/results_csv.h"

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {
namespace {

// Each cell under its column's name.
using Record = std::vector<std::pair<std::string, Json>>;

std::string csv_cell(const Json& value) {
  if (value.is_null()) return "";
  if (!value.is_string()) return to_json_line(value);
  const auto& text = value.get_ref<const std::string&>();
  // A spreadsheet would run such text as a formula, even inside quotes.
  const bool looks_like_formula = !text.empty() && std::string_view("=+-@ \t\r\n").find(text[0]) != std::string::npos;
  // Always quoted, since some spreadsheets also split at a semicolon or a tab.
  return concat('"', looks_like_formula ? "'" : "", join(split(text, '"'), "\"\""), '"');
}

std::string format_csv(const std::vector<Record>& records) {
  std::vector<std::string> cells;
  for (const auto& cell : records.front()) cells.push_back(csv_cell(cell.first));
  std::string text = join(cells, ",") + "\r\n";
  for (const Record& record : records) {
    cells.clear();
    for (const auto& cell : record) cells.push_back(csv_cell(cell.second));
    text += join(cells, ",") + "\r\n";
  }
  return text;
}

Record begin_record(const Json& row) {
  Record record = {{"variant", row.at("variant")}};
  for (const auto& setting : row.at("point").items()) record.emplace_back("sweep:" + setting.key(), setting.value());
  return record;
}

// The fields that hold one value, and an interval as its two ends.
void add_fields(Record& record, const Json& object, const std::string& suffix = "") {
  for (const auto& field : object.items()) {
    const std::string& key = field.key();
    const Json& value = field.value();
    if (key.ends_with("interval")) {
      record.emplace_back(concat(key, "_low", suffix), value.is_null() ? value : value.at(0));
      record.emplace_back(concat(key, "_high", suffix), value.is_null() ? value : value.at(1));
    } else if (value.is_primitive() && key != "variant" && key != "name" && key != "cost" &&
               !key.starts_with("domain")) {
      record.emplace_back(key + suffix, value);
    }
  }
}

}  // namespace

std::string variants_csv(const Json& results) {
  std::vector<Record> records;
  const Json& rows = results.at("variants");
  Json no_cost = Json::object();
  for (const Json& row : rows) {
    for (const auto& field : row.at("cost").items()) no_cost[field.key()] = nullptr;
  }
  for (const Json& row : rows) {
    Record& record = records.emplace_back(begin_record(row));
    add_fields(record, row);
    add_fields(record, row.at("cost").is_null() ? no_cost : row.at("cost"), "_cost");
    if (!row.at("domains").empty()) add_fields(record, row.at("domain_mean"), "_domain_mean");
    for (const Json& domain : row.at("domains")) add_fields(record, domain, ":" + domain.at("name").get<std::string>());
  }
  return format_csv(records);
}

std::string runs_csv(const Json& results) {
  std::vector<Record> records;
  for (const Json& row : results.at("variants")) {
    for (const Json& run : row.at("runs")) {
      Record& record = records.emplace_back(begin_record(row));
      add_fields(record, run);
      for (const char* rate : {"lr", "pathway_lr"}) {
        if (row.contains(rate)) record.emplace_back(rate, row.at(rate));
      }
      const Json& losses = run.at("domain_losses");
      for (const Json& domain : row.at("domains")) {
        const auto name = domain.at("name").get<std::string>();
        record.emplace_back("held_out_loss:" + name, losses.is_null() ? losses : losses.at(name));
      }
    }
  }
  return format_csv(records);
}

}  // namespace depthroute
