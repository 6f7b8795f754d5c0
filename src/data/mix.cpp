#include "data/mix.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <memory>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/own_name.h"
#include "base/strings.h"

namespace depthroute {
namespace {

struct TypedShare {
  Path path;
  double share;
};

// The last = ends the path, which may hold others.
std::optional<TypedShare> read_share(std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == 0 || equals == std::string_view::npos) return std::nullopt;
  const std::optional<double> share = parse_real(text.substr(equals + 1));
  if (!share) return std::nullopt;
  return TypedShare{text.substr(0, equals), *share};
}

// A + or a space divides only after a share, so that c++=1 is one entry, and never within a path that exists.
void add_shares(std::string_view word, std::vector<TypedShare>& shares) {
  const std::optional<TypedShare> whole = read_share(word);
  if (!whole) fail("--mix takes PATH=SHARE for each set, such as web=0.7 code=0.3, not '", word, "'");
  std::error_code absent;
  const bool exists = std::filesystem::exists(whole->path, absent);
  for (size_t at = word.find_first_of("+ "); !exists && at != std::string_view::npos;
       at = word.find_first_of("+ ", at + 1)) {
    if (const std::optional<TypedShare> first = read_share(word.substr(0, at))) {
      shares.push_back(*first);
      return add_shares(word.substr(at + 1), shares);
    }
  }
  shares.push_back(*whole);
}

int64_t weight_of(double share, double total) { return std::llround(share / total * MixEntry::kWhole); }

// A lone file goes by its folder.
std::optional<Tokenizer> tokenizer_of_set(const MixedSet& set) {
  if (set.data.tokenizer || std::filesystem::is_directory(set.path)) return set.data.tokenizer;
  try {
    return Tokenizer::load_if_present(set.path.parent_path());
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<MixEntry> parse_mix(const std::vector<std::string>& words) {
  std::vector<TypedShare> shares;
  for (const std::string& word : words) add_shares(word, shares);
  double total = 0;
  for (const auto& [path, share] : shares) {
    require(share >= 0, "--mix gives ", path, " a negative share");
    total += share;
  }
  require(total > 0, "--mix needs a share above 0");
  require(std::isfinite(total), "the shares of --mix are too large to add up");
  std::vector<MixEntry> entries;
  for (const auto& [path, share] : shares) {
    entries.push_back({path, weight_of(share, total)});
    require(entries.back().weight > 0 || share == 0, "--mix gives ", path,
            " less than a billionth of the rows; raise its share, or write 0");
  }
  return entries;
}

bool is_same_set(const Path& one, const Path& other) {
  std::error_code absent;
  return one == other || std::filesystem::equivalent(one, other, absent);
}

Mix Mix::open(const std::vector<MixEntry>& entries, const std::vector<MixedSet>& opened) {
  Mix mix;
  for (const MixEntry& entry : entries) {
    const auto is_same = [&entry](const MixEntry& other) { return is_same_set(entry.path, other.path); };
    require(std::ranges::none_of(mix.sets, is_same), "--mix names ", entry.path, " twice; give each set one share");
    const std::string name = own_name(entry.path);
    const bool is_unique =
        std::ranges::count(entries, name, [](const MixEntry& other) { return own_name(other.path); }) == 1;
    const auto known = std::ranges::find_if(opened, is_same);
    mix.sets.push_back({entry, is_unique ? name : entry.path.string(),
                        known == opened.end() ? Dataset::open(entry.path) : known->data});
  }
  return mix;
}

void Mix::require_one_tokenizer(bool trusted) const {
  std::optional<Tokenizer> first;
  Path named;
  std::optional<Path> unnamed;
  for (const MixedSet& set : sets) {
    const std::optional<Tokenizer> own = tokenizer_of_set(set);
    if (!own) {
      unnamed = set.path;
    } else if (!first) {
      first = own;
      named = set.path;
    } else if (const auto difference = first->difference_from(*own)) {
      fail("cannot mix ", named, " and ", set.path, ", which were made with different tokenizers: ", *difference,
           "; prepare the second again with --tokenizer ", named);
    } else {
      const auto shown = [](std::optional<Token> token) { return token ? std::to_string(*token) : "none"; };
      require(first->end_of_text() == own->end_of_text(), "cannot mix ", named, " and ", set.path,
              ", whose tokenizers end a document with different tokens (", shown(first->end_of_text()), " and ",
              shown(own->end_of_text()), "); prepare the second again with --tokenizer ", named);
    }
  }
  if (first && unnamed && !trusted) {
    fail(*unnamed, " names no tokenizer, so its ids may not be those of ", named,
         "; if both were made with the same tokenizer, give --trust-tokens");
  }
}

Mix Mix::trained() const {
  Mix mix = *this;
  std::erase_if(mix.sets, [](const MixedSet& set) { return set.weight == 0; });
  return mix;
}

Mix Mix::validated() const {
  Mix mix = *this;
  std::erase_if(mix.sets, [](const MixedSet& set) { return !set.data.held_out; });
  double total = 0;
  for (const MixedSet& set : mix.sets) total += set.share();
  // If none of them is trained on, they count alike.
  for (MixedSet& set : mix.sets) {
    set.weight = total > 0 ? weight_of(set.share(), total) : MixEntry::kWhole / std::ssize(mix.sets);
  }
  return mix;
}

const MixedSet& Mix::largest() const { return *std::ranges::max_element(sets, {}, &MixedSet::weight); }

std::string Mix::format() const {
  std::vector<std::string> parts;
  parts.reserve(sets.size());
  for (const MixedSet& set : sets) parts.push_back(concat(set.name, " ", std::setprecision(4), 100 * set.share(), "%"));
  return join(parts, ", ");
}

Dataset Mix::joined() const {
  Dataset whole;
  std::vector<Domain> train;
  std::vector<Domain> held_out;
  for (const MixedSet& set : sets) {
    train.push_back({set.name, set.data.train});
    if (set.data.held_out) held_out.push_back({set.name, *set.data.held_out});
    if (!whole.tokenizer) whole.tokenizer = set.data.tokenizer;
  }
  whole.train = TokenSequence::of_domains(std::move(train));
  if (!held_out.empty()) whole.held_out = TokenSequence::of_domains(std::move(held_out));
  whole.mix = std::make_shared<const Mix>(*this);
  return whole;
}

}  // namespace depthroute
