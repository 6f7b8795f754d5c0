#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "text/characters.h"
#include "text/tokenizer_json.h"

namespace depthroute::text {
namespace {

constexpr int64_t kIdLimit = 1 << 22;
constexpr size_t kMostSteps = 64;
constexpr size_t kMostTokensAroundPrompt = 64;

std::string type_of(const JsonFields& component) { return component.get<std::string>("type"); }

[[noreturn]] void refuse_type(const JsonFields& component, std::string_view supported) {
  fail(component.origin(), ": '", type_of(component), "' is not supported (only ", supported, ")");
}

const Json& list_at(const JsonFields& fields, std::string_view key) {
  require(fields.raw(key).is_array(), fields.origin(), ": '", key, "' must be a list");
  return fields.raw(key);
}

Token read_id(const Json& id, const JsonFields& owner, std::string_view spelling) {
  require(id.is_number_unsigned() && id.get<uint64_t>() < kIdLimit, owner.origin(), ": the id of '", spelling,
          "' must be a whole number from 0 to ", kIdLimit - 1);
  return id.get<Token>();
}

void flatten(const JsonFields& component, std::string_view list_key, std::vector<JsonFields>& steps) {
  if (type_of(component) != "Sequence") return steps.push_back(component);
  for (const Json& part : list_at(component, list_key)) flatten({part, component.origin()}, list_key, steps);
  require(steps.size() <= kMostSteps, component.origin(), ": more than ", kMostSteps, " steps");
}

// The steps of the component at `key`: none if it is null, and several if it is a Sequence.
std::vector<JsonFields> steps_of(const JsonFields& file, std::string_view key, std::string_view list_key) {
  std::vector<JsonFields> steps;
  if (file.has(key)) flatten(file.object(key), list_key, steps);
  return steps;
}

Pattern read_pattern(const JsonFields& step) {
  const JsonFields pattern = step.object("pattern");
  if (pattern.has("String")) return Pattern::literal(pattern.get<std::string>("String"));
  const auto expression = pattern.get<std::string>("Regex");
  try {
    return Pattern::regex(expression);
  } catch (const Error& error) {
    fail(step.origin(), ": in the pattern ", to_json_line(expression), ": ", error.what());
  }
}

Normalizer::Replace read_replace(const JsonFields& step) {
  return {.pattern = read_pattern(step), .replacement = step.get<std::string>("content")};
}

Normalizer::Step read_normalizer_step(const JsonFields& step) {
  const std::string type = type_of(step);
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return Normalizer::UnicodeForm{.compose = type.ends_with('C'), .compatibility = type.starts_with("NFK")};
  }
  if (type == "Prepend") return Normalizer::Prepend{step.get<std::string>("prepend")};
  if (type == "Replace") return read_replace(step);
  refuse_type(step, "NFC, NFD, NFKC, NFKD, Prepend and Replace");
}

PreTokenizer::Behavior read_behavior(const JsonFields& step) {
  using enum PreTokenizer::Behavior;
  const std::map<std::string, PreTokenizer::Behavior> behaviors{{"Isolated", kIsolated},
                                                                {"Removed", kRemoved},
                                                                {"Contiguous", kContiguous},
                                                                {"MergedWithPrevious", kMergedWithPrevious},
                                                                {"MergedWithNext", kMergedWithNext}};
  const auto name = step.get_or<std::string>("behavior", "Isolated");
  require(behaviors.contains(name), step.origin(), ": the behavior '", name, "' is not supported");
  return behaviors.at(name);
}

// Nothing for a step that does more than split.
std::optional<PreTokenizer::Split> read_split(const JsonFields& step) {
  using enum PreTokenizer::Behavior;
  using Split = PreTokenizer::Split;
  const std::string type = type_of(step);
  if (type == "Split") return Split{read_pattern(step), read_behavior(step), step.get_or("invert", false)};
  if (type == "Digits") {
    return Split{Pattern::regex(R"(\p{N})"), step.get<bool>("individual_digits") ? kIsolated : kContiguous};
  }
  if (type == "Punctuation") return Split{Pattern::regex(R"([\p{P}$+<=>^`|~])"), read_behavior(step)};
  if (type == "WhitespaceSplit") return Split{Pattern::regex(R"(\s)"), kRemoved};
  if (type == "Whitespace") return Split{Pattern::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"), kRemoved, true};
  return std::nullopt;
}

// Older files have add_prefix_space instead.
std::string read_prepend_scheme(const JsonFields& metaspace) {
  if (!metaspace.get_or("add_prefix_space", true)) return "never";
  auto scheme = metaspace.get_or<std::string>("prepend_scheme", "always");
  require(scheme == "always" || scheme == "first" || scheme == "never", metaspace.origin(), ": the prepend_scheme '",
          scheme, "' is not supported");
  return scheme;
}

void add_metaspace(const JsonFields& step, std::vector<PreTokenizer::Step>& steps) {
  const auto mark = step.get<std::string>("replacement");
  // Either would let the steps multiply a text's length.
  require(!mark.empty() && first_character(mark).length == mark.size(), step.origin(),
          ": Metaspace's 'replacement' must be one character");
  const auto is_metaspace = [](const auto& earlier) { return std::holds_alternative<PreTokenizer::Replace>(earlier); };
  require(std::ranges::none_of(steps, is_metaspace), step.origin(), ": a second 'Metaspace' is not supported");
  const std::string scheme = read_prepend_scheme(step);
  steps.emplace_back(PreTokenizer::Replace{.pattern = Pattern::literal(" "), .replacement = mark});
  if (scheme != "never") {
    steps.emplace_back(PreTokenizer::EnsurePrefix{.prefix = mark, .only_at_start = scheme == "first"});
  }
  if (step.get_or("split", true)) {
    steps.emplace_back(PreTokenizer::Split{Pattern::literal(mark), PreTokenizer::Behavior::kMergedWithNext});
  }
}

void add_pre_tokenizer_step(const JsonFields& step, Components& components) {
  std::vector<PreTokenizer::Step>& steps = components.pre_tokenizer.steps;
  if (const std::optional<PreTokenizer::Split> split = read_split(step)) {
    steps.push_back(components.model.byte_level ? PreTokenizer::Step(PreTokenizer::SplitSpelled{*split}) : *split);
    return;
  }
  const std::string type = type_of(step);
  // Such a step would change the spellings of the bytes.
  require(!components.model.byte_level, step.origin(), ": '", type, "' after ByteLevel is not supported");
  if (type == "ByteLevel") {
    components.model.byte_level = true;
    if (step.get<bool>("add_prefix_space")) steps.emplace_back(PreTokenizer::EnsurePrefix{.prefix = " "});
    if (step.get_or("use_regex", true)) steps.emplace_back(byte_level_split());
  } else if (type == "Metaspace") {
    add_metaspace(step, steps);
  } else {
    refuse_type(step, "ByteLevel, Digits, Metaspace, Punctuation, Split, Whitespace and WhitespaceSplit");
  }
}

// A merge is written "left right" or ["left", "right"].
std::optional<std::pair<std::string, std::string>> halves_of(const Json& merge) {
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
    return std::pair(merge[0].get<std::string>(), merge[1].get<std::string>());
  }
  if (!merge.is_string()) return std::nullopt;
  const auto& both = merge.get_ref<const std::string&>();
  if (std::ranges::count(both, ' ') != 1) return std::nullopt;
  return std::pair(both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1));
}

