#include <sys/stat.h>
#define ZLIB_CONST
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <array>
#include <functional>
#include <utility>

#include "data/corpus/corpus_reader.h"
#include "data/corpus/decompress.h"
#include "data/corpus/glob.h"
#include "data/corpus/json_values.h"
#include "support/scratch.h"
#include "support/trickle.h"

namespace depthroute {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::HasSubstr;
using testing::Scratch;
using testing::trickle;
using Texts = std::vector<std::string>;

std::string gzip(const std::string& text) {
  z_stream stream{};
  deflateInit2(&stream, 6, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string zstd(const std::string& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 3));
  return packed;
}

std::string xz(const std::string& text) {
  std::string packed(lzma_stream_buffer_bound(text.size()), '\0');
  size_t size = 0;
  EXPECT_EQ(lzma_easy_buffer_encode(0, LZMA_CHECK_CRC64, nullptr, reinterpret_cast<const uint8_t*>(text.data()),
                                    text.size(), reinterpret_cast<uint8_t*>(packed.data()), &size, packed.size()),
            LZMA_OK);
  return packed.substr(0, size);
}

std::string unpack(const std::string& bytes, int64_t most_at_once) {
  const auto source = decompressed(trickle(bytes, most_at_once));
  std::string text;
  std::array<char, 1000> buffer{};
  while (const size_t count = source->read(buffer)) text.append(buffer.data(), count);
  return text;
}

TEST(Decompress, ReadsJoinedStreamsHoweverTheyArrive) {
  const std::string text(200'000, 'a');
  const std::string zeros(512, '\0');
  for (const auto pack : {gzip, xz, zstd}) {
    for (const int64_t most : {1, 7, 100'000})
      EXPECT_TRUE(unpack(concat(pack(text), pack(""), zeros, pack("b"), zeros), most) == text + "b");
  }
  EXPECT_EQ(unpack("ab", 1), "ab");
}

TEST(Decompress, RefusesEveryTruncationAndTrailingRubbish) {
  for (const auto pack : {gzip, xz, zstd}) {
    const std::string packed = pack("some text, some text, some text");
    for (size_t size = 6; size < packed.size(); ++size) {
      EXPECT_THAT([&] { unpack(packed.substr(0, size), 9); }, fails_with("input is truncated"));
    }
    EXPECT_THAT([&] { unpack(packed + "rubbish, and more of it", 9); }, fails_with("cannot decompress input"));
  }
}

TEST(Decompress, ChecksTheChecksumOfXz) {
  std::string packed = xz("too short to compress");
  packed[packed.find("short")] = 'S';
  EXPECT_THAT([&] { unpack(packed, 9); }, fails_with("cannot decompress input: its compressed data is damaged"));
}

TEST(Glob, MatchesTheEndOfAPathAtAnyDepth) {
  EXPECT_TRUE(Glob("*.py").matches("/lib/json/tool.py"));
  EXPECT_TRUE(Glob("test/").matches("lib/test"));
  EXPECT_TRUE(Glob("./json/*.py").matches("lib/json/tool.py"));
  EXPECT_TRUE(Glob("*/test/*").matches("lib/test/a.py"));
  EXPECT_TRUE(Glob("**/test/**").matches("lib/test/data"));
  EXPECT_TRUE(Glob("docs/**/*.md").matches("docs/a.md"));
  EXPECT_TRUE(Glob("docs/**/*.md").matches("docs/a/b/c.md"));
  EXPECT_TRUE(Glob("**/*.py").matches("main.py"));
  EXPECT_TRUE(Glob("**").matches("main.py"));
  EXPECT_FALSE(Glob("test").matches("lib/unittest"));
  EXPECT_FALSE(Glob("*test*").matches("/tmp/pytest/a.py"));
  EXPECT_FALSE(Glob("json/*.py").matches("json/sub/tool.py"));
}

Texts json_values(const std::string& text, int64_t most_at_once) {
  TextReader reader(trickle(text, most_at_once));
  JsonValueReader values(reader);
  Texts found;
  for (std::string value; values.next(value);) found.push_back(value);
  return found;
}

TEST(JsonValues, FindsEachValueWhateverItsStringsHold) {
  const Texts pool{R"({"a":"}]\"\\"})", "{\n \"a\": [1, {\"b\": \"[\"}]\n}", "{}", R"("a, b")", "-1.5", "[[],2]"};
  Random random(1);
  for (int trial = 0; trial < 100; ++trial) {
    Texts values;
    std::string text = " [";
    for (int64_t left = random.below(6); left > 0; --left) {
      values.push_back(pool[random.below(std::ssize(pool))]);
      text += values.back() + (left > 1 ? std::array{",", " ,\n"}[random.below(2)] : "");
    }
    EXPECT_EQ(json_values(text + "]\n", 1 + random.below(20)), values);
    text.resize(2 + random.below(std::ssize(text) - 1));
    EXPECT_THAT([&] { json_values(text, 20); }, fails_with("input is truncated"));
  }
}

class Corpus : public ::testing::Test, public DocumentSink {
 protected:
  Texts read(const Texts& inputs, const FileFilter& filter = {}, const std::string& field = "text") {
    documents_.clear();
    current_.clear();
    Tally tally;
    read_corpus(list_corpus_files(inputs, filter, tally), {.text = field}, *this, tally, encoding);
    ::testing::internal::CaptureStderr();
    tally.report();
    notices = ::testing::internal::GetCapturedStderr();
    return std::exchange(documents_, {});
  }
  Texts read_one(std::string_view name, std::string_view bytes) { return read({scratch.write(name, bytes)}); }
  auto reading(const std::string& name, const std::string& bytes) {
    return [=, this] { read_one(name, bytes); };
  }

