#include "data/prepare/prepare.h"

#include <iostream>
#include <memory>

#include "base/error.h"
#include "base/strings.h"
#include "cli/commands.h"

namespace depthroute::cli {
namespace {

struct PrepareFlags {
  PrepareOptions options;
  bool json = false;
};

void run(const PrepareFlags& given) {
  const Manifest manifest = prepare(given.options);
  if (given.json) {
    std::cout << manifest.to_json_line() << '\n';
    return;
  }
  std::cout << format_splits(manifest) << "Wrote " << given.options.out << ", with a vocabulary of "
            << format_count(manifest.vocabulary) << ".\n";
}

std::function<void()> declare(Flags& flags) {
  const auto given = std::make_shared<PrepareFlags>();
  PrepareOptions& options = given->options;
  flags.add("INPUT", options.inputs, "Text files, folders or JSON lines, plain or as .gz or .zst; - is standard input");
  flags.add("--out", options.out, "The folder to create");
  flags.add("--tokenizer", options.tokenizer, "Use the tokenizer.json in this folder instead of training one");
  flags.add("--vocab", options.vocabulary,
            concat("Size of the byte-level BPE to train (default: ", PrepareOptions::kDefaultVocabulary, ")"),
            {257, 1 << 20});
  flags.add("--held-out", options.held_out, "Share of the text to hold out (default: 0.05, but at most 64 MB)",
            {0, 0.5});
  flags.add("--text-field", options.text_field, "The field of each JSON record that holds its text");
  flags.add("--include", options.filter.include, "In folders, read only what matches these patterns, such as '*.py'");
  flags.add("--exclude", options.filter.exclude, "Leave out files and folders that match these patterns");
  flags.add("--seed", options.seed, "Chooses the held-out documents", {.least = 0});
  flags.add("--threads", options.threads, "CPU threads (default: one for each core)", {1, 1024});
  flags.add("--json", given->json, "Print the result as JSON");
  flags.require("INPUT");
  flags.require("--out");
  return [given] { run(*given); };
}

}  // namespace

Command prepare_command() {
  return {.name = "prepare",
          .summary = "Turn text into token files with a held-out split",
          .example = "depthroute prepare corpus/ --out data --vocab 4096",
          .declare = declare};
}

}  // namespace depthroute::cli
