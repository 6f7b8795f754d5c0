#include "checkpoint/safetensors.h"

#include <ATen/ops/arange.h>

#include <bit>
#include <cstring>

#include "base/random.h"
#include "checkpoint/safetensors_header.h"
#include "support/scratch.h"

namespace depthroute {
namespace {

using testing::fails_with;
using testing::Scratch;

std::string file_with(const std::string& header, const std::string& data) {
  std::string length(sizeof(uint64_t), '\0');
  const uint64_t size = header.size();
  std::memcpy(length.data(), &size, sizeof(size));
  return length + header + data;
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, std::string_view offsets) {
  return concat('"', name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets, "}");
}

std::string one_tensor(std::string_view dtype, std::string_view shape, std::string_view offsets, size_t bytes) {
  return file_with("{" + entry("a", dtype, shape, offsets) + "}", std::string(bytes, '\0'));
}

TEST(Safetensors, EveryTypeAndLayoutRoundTrips) {
  const at::Tensor values = at::arange(15, at::kFloat).view({3, 5});
  NamedTensors tensors = {{"transposed", values.t()}, {"scalar", values[1][2]}, {"empty", values.narrow(0, 0, 0)}};
  for (const at::ScalarType dtype : {at::kBool, at::kByte, at::kChar, at::kShort, at::kUInt16, at::kHalf, at::kBFloat16,
                                     at::kInt, at::kUInt32, at::kLong, at::kUInt64, at::kDouble}) {
    tensors.emplace_back(c10::toString(dtype), values.to(dtype));
  }
  const Scratch scratch;
  write_safetensors(scratch / "a", tensors);
  const auto stored = read_safetensors(scratch / "a");
  std::filesystem::remove(scratch / "a");
  ASSERT_EQ(stored.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(stored.at(name).scalar_type(), tensor.scalar_type()) << name;
    EXPECT_TRUE(stored.at(name).to(at::kDouble).equal(tensor.to(at::kDouble))) << name;
  }
}

TEST(Safetensors, UnalignedDataComesBackAligned) {
  const Scratch scratch;
  for (size_t padding = 0; padding < 4; ++padding) {
    const std::string header = "{" + entry("a", "F32", "[1]", "[0,4]") + "}" + std::string(padding, ' ');
    const at::Tensor tensor = read_safetensors(scratch.write("a", file_with(header, {"\0\0\xc0\x3f", 4}))).at("a");
    EXPECT_EQ(std::bit_cast<uintptr_t>(tensor.const_data_ptr()) % sizeof(float), 0);
    EXPECT_EQ(tensor.item<float>(), 1.5);
  }
}

TEST(Safetensors, AFailedWriteKeepsTheOldFile) {
  const Scratch scratch;
  const Path path = scratch.write("a", "old");
  const at::Tensor tensor = at::arange(2, at::kFloat);
  EXPECT_THAT([&] { write_safetensors(path, {{"x", tensor}, {"x", tensor}}); }, fails_with("two tensors named 'x'"));
  EXPECT_EQ(read_file(path, 10), "old");
}

TEST(Safetensors, NamesTheFileAndTheFault) {
  const std::string first = "{" + entry("a", "U8", "[2]", "[0,2]") + ",";
  const std::map<std::string, std::string> faults = {
      {"", "truncated"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"PK\3\4 a zip archive", "not a safetensors file"},
      {std::string(8, '\xff') + "{}", "the limit is"},
      {file_with("{}  ", "").substr(0, 11), "ends inside its header"},
      {file_with("{\"a\":", ""), "invalid JSON"},
      {file_with("{\"a\":" + std::string(100'000, '['), ""), "nested"},
      {file_with("{\"a\":1}", ""), "tensor 'a' has no dtype"},
      {one_tensor("F8_E4M3", "[1]", "[0,1]", 1), "type F8_E4M3"},
      {one_tensor("F32", "[-1]", "[0,4]", 4), "no valid shape"},
      {one_tensor("F32", "[4294967296,4294967296]", "[0,0]", 0), "impossibly large"},
      {one_tensor("F32", "[0,18446744073709551615]", "[0,0]", 0), "impossibly large"},
      {one_tensor("F32", "[1]", "[4,0]", 4), "no valid data_offsets"},
      {one_tensor("F32", "[2]", "[0,4]", 4), "its shape needs 8"},
      {one_tensor("F32", "[1]", "[0,4]", 3), "truncated"},
      {one_tensor("F32", "[1]", "[0,4]", 5), "stray bytes"},
      {file_with(first + entry("b", "U8", "[2]", "[1,3]") + "}", "123"), "'b' overlaps"},
      {file_with(first + entry("b", "U8", "[2]", "[3,5]") + "}", "12345"), "'b' follows a gap"}};
  const Scratch scratch;
  for (const auto& [bytes, message] : faults) {
    const Path path = scratch.write("bad.safetensors", bytes);
    EXPECT_THAT([&] { read_safetensors(path); }, ::testing::AllOf(fails_with("bad.safetensors"), fails_with(message)));
  }
}

TEST(Safetensors, AMangledHeaderIsRefusedOrStaysInsideTheFile) {
  const std::string header =
      format_safetensors_header({{"a", at::kFloat, {2, 3}, 0, 24}, {"b", at::kHalf, {}, 24, 26}});
  const std::string_view noise = "0123456789-[]{},:\"e. \xff";
  Random random(1);
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string file = header + std::string(26, '\0');
    file[random.below(std::ssize(header))] = noise[random.below(std::ssize(noise))];
    try {
      const SafetensorsHeader parsed = parse_safetensors_header(file, "file");
      for (const TensorEntry& tensor : parsed.entries) ASSERT_LE(parsed.data_start + tensor.end, file.size());
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 3000);
}

}  // namespace
}  // namespace depthroute
