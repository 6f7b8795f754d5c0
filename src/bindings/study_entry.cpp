// What depthroute.study calls. Each function hands its result as JSON, or else its error, to a callback.

#include <exception>
#include <functional>
#include <string>

#include "base/json.h"
#include "study/results.h"
#include "study/stored_results.h"

namespace depthroute {
namespace {

using Receiver = void (*)(const char*);

int answer_with(Receiver receive, const std::function<Json()>& work) {
  try {
    receive(to_json_line(work()).c_str());
    return 0;
  } catch (const std::exception& error) {
    receive(error.what());
    return 1;
  }
}

// A study of which only the final losses are known. Null is a run that diverged.
StudyResults study_of_losses(const Json& request) {
  StudyResults study{.folder = {}, .points = {PointResults()}, .margin = request.at("margin").get<double>()};
  for (const auto& [name, losses] : request.at("losses").items()) {
    VariantResult& variant = study.points.front().variants.emplace_back(VariantResult{.name = name});
    for (const Json& loss : losses) {
      SeedResult& run = variant.runs.emplace_back();
      if (!loss.is_null()) run.measures = RunMeasures{{Validation{.step = 1, .loss = loss.get<double>()}}, 1};
    }
  }
  set_against(study, request.at("against").get<std::string>());
  return study;
}

}  // namespace
}  // namespace depthroute

extern "C" int depthroute_judge_losses(const char* request, depthroute::Receiver receive) {
  return depthroute::answer_with(receive, [request] {
    return to_json(depthroute::study_of_losses(depthroute::Json::parse(request))).at("variants");
  });
}

// `against` may be null.
extern "C" int depthroute_load_results(const char* folder, const char* against, depthroute::Receiver receive) {
  return depthroute::answer_with(receive, [=] {
    return depthroute::load_results(folder, against == nullptr ? std::nullopt : std::optional<std::string>(against));
  });
}
