#include "text/bpe_trainer.h"

#include "base/error.h"
#include "text/merge_learner.h"
#include "text/pre_tokenizer.h"
#include "text/tokenizer_files.h"
#include "text/tokenizer_json.h"
#include "text/word_counts.h"

namespace depthroute {
namespace {

constexpr int64_t kFixedTokens = 257;  // the bytes and <|endoftext|>
constexpr int64_t kLargestVocabulary = 1 << 20;
// Room for about a million distinct words.
constexpr size_t kWordBytes = 8 << 20;

}  // namespace

struct BpeTrainer::State {
  text::Pattern end_of_text = text::Pattern::literal("<|endoftext|>");
  text::PreTokenizer pre_tokenizer{.steps = {text::byte_level_split()}};
  text::WordCounts words{kWordBytes};
};

BpeTrainer::BpeTrainer() : state_(std::make_unique<State>()) {}

BpeTrainer::~BpeTrainer() = default;

void BpeTrainer::add(std::string_view text, bool with_special) {
  state_->end_of_text.segment(text, [&](std::string_view part, bool matched) {
    if (matched && with_special) return;
    state_->pre_tokenizer.split(part, /*at_start=*/true, [this](std::string_view word) { state_->words.add(word); });
  });
}

Tokenizer BpeTrainer::train(int64_t vocabulary) {
  require(vocabulary >= kFixedTokens && vocabulary <= kLargestVocabulary, "cannot train a vocabulary of ", vocabulary,
          " tokens: it must have between ", kFixedTokens, " and ", kLargestVocabulary);
  const std::vector<text::Merge> merges = text::learn_merges(state_->words.counts(), vocabulary - kFixedTokens);
  // Reading back what will be saved keeps a trained tokenizer and its files from ever differing.
  return text::tokenizer_from_files({{text::kTokenizerFile, text::write_byte_level_tokenizer_json(merges)}},
                                    text::kTokenizerFile);
}

}  // namespace depthroute