std::vector<Merge> read_merges(const JsonFields& model, const Vocabulary& vocabulary) {
  const auto token = [&](std::string_view spelling) {
    const std::optional<Token> id = find_token(vocabulary, spelling);
    require(id.has_value(), model.origin(), ": '", spelling, "' is in 'merges' but not in 'vocab'");
    return *id;
  };
  std::vector<Merge> merges;
  for (const Json& merge : list_at(model, "merges")) {
    if (merge.is_string() && merge.get_ref<const std::string&>().starts_with("#version")) continue;
    const auto halves = halves_of(merge);
    require(halves.has_value(), model.origin(), ": merge ", merges.size() + 1, " is not a pair of tokens");
    const auto& [left, right] = *halves;
    merges.push_back({.left = token(left), .right = token(right), .result = token(left + right)});
  }
  return merges;
}

BpeModel read_model(const JsonFields& model) {
  // The oldest files name no type, so their fields must tell it.
  if (model.has("type") && type_of(model) != "BPE") refuse_type(model, "BPE");
  require(!model.has("unk_id"), model.origin(), ": 'Unigram' is not supported (only BPE)");
  require(!model.has("max_input_chars_per_word"), model.origin(), ": 'WordPiece' is not supported (only BPE)");
  require(model.has("merges"), model.origin(), ": 'merges' is missing (only BPE is supported)");
  require(model.get_or("dropout", 0.0) == 0, model.origin(), ": 'dropout' is not supported");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    require(model.get_or<std::string>(affix, "").empty(), model.origin(), ": '", affix, "' is not supported");
  }
  const Json& vocabulary = model.raw("vocab");
  require(vocabulary.is_object() && !vocabulary.empty(), model.origin(), ": 'vocab' must map tokens to ids");

  BpeModel bpe;
  bpe.vocabulary.reserve(vocabulary.size());
  for (const auto& [spelling, id] : vocabulary.get_ref<const Json::object_t&>()) {
    bpe.vocabulary.emplace(spelling, read_id(id, model, spelling));
  }
  bpe.merges = read_merges(model, bpe.vocabulary);
  bpe.ignore_merges = model.get_or("ignore_merges", false);
  bpe.byte_fallback = model.get_or("byte_fallback", false);
  bpe.fuse_unknown = model.get_or("fuse_unk", false);
  if (model.has("unk_token")) bpe.unknown = find_token(bpe.vocabulary, model.get<std::string>("unk_token"));
  return bpe;
}

