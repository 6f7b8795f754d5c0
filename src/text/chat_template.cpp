#include "text/chat_template.h"

#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "text/companion_files.h"
#include "text/definition.h"

namespace depthroute {
namespace {

Json message(std::string_view role, std::string_view content) { return {{"role", role}, {"content", content}}; }

void check_messages(const Json& messages, const std::string& origin) {
  require(messages.is_array() && !messages.empty(), origin,
          R"(: "messages" must be a list such as [{"role": "user", "content": "Hello"}])");
  for (size_t index = 0; index < messages.size(); ++index) {
    const JsonFields fields(messages[index], concat(origin, ": messages[", index, "]"));
    fields.get<std::string>("role");
    require(fields.has("content") || fields.has("tool_calls"), fields.origin(), ": 'content' is missing");
  }
}

}  // namespace

ChatTemplate::ChatTemplate(Tokenizer tokenizer, std::optional<std::string> system)
    : tokenizer_(std::move(tokenizer)),
      system_(std::move(system)),
      source_(text::default_chat_template(tokenizer_.definition().files)),
      special_tokens_(text::named_special_tokens(tokenizer_.definition().files)) {}

std::vector<Token> ChatTemplate::encode(const Json& messages, const std::string& origin) {
  check_messages(messages, origin);
  Json conversation = messages;
  if (system_ && messages[0]["role"] != "system")
    conversation.insert(conversation.begin(), message("system", *system_));
  try {
    std::vector<Token> tokens = tokenizer_.encode_verbatim(render(conversation));
    require(!tokens.empty(), "the chat template writes nothing for this conversation");
    return tokens;
  } catch (const Error& error) {
    fail(origin, ": ", error.what());
  }
}

std::vector<Token> ChatTemplate::encode_user_message(std::string_view text, const std::string& origin) {
  return encode(Json::array({message("user", text)}), origin);
}

std::vector<Token> ChatTemplate::encode_row(const JsonFields& row) {
  // Leaving them out would silently give another prompt than the row asks for.
  for (const char* key : {"tools", "documents", "chat_template_kwargs", "enable_thinking", "continue_final_message"}) {
    require(!row.has(key) || row.raw(key).empty(), row.origin(), ": \"", key, "\" is not supported");
  }
  require(!row.has("system"), row.origin(), R"(: a row cannot set "system"; put it in "messages", or use --system)");
  if (row.has("messages")) return encode(row.raw("messages"), row.origin());
  require(row.has("text"), row.origin(), R"(: a chat's row needs "messages" or "text")");
  return encode_user_message(row.get<std::string>("text"), row.origin());
}

std::vector<Token> ChatTemplate::end_tokens() {
  std::vector<Token> tokens;
  for (const std::optional<Token> token : {tokenizer_.end_of_text(), end_of_turn()}) {
    if (token) tokens.push_back(*token);
  }
  return tokens;
}

std::string ChatTemplate::render(const Json& messages) {
  renderer_.send({{"template", source_}, {"special_tokens", special_tokens_}, {"messages", messages}});
  std::string text;
  for (std::string part; renderer_.receive(part);) text += part;
  return text;
}

std::optional<Token> ChatTemplate::end_of_turn() {
  constexpr std::string_view kReply = "The reply ends here";
  std::string text;
  try {
    text = render(Json::array({message("user", "One"), message("assistant", kReply), message("user", "Two")}));
  } catch (const Error&) {
    return std::nullopt;  // a template may take single turns only
  }
  const size_t reply = text.find(kReply);
  if (reply == std::string::npos) return std::nullopt;
  const std::vector<Token> after =
      tokenizer_.encode_verbatim(trim(std::string_view(text).substr(reply + kReply.size())));
  if (after.empty() || !tokenizer_.is_special(after.front())) return std::nullopt;
  return after.front();
}

}  // namespace depthroute
