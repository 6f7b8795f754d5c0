#include "data/tokens/headerless.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace depthroute {
namespace {

constexpr size_t kLeastBytesToJudge = 64;

// The largest of every second `Half`, which is the high half of a token if tokens are twice as wide.
template <typename Half>
Half largest_high_half(std::string_view start) {
  Half largest = 0;
  for (size_t at = sizeof(Half); at + sizeof(Half) <= start.size(); at += 2 * sizeof(Half)) {
    Half half = 0;
    std::memcpy(&half, &start[at], sizeof half);
    largest = std::max(largest, half);
  }
  return largest;
}

// Wider integers below 2^18, read as uint16, put a tiny number in every second place.
bool looks_wider_than_uint16(std::string_view start) {
  // A vocabulary of four tokens has tiny numbers everywhere.
  return start.size() >= kLeastBytesToJudge && largest_high_half<uint16_t>(start) <= 3 &&
         std::ranges::any_of(start, [](char byte) { return static_cast<unsigned char>(byte) > 3; });
}

bool looks_like_text(std::string_view start) {
  const auto is_control = [](char byte) { return byte >= 0 && byte < ' ' && (byte < '\t' || byte > '\r'); };
  return start.size() >= kLeastBytesToJudge && std::ranges::none_of(start, is_control);
}

bool looks_like_another_format(std::string_view start) {
  // Zip, which .npz and torch.save use; gzip; pickles.
  constexpr std::array kMagic{"PK\x03\x04", "\x1F\x8B\x08", "\x80\x04\x95", "\x80\x05\x95"};
  return looks_like_text(start) ||
         std::ranges::any_of(kMagic, [start](const char* magic) { return start.starts_with(magic); });
}

size_t nanogpt_token_bytes(std::string_view start, const Path& path) {
  constexpr size_t kLlmcHeaderBytes = 1024;
  if (start.size() >= kLlmcHeaderBytes && start.find_first_not_of('\0', 12) >= kLlmcHeaderBytes) {
    int32_t magic = 0;
    std::memcpy(&magic, start.data(), sizeof magic);
    fail(path, " has a header with the unknown magic number ", magic);
  }
  require(!looks_wider_than_uint16(start), path,
          " seems to hold 32- or 64-bit tokens, but a .bin file without a header or an .idx must be uint16");
  return sizeof(uint16_t);
}

// OLMo keeps the type in its own settings, so the tokens have to show it.
size_t olmo_token_bytes(std::string_view start, const Path& path) {
  require(start.find("'descr'") == std::string_view::npos, path, " is damaged: its NumPy header has no magic string");
  if (looks_wider_than_uint16(start)) {
    return largest_high_half<uint32_t>(start) == 0 ? sizeof(uint64_t) : sizeof(uint32_t);
  }
  // As high halves, these would need a vocabulary of over a million.
  require(start.size() >= kLeastBytesToJudge && largest_high_half<uint16_t>(start) >= 16, path,
          " has no NumPy header, and its first tokens do not show whether they are uint16 or uint32; "
          "give it one with numpy.save(NEW, numpy.fromfile(OLD, TYPE))");
  return sizeof(uint16_t);
}

}  // namespace

bool is_named_like_nanogpt(const Path& path) { return path.filename() == "train.bin" || path.filename() == "val.bin"; }

TokenLayout headerless_layout(std::string_view start, const InputFile& file) {
  const Path& path = file.path();
  const bool is_olmo = path.extension() == ".npy";
  require((is_olmo || is_named_like_nanogpt(path)) && !looks_like_another_format(start), path,
          " is not a token file: it has no llm.c or NumPy header, has no Megatron .idx beside it, and is not nanoGPT's "
          "train.bin or val.bin; 'depthroute prepare' turns text into token files");
  const size_t token_bytes = is_olmo ? olmo_token_bytes(start, path) : nanogpt_token_bytes(start, path);
  require(file.size() % token_bytes == 0, path, " is truncated: it ends inside a token");
  return {.offset = 0, .tokens = file.size() / token_bytes, .token_bytes = token_bytes};
}

}  // namespace depthroute