// Like the library, this disregards the ids in the file: a token keeps its id in the vocabulary, or takes the next one.
std::vector<AddedToken> read_added_tokens(const JsonFields& file, const Vocabulary& vocabulary) {
  std::vector<AddedToken> tokens;
  if (!file.has("added_tokens")) return tokens;
  Vocabulary ids;
  auto next_id = static_cast<Token>(vocabulary.size());
  for (const Json& entry : list_at(file, "added_tokens")) {
    const JsonFields fields(entry, file.origin() + ": added_tokens");
    const auto content = fields.get<std::string>("content");
    if (content.empty()) continue;
    const Token id = ids.try_emplace(content, find_token(vocabulary, content).value_or(next_id)).first->second;
    next_id = std::max(next_id, id + 1);
    tokens.push_back(read_added_token(fields, id));
  }
  return tokens;
}

void add_template(const JsonFields& step, Components& components) {
  std::vector<Token> before;
  std::vector<Token> after;
  int texts = 0;
  require(list_at(step, "single").size() <= kMostSteps, step.origin(), ": more than ", kMostSteps,
          " pieces in 'single'");
  for (const Json& entry : list_at(step, "single")) {
    const JsonFields piece(entry, step.origin());
    if (piece.has("Sequence")) {
      ++texts;
      continue;
    }
    const auto name = piece.object("SpecialToken").get<std::string>("id");
    const JsonFields special = step.object("special_tokens").object(name);
    for (const Json& id : list_at(special, "ids")) (texts == 0 ? before : after).push_back(read_id(id, step, name));
    const size_t added =
        before.size() + after.size() + components.before_prompt.size() + components.after_prompt.size();
    require(added <= kMostTokensAroundPrompt, step.origin(), ": more than ", kMostTokensAroundPrompt,
            " tokens around a prompt");
  }
  require(texts == 1, step.origin(), ": 'single' must hold the text exactly once");
  components.before_prompt.insert(components.before_prompt.begin(), before.begin(), before.end());
  components.after_prompt.insert(components.after_prompt.end(), after.begin(), after.end());
}

