#include "data/prepare/prepare.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/hub.h"
#include "base/machine.h"
#include "base/progress.h"
#include "base/strings.h"
#include "data/corpus/corpus_reader.h"
#include "data/prepare/overlap.h"
#include "data/prepare/passages.h"
#include "data/prepare/token_budget.h"
#include "data/prepare/write_tokens.h"
#include "text/bpe_trainer.h"

namespace depthroute {
namespace {

constexpr int64_t kLeastTextBytes = 256;
constexpr double kDefaultHeldOutShare = 0.05;
constexpr double kDefaultHeldOutMostBytes = 64e6;
constexpr double kTokenizerSampleBytes = 128e6;

std::string percent(double share) { return format_fixed(100 * share, share > 0 && share < 0.001 ? 3 : 1) + "%"; }

std::optional<CorpusEncoder> load_given_tokenizer(const PrepareOptions& options) {
  if (!options.tokenizer) return std::nullopt;
  require(!options.vocabulary, "--vocab trains a new tokenizer and --tokenizer takes an existing one: give only one");
  Tokenizer tokenizer = Tokenizer::load(local_or_downloaded(*options.tokenizer, ModelFiles::tokenizer));
  require(tokenizer.end_of_text().has_value(), "--tokenizer ", *options.tokenizer,
          " has no end-of-text token to put between documents; name one as eos_token in its tokenizer_config.json");
  return CorpusEncoder{tokenizer, options.special_tokens == "ids"};
}

std::string name_inputs(const std::vector<std::string>& inputs) {
  const std::string first = inputs.front() == "-" ? "standard input" : inputs.front();
  return inputs.size() == 1 ? first : concat(first, " and ", inputs.size() - 1, " more");
}

std::vector<std::string> table_row(const std::string& name, const Manifest::Split& split) {
  return {name, format_count(split.documents), format_bytes(split.bytes), format_count(split.tokens)};
}

class Preparation {
 public:
  Preparation(const PrepareOptions& options, std::optional<CorpusEncoder> given, Path folder)
      : options_(&options), given_(std::move(given)), folder_(std::move(folder)) {}

  Manifest run() {
    Tally tally;
    files_ = list_corpus_files(options_->inputs, options_->filter, tally, options_->domain_per_input);
    const bool filtered = !options_->filter.include.empty() || !options_->filter.exclude.empty();
    if (files_.empty()) tally.report();
    require(!files_.empty(), "found no files in ", name_inputs(options_->inputs),
            filtered ? " that pass --include and --exclude" : "");
    // How much text a limit takes is known only once there is a tokenizer, so the first guess may be too low.
    for (int64_t budget = options_->max_tokens.value_or(0);; budget *= 2) {
      const bool has_all = read_text(budget, tally);
      write_splits();
      if (has_all || !falls_short()) break;
      for (const CorpusFile& file : files_) {
        require(file.stamp || file.on_hub, "the text that was read gives fewer tokens than --max-tokens, and ",
                name_inputs({file.input}), " cannot be read again; save it to a file first");
      }
      notify("that is too little text for --max-tokens, so twice as much is read");
    }
    require(manifest_.train.tokens > 0, "too little data: the split leaves no training text in ",
            name_inputs(options_->inputs));
    require(!options_->seed || plan_->cut_documents() < spool_->documents(),
            "--seed has no documents to choose: all are so large that their ends are held out");
    if (manifest_.held_out.bytes > 0) manifest_.overlap = measure_overlap(*spool_, *plan_, manifest_.held_out.bytes);
    encoder_->tokenizer.save(folder_);
    manifest_.write(folder_);
    explain();
    return manifest_;
  }

 private:
  // Returns whether that was all of the inputs.
  bool read_text(int64_t tokens, const Tally& listed) {
    Spool& spool = spool_.emplace(folder_);
    TokenBudget budget(spool, TokenEstimate(tokens, given_ ? &*given_ : nullptr, held_out_share_));
    DocumentSink& sink = options_->max_tokens ? static_cast<DocumentSink&>(budget) : spool;
    Tally tally = listed;
    const size_t begun = read_corpus(files_, options_->fields, sink, tally, options_->encoding);
    tally.report();
    if (sink.is_full()) notify(concat("read enough for --max-tokens in file ", begun, " of ", files_.size()));
    require(spool.documents() > 0, "too little data: found no text in ", name_inputs(options_->inputs));
    require(spool.bytes() >= kLeastTextBytes, "too little data: found ", spool.bytes(), " bytes of text in ",
            name_inputs(options_->inputs), ", and the least is ", kLeastTextBytes);
    return !sink.is_full();
  }

  // Under a limit, both splits come from only as much of the text as the limit needs.
  void write_splits() {
    split_and_choose_tokenizer();
    if (!options_->max_tokens) return write_token_files();
    const CorpusEncoder first = *encoder_;
    const TokenEstimate estimate(*options_->max_tokens, &first, held_out_share_);
    for (int64_t least = kLeastTextBytes;;) {
      spool_->show_only(INT64_MAX);
      spool_->show_only(bytes_needed(*spool_, estimate, least));
      if (spool_->hides_text() || least > kLeastTextBytes) split_and_choose_tokenizer();
      write_token_files();
      if (!falls_short() || !spool_->hides_text()) return;
      const double wanted =
          static_cast<double>(*options_->max_tokens) / static_cast<double>(manifest_.train.tokens + 1);
      least = static_cast<int64_t>(1.03 * wanted * static_cast<double>(spool_->bytes()));
    }
  }

