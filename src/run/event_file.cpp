// An event file is a sequence of checksummed records, each an Event in protobuf's wire format. The few fields that
// we need do not justify a dependency on protobuf and its compiler.

#include "run/event_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <iomanip>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {
namespace {

// The numbers of the fields in TensorBoard's event.proto, summary.proto, tensor.proto and hparams' plugin_data.proto,
// and in protobuf's struct.proto.
enum class ProtoField : std::uint8_t {
  event_wall_time = 1,
  event_step = 2,
  event_file_version = 3,
  event_summary = 5,
  event_session_log = 7,
  session_log_status = 1,
  summary_value = 1,
  value_tag = 1,
  value_simple_value = 2,
  value_tensor = 8,
  value_metadata = 9,
  tensor_dtype = 1,
  tensor_float_value = 5,
  metadata_plugin_data = 1,
  plugin_name = 1,
  plugin_content = 2,
  content_session_start = 3,
  session_start_hparams = 1,
  map_key = 1,
  map_value = 2,
  setting_number = 2,
  setting_string = 3,
  setting_bool = 4,
};
enum class WireType : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };
constexpr uint64_t kSessionStart = 1;
constexpr uint64_t kFloatType = 1;

template <typename Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.begin(), bytes.end()};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string proto_field(ProtoField field, WireType type, const std::string& value) {
  const std::string key = varint((static_cast<uint64_t>(field) << 3U) | static_cast<uint64_t>(type));
  return key + (type == WireType::bytes ? varint(value.size()) : "") + value;
}

std::string proto_bytes(ProtoField field, const std::string& value) {
  return proto_field(field, WireType::bytes, value);
}

std::string proto_setting(const Json& value) {
  if (value.is_string()) return proto_bytes(ProtoField::setting_string, value.get<std::string>());
  if (value.is_boolean()) return proto_field(ProtoField::setting_bool, WireType::varint, varint(value == true ? 1 : 0));
  return proto_field(ProtoField::setting_number, WireType::fixed64, little_endian(value.get<double>()));
}

// CRC-32C, rotated and offset as the format asks.
std::string masked_checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82F63B78U);
  }
  return little_endian<uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8U);
}

std::string event_record(int64_t step, std::string_view content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  std::string event = proto_field(ProtoField::event_wall_time, WireType::fixed64, little_endian(now.count())) +
                      proto_field(ProtoField::event_step, WireType::varint, varint(step));
  event += content;
  const std::string size = little_endian<uint64_t>(event.size());
  return size + masked_checksum(size) + event + masked_checksum(event);
}

std::string version_record() { return event_record(0, proto_bytes(ProtoField::event_file_version, "brain.Event:2")); }

constexpr std::string_view kEventFileStart = "events.out.tfevents.";

Path numbered_event_file(const Path& run, int64_t number) {
  return run / concat(kEventFileStart, std::setw(6), std::setfill('0'), number);
}

// TensorBoard reads the files in the order of their names, which a clock could upset.
Path next_event_file(const Path& run) {
  int64_t last = 0;
  for (const Path& entry : list_folder(run)) {
    const std::string name = entry.filename().string();
    if (name.starts_with(kEventFileStart))
      last = std::max(last, parse_integer(name.substr(kEventFileStart.size())).value_or(0));
  }
  return numbered_event_file(run, last + 1);
}

}  // namespace

EventFile::EventFile(const Path& run, int64_t first_step) : file_(next_event_file(run)) {
  file_.append(version_record());
  const std::string status = proto_field(ProtoField::session_log_status, WireType::varint, varint(kSessionStart));
  file_.append(event_record(first_step, proto_bytes(ProtoField::event_session_log, status)));
}

void EventFile::add(int64_t step, const TaggedScalars& scalars) const {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += proto_bytes(ProtoField::summary_value, proto_bytes(ProtoField::value_tag, tag) +
                                                          proto_field(ProtoField::value_simple_value, WireType::fixed32,
                                                                      little_endian(static_cast<float>(value))));
  }
  file_.append(event_record(step, proto_bytes(ProtoField::event_summary, summary)));
}

void write_settings_event(const Path& run, const Json& settings) {
  // Protobuf refuses text that is not UTF-8, as a path may be, and writing JSON mends that.
  const Json mended = Json::parse(to_json_line(settings));
  std::string session;
  for (const auto& [name, value] : mended.items()) {
    session +=
        proto_bytes(ProtoField::session_start_hparams,
                    proto_bytes(ProtoField::map_key, name) + proto_bytes(ProtoField::map_value, proto_setting(value)));
  }
  const std::string plugin =
      proto_bytes(ProtoField::plugin_name, "hparams") +
      proto_bytes(ProtoField::plugin_content, proto_bytes(ProtoField::content_session_start, session));
  // The settings are a value's metadata, and the value itself is a placeholder.
  const std::string zero = proto_field(ProtoField::tensor_dtype, WireType::varint, varint(kFloatType)) +
                           proto_bytes(ProtoField::tensor_float_value, little_endian(0.0F));
  const std::string value =
      proto_bytes(ProtoField::value_tag, "_hparams_/session_start_info") + proto_bytes(ProtoField::value_tensor, zero) +
      proto_bytes(ProtoField::value_metadata, proto_bytes(ProtoField::metadata_plugin_data, plugin));
  const std::string summary = proto_bytes(ProtoField::event_summary, proto_bytes(ProtoField::summary_value, value));
  const Path file = numbered_event_file(run, 0);
  remove_unfinished_writes(file);
  write_file_atomically(file, version_record() + event_record(0, summary));
}

}  // namespace depthroute
