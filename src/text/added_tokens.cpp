#include "text/added_tokens.h"

#include <algorithm>

#include "text/characters.h"

namespace depthroute::text {
namespace {

size_t edge(size_t node, char byte) { return node * 256 + static_cast<unsigned char>(byte); }

bool touches_a_word(std::string_view before, std::string_view after) {
  const auto in_word = [](Character character) { return character.valid && is_word_character(character.code); };
  return (!before.empty() && in_word(last_character(before))) || (!after.empty() && in_word(first_character(after)));
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    const Character last = last_character(text);
    if (!last.valid || !is_white_space(last.code)) break;
    text.remove_suffix(last.length);
  }
  return text;
}

size_t end_of_space(std::string_view text, size_t at) {
  while (at < text.size()) {
    const Character next = first_character(text.substr(at));
    if (!next.valid || !is_white_space(next.code)) break;
    at += next.length;
  }
  return at;
}

}  // namespace

void AddedTokenFinder::add(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty()) return;
  starts_a_token_[static_cast<unsigned char>(spelling[0])] = true;
  size_t node = 0;
  for (const char byte : spelling) {
    const auto [child, is_new] = edges_.try_emplace(edge(node, byte), nodes_.size());
    if (is_new) nodes_.emplace_back();
    node = child->second;
  }
  nodes_[node] = token;
}

AddedTokenFinder::Found AddedTokenFinder::longest_prefix(std::string_view text) const {
  Found found;
  size_t node = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto child = edges_.find(edge(node, text[at]));
    if (child == edges_.end()) break;
    node = child->second;
    if (nodes_[node]) found = {.token = &*nodes_[node], .length = at + 1};
  }
  return found;
}

void AddedTokenFinder::split(std::string_view text, bool with_special, std::vector<Token>& tokens,
                             const TextSink& encode_rest) const {
  size_t done = 0;
  for (size_t at = 0; at < text.size() && !edges_.empty();) {
    const size_t begin = at++;
    if (!starts_a_token_[static_cast<unsigned char>(text[begin])]) continue;
    const auto [token, length] = longest_prefix(text.substr(begin));
    if (token == nullptr) continue;
    at = begin + length;
    if (token->special && !with_special) continue;
    if (token->single_word && touches_a_word(text.substr(0, begin), text.substr(at))) continue;

    std::string_view before = text.substr(done, std::max(begin, done) - done);
    if (token->strips_left) before = without_trailing_space(before);
    if (!before.empty()) encode_rest(before);
    tokens.push_back(token->id);
    done = token->strips_right ? end_of_space(text, std::max(at, done)) : at;
  }
  if (done < text.size()) encode_rest(text.substr(done));
}

}  // namespace depthroute::text
