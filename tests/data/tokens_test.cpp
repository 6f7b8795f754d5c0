#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "base/random.h"
#include "data/dataset.h"
#include "data/prepare/shard_writer.h"
#include "data/row_order.h"
#include "data/token_file.h"
#include "support/scratch.h"
#include "support/token_files.h"

namespace depthroute {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using testing::fails_with;
using testing::megatron_index;
using testing::npy_header;
using testing::raw;
using testing::Scratch;

std::string header(int32_t magic, int32_t version, int32_t count) {
  std::vector<int32_t> fields{magic, version, count};
  fields.resize(256);
  return raw(fields);
}

std::string narrow_file(const std::vector<uint16_t>& ids) { return header(20240520, 1, std::ssize(ids)) + raw(ids); }
std::string wide_file(const std::vector<int32_t>& ids) { return header(20240801, 7, std::ssize(ids)) + raw(ids); }

template <typename Id>
std::vector<Id> count_to(size_t count) {
  std::vector<Id> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

std::vector<int64_t> all_of(const TokenSequence& tokens) {
  std::vector<int64_t> ids(tokens.size());
  tokens.read(0, ids);
  return ids;
}

class Tokens : public ::testing::Test {
 protected:
  TokenSequence open(const std::string& bytes, std::string_view name = "t.bin") const {
    std::filesystem::remove(scratch / name);  // an earlier sequence may still map it
    return TokenSequence({scratch.write(name, bytes)});
  }
  auto opening(const std::string& bytes, std::string_view name = "t.bin") const {
    return [=, this] { open(bytes, name); };
  }

  Scratch scratch;
};

TEST_F(Tokens, ReadsBothHeadersAndNanoGpt) {
  EXPECT_THAT(all_of(open(narrow_file({1, 65535}))), ElementsAre(1, 65535));
  EXPECT_THAT(all_of(open(wide_file({1, 151935}))), ElementsAre(1, 151935));
  EXPECT_THAT(all_of(open(raw(count_to<uint16_t>(900)), "train.bin")), ElementsAreArray(count_to<int64_t>(900)));
}

TEST_F(Tokens, RefusesDamagedFilesByName) {
  const std::string good = narrow_file({1, 2, 3});
  EXPECT_THAT(opening(""), fails_with("t.bin is empty"));
  EXPECT_THAT(opening(good.substr(0, 100)), fails_with("t.bin is truncated"));
  EXPECT_THAT(opening(good.substr(0, good.size() - 1)), fails_with("promises 3 tokens, but it holds 2"));
  EXPECT_THAT(opening(good + good), fails_with("t.bin is longer than its header says"));
  EXPECT_THAT(opening(header(20240520, 2, 0)), fails_with("version 2"));
  EXPECT_THAT(opening(header(20240520, 1, -1)), fails_with("negative"));
}

TEST_F(Tokens, TakesAHeaderlessFileOnlyWhenNothingSpeaksAgainstIt) {
  EXPECT_THAT(opening(raw(count_to<uint16_t>(900))), fails_with("t.bin is not a token file"));
  EXPECT_THAT(opening(std::string(100, 'a'), "train.bin"), fails_with("is not a token file"));
  EXPECT_THAT(opening(raw(count_to<int32_t>(900)), "train.bin"), fails_with("32- or 64-bit"));
  EXPECT_THAT(opening(raw(count_to<int64_t>(900)), "train.bin"), fails_with("32- or 64-bit"));
  EXPECT_THAT(opening(header(20240326, 3, 1) + "ab", "train.bin"), fails_with("unknown magic number 20240326"));
  EXPECT_THAT(opening(raw(count_to<uint16_t>(900)) + "x", "val.bin"), fails_with("ends inside a token"));
}

TEST_F(Tokens, NeverMisreadsADamagedHeader) {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string bytes = trial % 2 == 0 ? narrow_file({5, 6, 7}) : wide_file({5, 6, 7});
    const std::string intact = bytes;
    if (trial % 3 == 0) {
      bytes.resize(random.below(1100));
    } else {
      bytes[random.below(12)] = static_cast<char>(random.below(256));
    }
    if (bytes == intact) continue;
    EXPECT_THAT(opening(bytes), fails_with("t.bin"));
  }
}

TEST_F(Tokens, FindsTheFirstTokenOutsideTheVocabulary) {
  open(narrow_file({0, 60})).require_below(61);
  EXPECT_THAT([&] { open(narrow_file({0, 61, 99})).require_below(61); }, fails_with("t.bin: token 61 at position 1"));
  EXPECT_THAT([&] { open(narrow_file({65535})).require_below(65535); }, fails_with("token 65535"));
  EXPECT_THAT([&] { open(wide_file({3, -100})).require_below(99999); }, fails_with("-100 at position 1 is negative"));
}

TEST_F(Tokens, ReadsAnyRangeAcrossShards) {
  const TokenSequence tokens({scratch.write("a", narrow_file({0, 1, 2})), scratch.write("b", narrow_file({})),
                              scratch.write("c", wide_file({3})), scratch.write("d", narrow_file({4, 5}))});
  const auto expected = count_to<int64_t>(6);
  for (size_t start = 0; start <= 6; ++start) {
    for (size_t count = 0; start + count <= 6; ++count) {
      std::vector<int64_t> ids(count);
      tokens.read(start, ids);
      EXPECT_TRUE(std::ranges::equal(ids, std::span(expected).subspan(start, count)));
    }
  }
  std::array<int64_t, 2> two{};
  EXPECT_THAT([&] { tokens.read(5, two); }, fails_with("has 6 tokens"));
  EXPECT_EQ(tokens.name(), scratch.path());
  EXPECT_EQ(tokens.fingerprint(), open(wide_file(count_to<int32_t>(6))).fingerprint());
}

TEST_F(Tokens, FingerprintSeesAnyOneChangeOrSwap) {
  std::vector<uint16_t> ids(9'000'000, 7);
  std::set<uint64_t> fingerprints{open(narrow_file(ids)).fingerprint()};
  for (const size_t at : {0, 20'000, 4'194'304, 8'999'999}) {
    ids[at] = 8;
    EXPECT_TRUE(fingerprints.insert(open(narrow_file(ids)).fingerprint()).second);
  }
  std::swap(ids[0], ids[1]);
  EXPECT_TRUE(fingerprints.insert(open(narrow_file(ids)).fingerprint()).second);
}

TEST_F(Tokens, WriterMatchesTheFormatByteForByte) {
  const auto written = [&](int64_t vocabulary, const std::vector<int32_t>& ids) {
    TokenFileWriter writer(scratch / "w.bin", vocabulary);
    writer.append(ids);
    writer.commit();
    return read_file(scratch / "w.bin", 1 << 24);
  };
  EXPECT_EQ(written(65536, {1, 65535}), narrow_file({1, 65535}));
  EXPECT_EQ(written(65537, {1, 65536}), wide_file({1, 65536}));
  EXPECT_TRUE(written(300'000, count_to<int32_t>(300'000)) == wide_file(count_to<int32_t>(300'000)));
  EXPECT_THAT([&] { written(10, {10}); }, fails_with("outside the vocabulary of 10"));
}

TEST_F(Tokens, ShardsReadBackAsOneSequence) {
  ShardWriter writer(scratch.path(), "x_train", 100, 4);
  writer.append(count_to<int32_t>(8));
  EXPECT_THAT(writer.finish(), ElementsAre("x_train_000000.bin", "x_train_000001.bin"));
  const Dataset dataset = Dataset::open(scratch.path());
  EXPECT_EQ(all_of(dataset.train), count_to<int64_t>(8));
  EXPECT_FALSE(dataset.held_out);
}

TEST_F(Tokens, OpensLlmcFoldersInNumericOrder) {
  scratch.write("web_train_10.bin", narrow_file({3}));
  scratch.write("web_train_9.bin", narrow_file({2}));
  scratch.write("web_val_0.bin", narrow_file({1}));
  scratch.write("._web_train_9.bin", "a resource fork");
  scratch.write("pretrained.bin", "weights");
  const Dataset dataset = Dataset::open(scratch.path());
  EXPECT_THAT(all_of(dataset.train), ElementsAre(2, 3));
  EXPECT_THAT(all_of(*dataset.held_out), ElementsAre(1));
  EXPECT_FALSE(dataset.tokenizer);

  scratch.write("stories_train.bin", narrow_file({4}));
  EXPECT_THAT([&] { Dataset::open(scratch.path()); }, fails_with("more than one data set"));
}

TEST_F(Tokens, OpensNanoGptFoldersAndLoneFiles) {
  EXPECT_THAT([&] { Dataset::open(scratch.path()); }, fails_with("holds no training tokens"));
  scratch.write("train.bin", raw<uint16_t>({1, 2}));
  scratch.write("val.bin", raw<uint16_t>({3}));
  EXPECT_THAT(all_of(*Dataset::open(scratch.path()).held_out), ElementsAre(3));
  EXPECT_FALSE(Dataset::open(scratch / "train.bin").held_out);
  EXPECT_THAT([&] { Dataset::open(scratch / "absent"); }, fails_with("absent: No such file"));
}

std::string npy_file(const std::vector<uint16_t>& ids) {
  return npy_header("<u2", concat("(", ids.size(), ",)")) + raw(ids);
}

TEST_F(Tokens, RefusesArraysThatAreNotTokens) {
  const std::string four = raw<uint16_t>({1, 2, 3, 4});
  EXPECT_THAT(opening(npy_header("|O", "(4,)") + four), fails_with("pickled Python objects"));
  EXPECT_THAT(opening(npy_header("<f2", "(4,)") + four), fails_with("type '<f2', but token ids are integers"));
  EXPECT_THAT(opening(npy_header(">u2", "(4,)") + four), fails_with("big-endian"));
  EXPECT_THAT(opening(npy_header("<u2", "(2, 2)", "True") + four), fails_with("column by column"));
  EXPECT_THAT(opening(npy_header("<u2", "(1, 2, 2)") + four), fails_with("3 dimensions"));
  EXPECT_THAT(opening(npy_header("<u2", "(5,)") + four), fails_with("promises 5 tokens, but it holds 4"));
  EXPECT_THAT(opening(npy_header("<u2", "(3,)") + four), fails_with("longer than its header says"));
  EXPECT_THAT(opening(npy_header("<u2", "(4294967296, 4294967296)")), fails_with("no valid 'shape'"));
  EXPECT_THAT([&] { open(npy_header("|i1", "(1,)") + "\x9C").require_below(256); }, fails_with("-100 at position 0"));
}

TEST_F(Tokens, FindsTheTypeOfAHeaderlessNpy) {
  for (const std::string& bytes :
       {raw(count_to<uint16_t>(900)), raw(count_to<uint32_t>(900)), raw(count_to<uint64_t>(900))}) {
    EXPECT_EQ(all_of(open(bytes, "part-0-00000.npy")), count_to<int64_t>(900));
  }
  EXPECT_THAT(opening(std::string(4096, '\0'), "a.npy"), fails_with("do not show whether they are uint16 or uint32"));
  EXPECT_THAT(opening(npy_file(count_to<uint16_t>(900)).substr(2), "a.npy"), fails_with("a.npy is damaged"));
}

TEST_F(Tokens, SortsNpyShardsIntoSplits) {
  scratch.write("web_train_10.npy", npy_file({3}));
  scratch.write("web_train_9.npy", npy_file({2}));
  scratch.write("web-valid-0.npy", npy_file({1}));
  scratch.write("web_test_0.npy", npy_file({9}));
  for (const Path& data : {scratch.path(), scratch / "web*.npy"}) {
    EXPECT_THAT(all_of(Dataset::open(data).train), ElementsAre(2, 3));
    EXPECT_THAT(all_of(*Dataset::open(data).held_out), ElementsAre(1));
    EXPECT_THAT(all_of(EvaluationData::open(data).tokens), ElementsAre(1));
  }
  EXPECT_THAT(all_of(EvaluationData::open(scratch / "*test*").tokens), ElementsAre(9));
  EXPECT_THAT([&] { Dataset::open(scratch / "*.bin"); }, fails_with("no file matches"));
  scratch.write("mask_train_9.npy", npy_file({0}));
  EXPECT_THAT([&] { Dataset::open(scratch.path()); }, fails_with("(mask_train_*.npy, web_train_*.npy)"));
  // A report opens a run's data again by its name.
  EXPECT_THAT(all_of(Dataset::open(Dataset::open(scratch / "web*").train.name()).train), ElementsAre(2, 3));
  // A folder that was nanoGPT's stays so.
  scratch.write("train.bin", raw<uint16_t>({7}));
  EXPECT_THAT(all_of(Dataset::open(scratch.path()).train), ElementsAre(7));
}

TEST_F(Tokens, AFolderMayNameTheSplit) {
  scratch.write("train/part-0.npy", npy_file({2}));
  scratch.write("val/part-0.npy", npy_file({1}));
  for (const Path& data : {scratch.path(), scratch / "*/*.npy"}) {
    EXPECT_THAT(all_of(Dataset::open(data).train), ElementsAre(2));
    EXPECT_THAT(all_of(*Dataset::open(data).held_out), ElementsAre(1));
  }
}

TEST_F(Tokens, OpensMegatronByAnyOfItsNames) {
  scratch.write("web.v1.bin", raw<int32_t>({70'000, 0, 5, 6, 0}));
  scratch.write("web.v1.idx", megatron_index(4, 4, {2, 0, 3}));
  scratch.write("web.v1/cache/indices.npy", "Megatron's own");
  scratch.write("web.v1_train_indexmap_doc_idx.npy", "and an older one's");
  for (const char* name : {"web.v1", "web.v1.bin", "web.v1.idx", "web.v1.???", "."}) {
    EXPECT_THAT(all_of(Dataset::open(scratch / name).train), ElementsAre(70'000, 0, 5, 6, 0)) << name;
  }
  scratch.write("valid_web.bin", raw<uint16_t>({65535}));
  EXPECT_THAT([&] { Dataset::open(scratch.path()); }, fails_with("has no Megatron .idx beside it"));
  scratch.write("valid_web.idx", megatron_index(8, 2, {1}));
  EXPECT_THAT(all_of(*Dataset::open(scratch.path()).held_out), ElementsAre(65535));
}

TEST_F(Tokens, ChecksMegatronsIndex) {
  const std::string tokens = raw<uint16_t>({1, 2, 3, 4});
  const auto with_index = [&](const std::string& index) {
    scratch.write("t.idx", index);
    return opening(tokens);
  };
  const std::string good = megatron_index(8, 2, {2, 2});
  for (size_t size = 0; size < good.size(); ++size)
    EXPECT_THAT(with_index(good.substr(0, size)), fails_with("t.idx is truncated"));
  EXPECT_THAT(with_index(megatron_index(8, 2, {2, 3})), fails_with("its .idx promises 5 tokens, but it holds 4"));
  EXPECT_THAT(with_index(megatron_index(8, 2, {2})), fails_with("t.bin is longer than its .idx says"));
  EXPECT_THAT(with_index(megatron_index(8, 4, {2, 2})), fails_with("t.idx is damaged at sequence 1"));
  EXPECT_THAT(with_index(megatron_index(7, 4, {2})), fails_with("type code 7"));
}

// The first token of each row of one epoch, over the tokens 0, 1, 2, …
std::vector<int64_t> row_starts(const RowOrder& order, int64_t epoch) {
  std::vector<int64_t> starts;
  std::array<int64_t, 3> row{};
  for (int64_t index = 0; index < order.rows_per_epoch(); ++index) {
    order.read(epoch * order.rows_per_epoch() + index, row);
    EXPECT_THAT(row, ElementsAre(row[0], row[0] + 1, row[0] + 2));
    starts.push_back(row[0]);
  }
  return starts;
}

TEST_F(Tokens, UnshuffledRowsOverlapByOneTokenAndWrapAround) {
  const RowOrder order(open(narrow_file(count_to<uint16_t>(8))), 2, std::nullopt);
  EXPECT_THAT(row_starts(order, 0), ElementsAre(0, 2, 4));
  EXPECT_THAT(row_starts(order, 5), ElementsAre(0, 2, 4));
  EXPECT_THAT([&] { RowOrder(open(narrow_file({1, 2})), 2, 0); }, fails_with("t.bin has too little data: 2 tokens"));
}

TEST_F(Tokens, EachEpochVisitsEveryRowOnce) {
  for (const int64_t rows : {1, 2, 3, 63, 64, 65, 257, 1000}) {
    const TokenSequence tokens = open(narrow_file(count_to<uint16_t>(2 * rows + 1)));
    std::vector<int64_t> starts = row_starts(RowOrder(tokens, 2, 7), 3);
    std::ranges::sort(starts);
    EXPECT_EQ(starts, row_starts(RowOrder(tokens, 2, std::nullopt), 0));
  }
}

TEST_F(Tokens, OrderDependsOnTheSeedAndTheEpochAndNeverChanges) {
  const TokenSequence tokens = open(narrow_file(count_to<uint16_t>(21)));
  // Stored runs resume from a position in this order.
  EXPECT_THAT(row_starts(RowOrder(tokens, 2, 0), 0), ElementsAre(8, 18, 16, 6, 10, 4, 2, 12, 14, 0));
  std::set<std::vector<int64_t>> orders;
  for (const uint64_t seed : {0, 1, 2}) {
    for (const int64_t epoch : {0, 1, 2}) orders.insert(row_starts(RowOrder(tokens, 2, seed), epoch));
  }
  EXPECT_EQ(orders.size(), 9);
}

}  // namespace
}  // namespace depthroute