  auto reading_all() {
    return [this] { read({scratch.path()}); };
  }

  Scratch scratch;
  std::string notices;
  Encoding encoding;
  std::function<void()> on_text = [] {};

 private:
  void append(std::string_view text) override {
    current_ += text;
    on_text();
  }
  void end_document(const std::string& /*domain*/) override { documents_.push_back(std::exchange(current_, {})); }
  void mark() override { marked_ = documents_.size(); }
  void rewind() override {
    documents_.resize(marked_);
    current_.clear();
  }

  std::string current_;
  Texts documents_;
  size_t marked_ = 0;
};

TEST_F(Corpus, ATextFileIsOneDocumentHoweverItWasSaved) {
  for (const std::string& saved :
       {"  a\n\nb\n"s, "  a\n\nb"s, "\xEF\xBB\xBF\r\n \r\n  a\r\n\r\nb\r\n\r\n"s, "\xFF\xFE \0 \0a\0\n\0\n\0b\0"s,
        gzip("  a\n\nb"), xz("  a\n\nb"), zstd("  a\n\nb")}) {
    EXPECT_THAT(read_one("a.txt", saved), ElementsAre("  a\n\nb\n"));
  }
}

TEST_F(Corpus, KeepsSpaceThatSpansBlocks) {
  const std::string gap(200'000, '\n');
  EXPECT_TRUE(read_one("a.txt", gap + " a" + gap + "b" + gap) == Texts{" a" + gap + "b\n"});
}

TEST_F(Corpus, ReadsJsonInEveryLayoutUnderAnyName) {
  const std::string lines =
      "{\"id\": 1, \"text\": \"a\\n\"}\r\n\n{\"text\": \" \"}\n{\"text\": null}\n{\"text\": \"\\u00e9\"}";
  const std::string array = "[\n  {\"text\": \"a\\n\"},\n  {\"text\": \"é\"}\n]";
  const std::string indented = "{\n  \"text\": \"a\\n\"\n}\n{\n  \"text\": \"é\"\n}\n";
  for (const char* name : {"a.jsonl", "A.JSON", "a.txt", "a"}) {
    EXPECT_THAT(read_one(name, array), ElementsAre("a\n", "é")) << name;
    EXPECT_THAT(read_one(name, lines), ElementsAre("a\n", "é")) << name;
    EXPECT_THAT(notices, HasSubstr(":3 and 1 more: skipped as blank"));
  }
  EXPECT_THAT(read_one("a.jsonl", indented), ElementsAre("a\n", "é"));
  EXPECT_THAT(read_one("a.json.gz", gzip(indented)), ElementsAre("a\n", "é"));
  EXPECT_THAT(read({scratch.write("b.jsonl", R"({"body": "b"})")}, {}, "body"), ElementsAre("b"));
  EXPECT_THAT(read_one("a.txt", "{\"Hello,\" she said}"), ElementsAre("{\"Hello,\" she said}\n"));
}

TEST_F(Corpus, ReportsABadRowWithItsFileAndLine) {
  const std::string good = "{\"text\": \"a\"}\n\n";
  EXPECT_THAT(reading("a.jsonl", good + "{\"text\": \"b"), fails_with("a.jsonl:3: invalid JSON"));
  EXPECT_THAT(reading("a.jsonl", good + "[1]"), fails_with("a.jsonl:3: expected a JSON object"));
  EXPECT_THAT(reading("a.jsonl", good + "{\"text\": 5}"), fails_with("a.jsonl:3: 'text' must be a string"));
  EXPECT_THAT(reading("a.jsonl", good + "{\"body\": \"b\"}"), fails_with(":3: no field 'text' (it has 'body')"));
  EXPECT_THAT(reading("a.json", "[{\"text\": \"a\"},\n{\"text\": x}]"), fails_with("a.json:2: invalid JSON"));
  EXPECT_THAT(reading("a", "{\"score\": None}\n" + good), fails_with("a:1: invalid JSON"));
}

TEST_F(Corpus, RecordsInAFolderAreNeitherProseNorDropped) {
  scratch.write("part-0.gz", gzip("{\"content\": \"a\"}\n"));
  scratch.write("part-1.json.gz", gzip("{\"text\": \"" + std::string(99, 'b') + "\"}\n"));
  EXPECT_THAT(read({scratch.path()}), ElementsAre(std::string(99, 'b')));
  EXPECT_THAT(notices, HasSubstr("part-0.gz:1: skipped as JSON without the text field"));
  scratch.write("part-2.json.gz", gzip("{\"text\": \"c\"}\n{\"text\": "));
  EXPECT_THAT([&] { read({scratch.path()}); }, fails_with("part-2.json.gz:2: invalid JSON"));
}

TEST_F(Corpus, ReadsCsvHoweverItWasSaved) {
  const Texts saved{"id,text\n1,\"a, \"\"b\"\"\nc\"\n2,NA\n3, 007\n",
                    "\xEF\xBB\xBFsep=;\r\nText ;id;\r\n\"a, \"\"b\"\"\r\nc\";1;\r\n;;\r\n \r\nNA;2;\r\n 007;3;",
                    "\"a,b,c\"\t\"text\"\r1\t\"a, \"\"b\"\"\rc\"\r2\tNA\r3\t 007\r",
                    "id, text\n1, \"a, \"\"b\"\"\nc\"\n2, NA\n3, \" 007\"\n"};
  for (const std::string& bytes : saved) {
    EXPECT_THAT(read_one("a.csv", bytes), ElementsAre("a, \"b\"\nc", "NA", " 007")) << bytes;
  }
  EXPECT_THAT(read_one("a.csv", "text\na, b; c\n\"d\ne\"\n"), ElementsAre("a, b; c", "d\ne"));
  EXPECT_THAT(read_one("a.tsv", "id\ttext\n1\t\"Hi,\" I said\n2\t\"a\n"), ElementsAre("\"Hi,\" I said", "\"a"));
  EXPECT_THAT(read_one("a.csv", "text\nstray\0 zero"s), ElementsAre("stray\0 zero"s));
  const std::string huge = std::string(3'000'000, 'a') + "\n" + std::string(3'000'000, 'b');
  EXPECT_TRUE(read_one("a.CSV.xz", xz("text,id\n\"" + huge + "\",1\nc,2\n")) == (Texts{huge, "c"}));
  EXPECT_THAT(reading("a.csv", "text\ncaf\xE9\n"), fails_with("a.csv:2: the text is not UTF-8"));
  encoding = "cp1252";
  EXPECT_THAT(read_one("a.csv", "text\ncaf\xE9\n"), ElementsAre("café"));
}

TEST_F(Corpus, ReportsABadCsvRowWithItsLine) {
  const std::string good = "id,text\n1,\"a\nb\"\n";
  EXPECT_THAT(reading("a.csv", good + "2,c, d\n"), fails_with("a.csv:4: the header has 2 columns, but this row has 3"));
  EXPECT_THAT(reading("a.csv", good + "2"), fails_with("a.csv:4: the header has 2 columns, but this row has 1"));
  EXPECT_THAT(reading("a.csv", good + "2,\"c\n3,d\n"), fails_with("a.csv:4: a quote is never closed"));
  EXPECT_THAT(reading("a.csv", good + "2,\"c\" d\n"), fails_with("a.csv:4: text follows a closing quote"));
  EXPECT_THAT(reading("a.csv", good + "2," + std::string(99'000, 'c') + std::string(9000, '\0')),
              fails_with("zero bytes"));
  EXPECT_THAT(reading("a.csv", "id;body\n1;a\n"), fails_with("no column 'text' (it has 'id', 'body')"));
  EXPECT_THAT(reading("a.csv", "text,text\na,b\n"), fails_with("2 columns are named 'text'"));
}

TEST_F(Corpus, ATableWithoutTextInAFolderIsSkipped) {
  scratch.write("labels.csv", "id,label\n1,caf\xE9\n");
  scratch.write("test.csv", "text\nheld back\n");
  scratch.write("train.csv", "text\n" + std::string(99, 'a'));
  EXPECT_THAT(read({scratch.path()}), ElementsAre(std::string(99, 'a')));
  EXPECT_THAT(notices, HasSubstr("labels.csv: skipped as a table without the column 'text'"));
}

TEST_F(Corpus, RefusesANamedFileThatIsNotText) {
  EXPECT_THAT(reading("a.tar.xz", xz("a.txt")), fails_with("a.tar.xz as text: it is an archive"));
  EXPECT_THAT(reading("a.arrow.gz", gzip("ARROW1\0\0"s)), fails_with("it is a compressed Arrow file"));
  EXPECT_THAT(reading("a.png", "\x89PNG\0\0\0"s), fails_with("it is binary data"));
  EXPECT_THAT(reading("a.txt", std::string(100, '\xE0')), fails_with("a.txt:1: the text is not UTF-8"));
  EXPECT_THAT(reading("a.txt", std::string(100'000, 'a') + '\0'), fails_with("goes on as binary data"));
}

TEST_F(Corpus, AnotherEncodingIsNamedOrRefused) {
  scratch.write("a.txt", "Za\xBF\xF3\xB3\xE6");
  scratch.write("logo.png", "\x89PNG\r\n\x1A\n\0\0"s);
  EXPECT_THAT(reading_all(), fails_with("--encoding"));
  encoding = "cp1250";
  EXPECT_THAT(read({scratch.path()}), ElementsAre("Zażółć\n"));
}

TEST_F(Corpus, NoDamagedFileOrPlaceholderIsSkipped) {
  scratch.write("book.txt", std::string(500'000, 'a'));
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
  const std::vector<std::array<std::string, 3>> cases{
      {"a.txt.gz", gzip("some text").substr(0, 20), "a.txt.gz is truncated"},
      {"a.txt.gz", "", "a.txt.gz is truncated"},
      {"a.md", std::string(100'000, 'a') + '\0', "a.md is damaged"},
      {"a.jsonl", std::string(100, '\0'), "a.jsonl is binary data"},
      {"a.txt", "a\0b\0"s, "--encoding utf-16le"},
      {"a.json", R"([{"text": "a"}, {"te)", "a.json:1: invalid JSON"},
      {"a.json", "{\"id\": 1}\n{\"text\": \"a\"}\n", "a.json:1: no field 'text'"},
      {"a.txt", pointer, "a.txt is a Git LFS pointer"},
      {"a.parquet", pointer, "a.parquet is a Git LFS pointer"},
      {"a.txt", "<!DOCTYPE html>\n<title>Not found</title>", "a.txt is a web page"},
      {"a.txt.part", "some text", "is an unfinished download"}};
  for (const auto& [name, bytes, message] : cases) {
    scratch.write(name, bytes);
    EXPECT_THAT(reading_all(), fails_with(message));
    EXPECT_EQ(read({scratch.path()}, {.include = {}, .exclude = {name}}).size(), 1);
    std::filesystem::remove(scratch / name);
  }
  std::filesystem::create_symlink("nowhere", scratch / "a.jsonl");
  EXPECT_THAT(reading_all(), fails_with("a.jsonl is a broken link"));
}

TEST_F(Corpus, WhatLiesBesideAnUnreadCorpusDoesNotPassForIt) {
  scratch.write("README.md", "About the data");
  scratch.write("rows.jsonl", "");
  EXPECT_THAT(reading_all(), fails_with("rows.jsonl (0 B) is blank"));
  scratch.write("notes.txt", "Some notes");
  scratch.write("photo.jpg", std::string(9000, '\0'));
  EXPECT_EQ(read({scratch.path()}).size(), 2);
  scratch.write("rows.zip", std::string(100, 'z'));
  EXPECT_THAT(reading_all(), fails_with("rows.zip (100 B) is an archive"));
}

TEST_F(Corpus, ACopyInAnotherFormatIsReadOnce) {
  scratch.write("a.jsonl", R"({"text": "a"})");
  scratch.write("a.jsonl.gz", gzip(R"({"text": "a"})"));
  scratch.write("a.txt", "other");
  EXPECT_THAT(read({scratch.path()}), ElementsAre("a", "other\n"));
}

TEST_F(Corpus, AFileThatShrinksWhileItIsReadIsAnError) {
  const Path book = scratch.write("book.txt", std::string(500'000, 'a'));
  on_text = [&] { std::filesystem::resize_file(book, 200'000); };
  EXPECT_THAT(reading_all(), fails_with("book.txt changed while"));
}

TEST_F(Corpus, ALinkDoesNotOpenAHiddenFolder) {
  for (const char* name : {".cache/set/a.txt", ".cache/blobs/1", ".cache/set/.git/config", ".private/keys/id"})
    scratch.write(name, name);
  const Path folder = scratch / ".cache/set";
  std::filesystem::create_symlink("../blobs/1", folder / "b.txt");
  std::filesystem::create_symlink(".git", folder / "git");
  std::filesystem::create_symlink(scratch / ".private/keys", folder / "keys");
  std::filesystem::create_symlink("../../.private/keys/id", folder / "id.txt");
  EXPECT_THAT(read({folder}), ElementsAre(".cache/set/a.txt\n", ".cache/blobs/1\n"));
  EXPECT_THAT(read({folder / "keys"}), ElementsAre(".private/keys/id\n"));
}

// The names of the files that are listed.
Texts chosen_of(const Texts& names, const std::optional<std::string>& split = {}, bool as_inputs = false) {
  const Scratch scratch;
  Texts inputs;
  for (const std::string& name : names) inputs.push_back(scratch.write(name, name));
  if (!as_inputs) inputs = {scratch.path()};
  Tally tally;
  Texts chosen;
  for (const CorpusFile& file : list_corpus_files(inputs, {.include = {}, .exclude = {}, .split = split}, tally)) {
    chosen.push_back(file.path.lexically_relative(scratch.path()));
  }
  return chosen;
}

TEST(Splits, AFoldersValidationAndTestFilesAreLeftOut) {
  EXPECT_THAT(chosen_of({"train.jsonl", "dev.jsonl", "Test-0.parquet", "more.jsonl"}),
              ElementsAre("more.jsonl", "train.jsonl"));
  EXPECT_THAT(chosen_of({"wiki.train.raw", "wiki.valid.raw", "wiki.test.raw"}), ElementsAre("wiki.train.raw"));
  EXPECT_THAT(chosen_of({"train/a.md", "test/train-tickets.md", "load.py"}), ElementsAre("load.py", "train/a.md"));
  EXPECT_THAT(chosen_of({"pre-training/0.jsonl", "pre-training/val.jsonl"}), ElementsAre("pre-training/0.jsonl"));
  EXPECT_THAT(chosen_of({"split=train/0.parquet", "split=test/0.parquet"}), ElementsAre("split=train/0.parquet"));
  EXPECT_THAT(chosen_of({"train.txt", "val.txt", "test.txt"}, "validation"), ElementsAre("val.txt"));
  EXPECT_THAT(chosen_of({"train.txt", "test.txt"}, "all"), ElementsAre("test.txt", "train.txt"));
}

TEST(Splits, BooksAndSourceTreesHaveNone) {
  EXPECT_EQ(chosen_of({"night-train.txt", "the-test-of-time.txt", "latest.txt"}).size(), 3);
  EXPECT_EQ(chosen_of({"train.py", "test.py", "test/a.txt", "test/a.json", "requirements-dev.txt"}).size(), 5);
  EXPECT_EQ(chosen_of({"test-0.jsonl", "test-1.jsonl"}).size(), 2);
  EXPECT_THAT([] { chosen_of({"a.txt"}, "train"); }, fails_with("--split has nothing to choose from"));
}

TEST(Splits, TheUserChoosesWhereNamesLeaveDoubt) {
  EXPECT_THAT([] { chosen_of({"00.jsonl", "test.jsonl"}); }, fails_with("test.jsonl is named like a test split"));
  EXPECT_THAT(chosen_of({"00.jsonl", "test.jsonl"}, "train"), ElementsAre("00.jsonl"));
  EXPECT_THAT([] { chosen_of({"test.txt", "train.txt"}, {}, true); }, fails_with("--split train to leave it out"));
  EXPECT_THAT(chosen_of({"test.txt", "train.txt"}, "train", true), ElementsAre("train.txt"));
}

TEST(DomainName, IsTheSameInEveryUnicodeForm) {
  EXPECT_EQ(domain_name(" cafe\u0301\n"), "caf\u00E9");
  EXPECT_EQ(domain_name("\t"), "(none)");
}

TEST_F(Corpus, WalksFoldersInOrderAndCountsWhatItSkips) {
  for (const char* name : {"b.txt", "a/z.txt", "a/b/c.txt", ".git/x", ".hidden"}) scratch.write(name, name);
  scratch.write("logo.png", "\0\0\0"s);
  scratch.write("package.json", "{\n\"a\": {\"text\": 1}}");
  scratch.write("rows.json", R"({"text": "row"})");
  std::filesystem::create_symlink("..", scratch / "a/up");
  std::filesystem::create_symlink("nowhere", scratch / "broken");
  ASSERT_EQ(mkfifo((scratch / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(read({scratch.path(), scratch / "b.txt"}), ElementsAre("a/b/c.txt\n", "a/z.txt\n", "b.txt\n", "row"));
  EXPECT_THAT(notices, AllOf(HasSubstr(".git and 1 more: skipped as hidden"), HasSubstr("logo.png: skipped as binary"),
                             HasSubstr("up and 1 more: skipped as already read"), HasSubstr("a broken link"),
                             HasSubstr("pipe: skipped"), HasSubstr("package.json:1: skipped as JSON")));
}

TEST_F(Corpus, FiltersByPattern) {
  for (const char* name : {"a.py", "b.md", "docs/c.md", "test/d.py", "unittest/e.py"}) scratch.write(name, name);
  EXPECT_THAT(read({scratch.path()}, {.include = {"*.py", "docs"}, .exclude = {"test"}}),
              ElementsAre("a.py\n", "docs/c.md\n", "unittest/e.py\n"));
  EXPECT_THAT(read({scratch / "a.py", scratch / "b.md"}, {.include = {}, .exclude = {"*.md"}}), ElementsAre("a.py\n"));
}

}  // namespace
}  // namespace depthroute
