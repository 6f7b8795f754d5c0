#pragma once

// What a run trains and validates on, whether its data is one set or a mix.

#include <optional>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "data/mix.h"
#include "infer/evaluate.h"
#include "run/plan.h"

namespace depthroute {

// Data that is no mix is one set.
Mix mix_of(const Dataset& data);
// The plan's own mix, or else the data's.
Mix mix_of(const RunPlan& plan, const Dataset& data);

// How many times the run reads each set that it trains on. Fails if one holds no whole row.
std::vector<std::pair<MixedSet, double>> count_epochs(const RunPlan& plan, const Dataset& data);

// On the data's held-out split. The sets of a mix get equal parts of a limit, are listed as the domains, and count by
// their shares.
Evaluation evaluate_held_out(const Model& model, const Dataset& data, EvaluationSettings settings,
                             const std::optional<Tokenizer>& tokenizer = std::nullopt);

// The `data` of run.json. `own_mix` is the plan's.
Json describe_data(const Dataset& data, const Mix* own_mix = nullptr);

// Whether these are the tokens that an entry of such a description was made from.
bool describes_tokens(const JsonFields& entry, const TokenSequence& tokens);

// The entry of the tokens on which a run is inspected: held-out ones if there are any, and of a mix the largest set's.
JsonFields inspected_tokens(const JsonFields& data);

// Gives the sets the names that the run or study in `folder` began with, which outlast a move of their files.
void keep_stored_names(Mix& mix, const Path& folder);

// Whether the two runs of a study were given the same mix, or none.
bool have_same_mix(const Path& run, const Path& other);

}  // namespace depthroute