  void split_and_choose_tokenizer() {
    plan_.emplace(*spool_, held_out_share_(spool_->bytes()), static_cast<uint64_t>(options_->seed.value_or(0)));
    encoder_ = given_ ? *given_ : train_tokenizer();
  }

  // Of a huge corpus it sees a sample, spread evenly from the first passage to the last.
  CorpusEncoder train_tokenizer() {
    const bool with_special = options_->special_tokens == "ids";
    const double share = kTokenizerSampleBytes / static_cast<double>(spool_->bytes());
    BpeTrainer trainer;
    Progress progress("training the tokenizer", spool_->bytes());
    PassageReader passages(*spool_, *plan_);
    int64_t seen = 0;
    int64_t sampled = 0;
    while (const std::optional<Passage> passage = passages.next()) {
      if (!passage->held_out && static_cast<double>(sampled) <= share * static_cast<double>(seen)) {
        trainer.add(passage->text, with_special);
        sampled += std::ssize(passage->text);
      }
      seen += std::ssize(passage->text);
      progress.update(seen);
    }
    return {trainer.train(vocabulary()), with_special};
  }

  void write_token_files() {
    for (const Path& earlier : list_folder(folder_)) std::filesystem::remove(earlier);
    const auto threads = static_cast<int>(options_->threads.value_or(available_cores()));
    manifest_ = write_tokens(*spool_, *plan_, *encoder_, folder_, options_->max_tokens.value_or(INT64_MAX), threads);
  }

  int64_t vocabulary() const { return options_->vocabulary.value_or(PrepareOptions::kDefaultVocabulary); }
  bool falls_short() const { return manifest_.train.tokens < options_->max_tokens.value_or(0); }

  void explain() const {
    if (!given_ && manifest_.vocabulary < vocabulary()) {
      warn(concat("the text is too small for --vocab ", vocabulary(), ", so the vocabulary is ", manifest_.vocabulary));
    }
    std::set<std::string> empty;
    for (const CorpusFile& file : files_) {
      if (!file.domain.empty() && std::ranges::count(manifest_.domains, file.domain, &Manifest::Domain::name) == 0)
        empty.insert(file.domain);
    }
    if (!empty.empty())
      warn(concat("these inputs gave no text, and so no domain: ", join({empty.begin(), empty.end()}, ", ")));
    const double asked = held_out_share_(spool_->bytes());
    const double share = static_cast<double>(manifest_.held_out.bytes) / static_cast<double>(spool_->bytes());
    if (const int64_t cut = plan_->cut_documents(); cut == 1) {
      notify(concat("one document is too large to hold out whole, so its last ", percent(asked), " is held out"));
    } else if (cut > 1) {
      notify(concat(format_count(cut), " documents are too large to hold out whole, so the last ", percent(asked),
                    " of each is held out"));
    } else if (share > 1.5 * asked) {
      notify(concat("the documents are few and too short to cut, so ", percent(share), " of the text is held out"));
    }
    if (falls_short())
      warn(concat("all of the text gives ", format_count(manifest_.train.tokens),
                  " training tokens, fewer than --max-tokens"));
  }

  const PrepareOptions* options_;
  std::optional<CorpusEncoder> given_;
  Path folder_;
  TokenEstimate::HeldOutShare held_out_share_ = [this](int64_t bytes) {
    const double most = kDefaultHeldOutMostBytes / static_cast<double>(std::max<int64_t>(1, bytes));
    return options_->held_out.value_or(std::min(kDefaultHeldOutShare, most));
  };
  std::vector<CorpusFile> files_;
  std::optional<Spool> spool_;
  std::optional<SplitPlan> plan_;
  std::optional<CorpusEncoder> encoder_;
  Manifest manifest_;
};

}  // namespace

Manifest prepare(const PrepareOptions& options) {
  require(!options.inputs.empty(), "prepare needs at least one INPUT");
  require(!options.out.empty(), "--out needs the name of a folder");
  require(!options.domain_per_input || !options.fields.domain,
          "give only one of --domain-field and --domain-per-input");
  require(is_absent_or_empty_folder(options.out), "--out ", options.out,
          " already exists and is not an empty folder; choose a new one, or remove it");
  require(!options.seed || options.held_out != 0,
          "--seed chooses the held-out documents, and --held-out 0 leaves none");
  require_known(options.encoding);
  const std::optional<CorpusEncoder> given = load_given_tokenizer(options);
  AtomicFolder folder(options.out);
  Manifest manifest = Preparation(options, given, folder.staging()).run();
  folder.commit();
  return manifest;
}

std::string format_splits(const Manifest& manifest) {
  std::string splits = format_table({"split", "documents", "text", "tokens"},
                                    {table_row("train", manifest.train), table_row("held out", manifest.held_out)});
  if (manifest.overlap)
    splits += concat(percent(*manifest.overlap), " of the held-out text also stands in the training split.\n");
  if (manifest.domains.empty()) return splits;
  std::vector<std::vector<std::string>> rows;
  rows.reserve(manifest.domains.size());
  for (const Manifest::Domain& domain : manifest.domains) {
    rows.push_back({domain.name, format_count(domain.train.tokens), format_count(domain.held_out.tokens)});
  }
  return concat(splits, "\n", format_table({"domain", "training tokens", "held-out tokens"}, rows));
}

}  // namespace depthroute
