#include <algorithm>
#include <array>
#include <optional>

#include "data/corpus/corpus_reader.h"
#include "data/corpus/decompress.h"
#include "data/corpus/table_reader.h"
#include "data/dataset.h"
#include "data/manifest.h"
#include "fuzz/targets.h"
#include "infer/rows.h"
#include "support/token_files.h"
#include "text/characters.h"
#include "text/companion_files.h"

namespace depthroute::fuzz {
namespace {

bool is_utf8(std::string_view text) { return text::valid_prefix_length(text) == text.size(); }

bool accepts_tokenizer(std::string_view input, const Path& folder) {
  lay_out(input, folder, {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"});
  const std::string text = split_parts(input, 4).back() + " the e\u0301 12 \xFF<|endoftext|>\n";
  return succeeds([&] {
    const Tokenizer tokenizer = Tokenizer::load(folder);
    for (const Token token : tokenizer.encode_plain(text, /*continues=*/true)) {
      expect(token >= 0 && token < tokenizer.size(), "text gives ids of the vocabulary");
    }
    expect(!tokenizer.difference_from(tokenizer), "a tokenizer is the same as itself");
    StreamingDecoder decoder(tokenizer);
    for (const Token token : tokenizer.encode(text)) expect(is_utf8(decoder.push(token)), "decoded text is UTF-8");
    expect(is_utf8(decoder.finish()), "decoded text is UTF-8");
    succeeds([&] { text::default_chat_template(tokenizer.definition().files); });
  });
}

// The letters' tokenizer, and that with every other component.
std::vector<std::string> tokenizer_seeds(const Path& /*folder*/) {
  const Json letters = read_json_file(fixture("letters/tokenizer.json"));
  const auto changed = [&letters](std::string_view patch) {
    Json json = letters;
    json.merge_patch(parse_json(patch, "seed"));
    return json.dump();
  };
  const std::string split = changed(R"json({"normalizer": {"type": "NFC"}, "model": {"ignore_merges": true},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "pattern": {"Regex": "(?i:'s)|\\p{N}{1,3}| ?[^\\s\\p{L}]+|\\s+(?!\\S)"}, "behavior": "Isolated"},
      {"type": "Split", "pattern": {"String": "."}, "behavior": "MergedWithPrevious", "invert": false},
      {"type": "Split", "pattern": {"Regex": "x*"}, "behavior": "Removed"},
      {"type": "Digits", "individual_digits": true},
      {"type": "ByteLevel", "add_prefix_space": true, "use_regex": false},
      {"type": "Punctuation", "behavior": "Contiguous"}]}})json");
  const std::string pieces = changed(R"json({
    "added_tokens": [{"content": "<s>", "special": true}, {"content": "in", "single_word": true, "normalized": true},
                     {"content": "e ", "lstrip": true, "rstrip": true}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKD"}, {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true,
                      "add_prefix_space": null},
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [38]}},
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
    "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
      {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Metaspace", "replacement": "▁"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"byte_fallback": true, "unk_token": "<unk>", "fuse_unk": true,
              "vocab": {"▁": 35, "<unk>": 36, "<0xFF>": 37}}})json");
  const std::string config =
      R"({"eos_token":"<s>","added_tokens_decoder":{"41":{"content":"<t>","special":true}},)"
      R"("extra_special_tokens":{"a_token":"a"},"chat_template":[{"name":"default","template":""}]})";
  return {letters.dump(), join_parts({split, "", "", "It's 1234.  x"}),
          join_parts({pieces, config, R"({"eos_token":{"content":"<t>"}})", "<s>in  the <t>\uFDFA"})};
}

void read_tokens(const TokenSequence& tokens) {
  std::vector<int64_t> ids(tokens.size());
  tokens.read(0, ids);
  tokens.fingerprint();
  const bool are_small = std::ranges::all_of(ids, [](int64_t id) { return id >= 0 && id < 36; });
  expect(succeeds([&] { tokens.require_below(36); }) == are_small, "a token outside the vocabulary is found");
  for (const Domain& domain : tokens.domains()) read_tokens(domain.tokens);
}

bool opens_as_tokens(const Path& folder) {
  succeeds([&] { read_tokens(EvaluationData::open(folder).tokens); });
  return succeeds([&] {
    const Dataset data = Dataset::open(folder);
    read_tokens(data.train);
    if (data.held_out) read_tokens(*data.held_out);
  });
}