void add_post_processor_step(const JsonFields& step, Components& components) {
  const std::string type = type_of(step);
  if (type == "TemplateProcessing") return add_template(step, components);
  if (type == "RobertaProcessing") {
    // Each is ["<s>", 0].
    const auto token = [&step](const char* role) {
      require(list_at(step, role).size() == 2, step.origin(), ": '", role, "' must be a token and its id");
      return read_id(step.raw(role)[1], step, role);
    };
    components.before_prompt.insert(components.before_prompt.begin(), token("cls"));
    return components.after_prompt.push_back(token("sep"));
  }
  // ByteLevel only moves offsets.
  if (type != "ByteLevel") refuse_type(step, "ByteLevel, RobertaProcessing and TemplateProcessing");
}

void add_decoder_step(const JsonFields& step, Decoder& decoder) {
  const std::string type = type_of(step);
  if (type == "ByteLevel") {
    decoder.byte_level = true;
  } else if (type == "ByteFallback") {
    decoder.byte_fallback = true;
  } else if (type == "Replace") {
    decoder.replacements.steps.emplace_back(read_replace(step));
  } else if (type == "Metaspace") {
    const Pattern mark = Pattern::literal(step.get<std::string>("replacement"));
    decoder.replacements.steps.emplace_back(Normalizer::Replace{.pattern = mark, .replacement = " "});
  } else if (type == "Strip") {
    // Only continuations are decoded, and those keep their first space.
    require(
        step.get<std::string>("content") == " " && step.get<int64_t>("start") <= 1 && step.get<int64_t>("stop") == 0,
        step.origin(), ": 'Strip' of more than one leading space is not supported");
  } else if (type != "Fuse") {
    refuse_type(step, "ByteFallback, ByteLevel, Fuse, Metaspace, Replace and Strip");
  }
}

// Without a decoder, the mark that stands for a space would count as text of its own.
void undo_space_mark(Components& components) {
  std::string mark;
  components.pre_tokenizer.split(components.normalizer.apply(" ", /*continues=*/true), /*at_start=*/false,
                                 [&mark](std::string_view word) { mark += word; });
  if (mark.empty() || mark == " ") return;
  components.decoder.replacements.steps.emplace_back(Normalizer::Replace{Pattern::literal(mark), " "});
}

}  // namespace

Components read_tokenizer_json(std::string_view json, const std::string& origin) {
  const Json root = parse_json(json, origin);
  const JsonFields file(root, origin);
  require(file.has("model"), origin, ": not a tokenizer.json: it has no 'model'");

  Components components;
  components.model = read_model(file.object("model"));
  components.added_tokens = read_added_tokens(file, components.model.vocabulary);
  for (const JsonFields& step : steps_of(file, "normalizer", "normalizers")) {
    components.normalizer.steps.push_back(read_normalizer_step(step));
  }
  for (const JsonFields& step : steps_of(file, "pre_tokenizer", "pretokenizers")) {
    add_pre_tokenizer_step(step, components);
  }
  for (const JsonFields& step : steps_of(file, "post_processor", "processors")) {
    add_post_processor_step(step, components);
  }
  components.decoder.byte_level = components.model.byte_level;
  components.decoder.byte_fallback = components.model.byte_fallback;
  if (!file.has("decoder")) undo_space_mark(components);
  for (const JsonFields& step : steps_of(file, "decoder", "decoders")) add_decoder_step(step, components.decoder);
  return components;
}

AddedToken read_added_token(const JsonFields& fields, Token id) {
  const bool special = fields.get_or("special", false);
  return {.id = id,
          .content = fields.get<std::string>("content"),
          .special = special,
          .normalized = fields.get_or("normalized", !special),
          .single_word = fields.get_or("single_word", false),
          .strips_left = fields.get_or("lstrip", false),
          .strips_right = fields.get_or("rstrip", false)};
}

}  // namespace depthroute::text
