#include "text/declared_tokens.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "text/companion_files.h"
#include "text/tokenizer_json.h"

namespace depthroute::text {
namespace {

// In the order in which transformers gives out new ids.
constexpr std::array kRoles{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

class AddedTokenList {
 public:
  explicit AddedTokenList(Components& components)
      : components_(&components), next_id_(static_cast<Token>(components.model.vocabulary.size())) {
    for (size_t index = 0; index < components.added_tokens.size(); ++index) {
      places_[components.added_tokens[index].content] = index;
      next_id_ = std::max(next_id_, components.added_tokens[index].id + 1);
    }
  }

  // A token keeps its id in the vocabulary, or takes the next one.
  void add_if_new(AddedToken token) {
    if (token.content.empty() || !places_.emplace(token.content, components_->added_tokens.size()).second) return;
    token.id = find_token(components_->model.vocabulary, token.content).value_or(next_id_);
    next_id_ = std::max(next_id_, token.id + 1);
    components_->added_tokens.push_back(std::move(token));
  }

  void add_or_replace(AddedToken token) {
    const auto place = places_.find(token.content);
    if (place == places_.end()) return add_if_new(std::move(token));
    AddedToken& known = components_->added_tokens[place->second];
    token.id = known.id;
    known = std::move(token);
  }

 private:
  Components* components_;
  StringMap<size_t> places_;
  Token next_id_;
};

// transformers writes a special token either as a string or as an object with its flags.
void collect_special(const Json& value, const std::string& origin, std::vector<AddedToken>& tokens) {
  if (value.is_string()) tokens.push_back({.content = value.get<std::string>(), .special = true});
  if (!value.is_object()) return;
  Json flags = value;
  flags["special"] = true;
  tokens.push_back(read_added_token({flags, origin}, 0));
}

// `settings` are the config and then, if it counts, the map, whose roles win.
std::vector<AddedToken> read_special_tokens(const std::vector<Json>& settings, const std::string& origin) {
  std::vector<AddedToken> tokens;
  for (const char* role : kRoles) {
    const Json& owner = settings.back().contains(role) ? settings.back() : settings.front();
    if (owner.contains(role)) collect_special(owner[role], origin, tokens);
  }
  for (const Json& file : settings) {
    for (const auto& [key, value] : file.items()) {
      if (key.ends_with("_token") && std::ranges::count(kRoles, key) == 0) collect_special(value, origin, tokens);
    }
  }
  for (const Json& file : settings) {
    for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
      if (!file.contains(key)) continue;
      for (const Json& value : file[key]) collect_special(value, origin, tokens);
    }
  }
  return tokens;
}

std::map<int64_t, AddedToken> read_tokens_by_id(const JsonFields& config) {
  const std::string origin = config.object("added_tokens_decoder").origin();
  std::map<int64_t, AddedToken> tokens;
  for (const auto& [numeral, entry] : config.raw("added_tokens_decoder").items()) {
    const std::optional<int64_t> id = parse_integer(numeral);
    require(id.has_value(), origin, ": '", numeral.substr(0, 40), "' is not an id");
    tokens[*id] = read_added_token({entry, origin}, 0);
  }
  return tokens;
}

// added_tokens.json has no flags.
std::map<int64_t, AddedToken> read_ids_by_token(const Json& ids, const std::vector<AddedToken>& special,
                                                const Path& origin) {
  std::set<std::string> special_spellings;
  for (const AddedToken& token : special) special_spellings.insert(token.content);
  std::map<int64_t, AddedToken> tokens;
  for (const auto& [content, id] : ids.items()) {
    require(id.is_number_integer(), origin, ": the id of '", content.substr(0, 40), "' must be a whole number");
    const bool is_special = special_spellings.contains(content);
    tokens[id.get<int64_t>()] = {.content = content, .special = is_special, .normalized = !is_special};
  }
  return tokens;
}

}  // namespace

void add_declared_tokens(const TokenizerFiles& files, const Path& folder, Components& components) {
  const std::string origin = (folder / kConfigFile).string();
  std::vector<Json> settings{parse_companion(files, kConfigFile, folder)};
  // A config that lists the added tokens replaces the two older files.
  const bool lists_tokens = JsonFields(settings.front(), origin).has("added_tokens_decoder");
  if (!lists_tokens) settings.push_back(parse_companion(files, kSpecialTokensFile, folder));
  const std::vector<AddedToken> special = read_special_tokens(settings, origin);

  AddedTokenList list(components);
  if (lists_tokens) {
    for (const auto& [id, token] : read_tokens_by_id({settings.front(), origin})) list.add_or_replace(token);
  } else {
    const Json ids = parse_companion(files, kAddedTokensFile, folder);
    for (const auto& [id, token] : read_ids_by_token(ids, special, folder / kAddedTokensFile)) list.add_if_new(token);
  }
  for (const AddedToken& token : special) list.add_if_new(token);
}

}  // namespace depthroute::text