bool accepts_token_files(std::string_view input, const Path& folder) {
  lay_out(input, folder, {Manifest::kFileName, "a_train_0.bin", "a_val_0.bin", "train.bin", "val.bin"});
  return opens_as_tokens(folder);
}

bool accepts_npy(std::string_view input, const Path& folder) {
  lay_out(input, folder, {"a_train_0.npy", "a_val_0.npy"});
  return opens_as_tokens(folder);
}

std::vector<std::string> npy_seeds(const Path& /*folder*/) {
  using testing::npy_header;
  using testing::raw;
  return {
      join_parts({npy_header("<u2", "(3,)") + raw<uint16_t>({1, 35, 2}), npy_header("|i1", "(1, 2)", "True") + "\1\2"}),
      npy_header("<i8", "(2, 2)") + raw<int64_t>({1, 35, 2, 0}), raw(std::vector<uint32_t>(20, 35)),
      raw(std::vector<uint16_t>(40, 35))};
}

bool accepts_megatron(std::string_view input, const Path& folder) {
  lay_out(input, folder, {"a.idx", "a.bin"});
  return opens_as_tokens(folder);
}

std::vector<std::string> megatron_seeds(const Path& /*folder*/) {
  using testing::megatron_index;
  using testing::raw;
  return {join_parts({megatron_index(8, 2, {2, 0, 30}), raw(std::vector<uint16_t>(32, 35))}),
          join_parts({megatron_index(4, 4, {1, 2}), raw<int32_t>({1, 35, 2})})};
}

std::vector<std::string> token_file_seeds(const Path& folder) {
  write_or_remove(folder / "tokenizer.json", read_whole(fixture("letters/tokenizer.json")));
  const auto file_for = [&folder](int64_t vocabulary) {
    TokenFileWriter writer(folder / "seed", vocabulary);
    writer.append(std::vector{1, 35, 2});
    writer.commit();
    return read_whole(folder / "seed");
  };
  const std::string narrow = file_for(36);
  const std::string wide = file_for(100'000);
  const Manifest::Split train{.files = {"a_train_0.bin"}, .documents = 1, .bytes = 2, .tokens = 3};
  const Manifest::Split held_out{.files = {"a_val_0.bin"}, .documents = 1, .bytes = 2, .tokens = 3};
  const Manifest plain{.vocabulary = 36, .train = train, .held_out = held_out};
  Manifest with_domains = plain;
  with_domains.domains = {{"code", train, held_out}, {"prose", train, {}}};
  std::string bare;
  for (char id = 0; id < 36; ++id) bare += {id, '\0'};
  return {join_parts({plain.to_json_line(), narrow, narrow}), join_parts({with_domains.to_json_line(), narrow, wide}),
          join_parts({"", wide, narrow}), join_parts({"", "", "", bare, bare})};
}

class CheckingSink final : public DocumentSink {
 public:
  void append(std::string_view text) override { expect(is_utf8(text), "a document is UTF-8"); }
  void end_document(const std::string& domain) override { expect(is_utf8(domain), "a domain's name is UTF-8"); }
  void mark() override {}
  void rewind() override {}
};

bool accepts_json_lines(std::string_view input, const Path& folder) {
  // pyarrow and zstd read these, and a zstd frame may rightly ask for a window of 2 GiB.
  for (const std::string_view magic : {"PAR1", "ARROW1", "\x28\xB5\x2F\xFD", "\x50\x2A\x4D\x18"}) {
    if (input.find(magic) != std::string_view::npos) return false;
  }
  const auto is_corpus = [&](const char* name, bool named, const RecordFields& fields) {
    write_or_remove(folder / name, input);
    CheckingSink sink;
    Tally tally;
    return succeeds([&] { read_corpus({{.path = folder / name, .named = named}}, fields, sink, tally); });
  };
  is_corpus("rows", true, {});
  is_corpus("rows.json", false, {.domain = "meta.source"});
  const bool is_prepared = is_corpus("rows.jsonl", true, {});

  static const std::optional<Tokenizer> letters = Tokenizer::load(fixture("letters"));
  const bool is_scored = succeeds([&] {
    for (const Row& row : RowEncoder{letters->size(), letters}.read(folder / "rows.jsonl")) {
      for (const Token token : row.tokens) expect(token >= 0 && token < letters->size(), "a row's ids are the model's");
    }
  });
  return is_prepared || is_scored;
}

std::vector<std::string> json_lines_seeds(const Path& /*folder*/) {
  const std::string first = R"({"text":"the \u00e9\ud83d\ude00\n","meta":{"source":"a","score":NaN}})";
  const std::string second = R"({"meta.source":7,"text":"é \ud83d"})";
  std::string wide = "\xFF\xFE";
  for (const char letter : first + "\r\n") wide += {letter, '\0'};
  return {first + "\n" + second + "\n", "\xEF\xBB\xBF" + first + "\r\n\r\n" + second,
          "[\n  " + first + ",\n  " + second + "\n]", wide, "{\"tokens\":[1,2.0,35]}\n{\"text\":\"aé\"}\n"};
}

bool accepts_xz(std::string_view input, const Path& folder) {
  if (!input.starts_with('\xFD')) return false;
  write_or_remove(folder / "a.xz", input);
  return succeeds([&] {
    const auto source = decompressed(open_bytes(folder / "a.xz"));
    for (std::array<char, 100> buffer{}; source->read(buffer) > 0;) {
    }
  });
}

std::vector<std::string> xz_seeds(const Path& /*folder*/) {
  const std::string stream = read_whole(fixture("corpus/rows.jsonl.xz"));
  return {stream, stream + std::string(8, '\0') + stream};
}

// One child process serves every input, since starting Python takes far longer than reading one.
bool reads_table(std::optional<TableReader>& table, TableFormat format, const std::function<void()>& open) {
  if (!table) table.emplace(format, RecordFields{.domain = "meta.source"});
  try {
    open();
    for (Record record; table->next(record);) expect(is_utf8(record.text) && is_utf8(record.domain), "a row is UTF-8");
    return true;
  } catch (const Error& error) {
    // So begins the message for an exception that the script did not expect, and for its death.
    expect(!std::string_view(error.what()).starts_with("reading "), error.what());
    return false;
  }
}

bool accepts_csv(std::string_view input, const Path& folder) {
  // A fault in the encoding would leave the child waiting for text. The target json_lines has those.
  if (input.empty() || !is_utf8(input)) return false;
  static std::optional<TableReader> table;
  write_or_remove(folder / "a.csv", input);
  TextReader text(open_bytes(folder / "a.csv"));
  return reads_table(table, TableFormat::csv, [&] { table->open(text, /*is_column_optional=*/false); });
}

std::vector<std::string> csv_seeds(const Path& /*folder*/) {
  return {"id,text,meta.source\n1,\"a, \"\"é\"\"\nb\",web\n2,NA,\n",
          "sep=;\r\nText; meta.source\r\n\"a;\"; 7;\r\n;\r\n", "meta.source\ttext\nweb\t\"Hi,\" I said\n"};
}

bool accepts_arrow(std::string_view input, const Path& folder) {
  if (input.empty()) return false;
  static std::optional<TableReader> table;
  write_or_remove(folder / "a.arrow", input);
  return reads_table(table, TableFormat::arrow,
                     [&] { table->open({.path = folder / "a.arrow", .bytes = std::ssize(input)}); });
}

std::vector<std::string> arrow_seeds(const Path& /*folder*/) {
  return {read_whole(fixture("corpus/rows.arrow")), read_whole(fixture("corpus/rows.feather"))};
}

}  // namespace

Target tokenizer_target() { return {"tokenizer", accepts_tokenizer, tokenizer_seeds}; }
Target token_files_target() { return {"token_files", accepts_token_files, token_file_seeds}; }
Target npy_target() { return {"npy", accepts_npy, npy_seeds}; }
Target megatron_target() { return {"megatron", accepts_megatron, megatron_seeds}; }
Target json_lines_target() { return {"json_lines", accepts_json_lines, json_lines_seeds}; }
Target xz_target() { return {"xz", accepts_xz, xz_seeds}; }
Target csv_target() { return {"csv", accepts_csv, csv_seeds}; }
Target arrow_target() { return {"arrow", accepts_arrow, arrow_seeds}; }

}  // namespace depthroute::fuzz
