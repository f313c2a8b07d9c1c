#include "treadle/model/config.h"

#include <algorithm>
#include <array>

#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/io/json.h"
#include "treadle/schema/template_text.h"

namespace treadle {
namespace {

constexpr std::string_view kFormat = "treadle-speech";
constexpr int kVersion = 1;
constexpr std::array<std::string_view, 3> kTokenizers = {"none", "characters", "sentencepiece"};

template <class Options, class Visitor>
void ForEachFeatureSetting(Options& options, const Visitor& visit) {
  constexpr double kMost = 1e6;  // FrontEnd has the exact ranges.
  visit({"sample_rate", 0, kMost}, options.sample_rate);
  visit({"fft_size", 0, kMost}, options.fft_size);
  visit({"window", 0, kMost}, options.window);
  visit({"hop", 0, kMost}, options.hop);
  visit({"mels", 0, kMost}, options.mels);
  visit({"preemphasis", 0, 1}, options.preemphasis);
  visit({"log_guard", 0, 1}, options.log_guard);
}

auto Writer(Json& section) {
  return [&section](const Setting& setting, auto value) {
    CheckSetting(setting, value);
    section[std::string(setting.name)] = value;
  };
}

auto Reader(const Json& section) {
  return [&section]<class T>(const Setting& setting, T& value) {
    const Json& field = section.at(std::string(setting.name));
    Require(field.is_number(), "{} is {}; expected a number", setting.name, Excerpt(field.dump()));
    const auto number = field.get<double>();
    CheckSetting(setting, number);
    value = static_cast<T>(number);
  };
}

// As SetOption() takes it.
template <class T>
std::string TextOf(std::string_view name, const T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto option = std::ranges::find(ListOptions(), name, &OptionInfo::name);
    return std::string(Split(option->value, "|")[static_cast<int>(value)]);
  } else if constexpr (std::is_same_v<T, Topology>) {
    return FormatTopology(value);
  } else if constexpr (std::is_same_v<T, std::vector<int>>) {
    std::string list;
    for (const int entry : value) list += fmt::format("{}{}", list.empty() ? "" : ",", entry);
    return list;
  } else {
    return fmt::format("{}", value);
  }
}

// The options that say what the model's outputs mean go in `meaning`. The rest only shape training.
void WriteLoss(const LossOptions& loss, Json& meaning, Json& training) {
  const auto put = [](Json& section, const char* name, const auto& value) {
    if (value) section[name] = TextOf(name, *value);
  };
  put(meaning, "blank", loss.blank);
  meaning["hat"] = TextOf("hat", loss.hat);
  if (!loss.topology_template) meaning["topology"] = loss.topology.value_or("rnnt");
  put(meaning, "topology_template", loss.topology_template);
  put(meaning, "eps_weight", loss.eps_weight);
  put(meaning, "last_blank_mode", loss.last_blank_mode);
  put(meaning, "skip_frame_penalty", loss.skip_frame_penalty);
  put(meaning, "skip_token_penalty", loss.skip_token_penalty);
  put(meaning, "skip_token_mode", loss.skip_token_mode);
  put(meaning, "big_blank_durations", loss.big_blank_durations);
  put(meaning, "durations", loss.durations);
  put(meaning, "sigma", loss.sigma);
  training["fastemit_lambda"] = loss.fastemit_lambda;
  training["delay_penalty"] = loss.delay_penalty;
  training["clamp"] = TextOf("clamp", loss.clamp);
  training["double_scores"] = loss.double_scores;
  put(training, "skip_share", loss.skip_share);
}

std::string OptionText(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void CheckVersion(const Json& json) {
  if (json.value("format", "") != kFormat) {
    Fail("it is not a kind of model that treadle reads{}",
         json.contains("model_type") ? ": its model_type is " + json["model_type"].dump() : "");
  }
  const Json& version = json.at("version");
  Require(version == kVersion, "it has version {}, but this release of treadle reads version {}",
          Excerpt(version.dump()), kVersion);
}

ModelConfig ConfigOf(const Json& json) {
  CheckVersion(json);
  ModelConfig config;
  ForEachFeatureSetting(config.features, Reader(json.at("features")));
  config.features.normalize = json.at("features").at("normalize").get<bool>();
  ForEachNetworkSetting(config.network, Reader(json.at("network")));
  Reader(json.at("network"))({"outputs", 1, 1 << 24}, config.outputs);
  for (const auto& [name, value] : json.at("loss").items()) {
    SetOption(config.loss, name, OptionText(value));
  }
  const auto kind = json.at("tokenizer").at("kind").get<std::string>();
  const auto* const found = std::ranges::find(kTokenizers, kind);
  Require(found != kTokenizers.end(), "there is no tokenizer of the kind '{}'", kind);
  config.tokenizer = static_cast<TokenizerKind>(found - kTokenizers.begin());
  config.characters = json.at("tokenizer").value("characters", TokenTable());
  return config;
}

}  // namespace

void CheckSetting(const Setting& setting, double value) {
  Require<OptionError>(value >= setting.least && value <= setting.most,
                       "{} is {}; expected {} to {}", setting.name, value, setting.least,
                       setting.most);
}

std::string FormatConfig(const ModelConfig& config, const TrainOptions& training,
                         const std::string& data) {
  Json json = {{"format", kFormat}, {"version", kVersion}};
  ForEachFeatureSetting(config.features, Writer(json["features"]));
  json["features"]["normalize"] = config.features.normalize;
  ForEachNetworkSetting(config.network, Writer(json["network"]));
  json["network"]["outputs"] = config.outputs;
  json["tokenizer"]["kind"] = kTokenizers[static_cast<int>(config.tokenizer)];
  if (!config.characters.empty()) json["tokenizer"]["characters"] = config.characters;
  ForEachTrainingSetting(training, Writer(json["training"]));
  json["training"]["data"] = data;
  WriteLoss(config.loss, json["loss"], json["training"]);
  return json.dump(2) + "\n";
}

std::map<std::string, std::string> ModelSettings(const LossOptions& loss) {
  Json meaning;
  Json training;
  WriteLoss(loss, meaning, training);
  std::map<std::string, std::string> settings;
  for (const auto& [name, value] : meaning.items()) settings[name] = OptionText(value);
  return settings;
}

ModelConfig ParseConfig(std::string_view text, const std::string& source) {
  return ReadJson(text, source, ConfigOf);
}

std::optional<std::string> DescribeDifference(std::string_view stored, std::string_view wanted,
                                              bool any_length) {
  Json before;
  try {
    before = ParseJson(stored);
    CheckVersion(before);
  } catch (const std::exception&) {
    return "its config.json is of another kind or version";
  }
  before = before.flatten();
  Json now = ParseJson(wanted).flatten();
  if (before["/training/data"] != now["/training/data"]) return "it has other data or tokens";
  for (Json* settings : {&before, &now}) {
    settings->erase("/training/save_every");             // It changes no step.
    settings->emplace("/loss/skip_frame_penalty", "0");  // What the loss takes if it is unset.
  }
  Json all = before;
  all.update(now);
  // Another topology has other defaults, which are not the cause.
  if (before["/loss/topology"] != now["/loss/topology"]) all = {{"/loss/topology", nullptr}};
  for (const auto& entry : all.items()) {
    const std::string& key = entry.key();
    const bool length = key == "/training/steps" || key == "/training/patience";
    // A penalty that a run did not store was 0.
    if (before[key].is_null() && key.ends_with("_penalty") && now[key] == "0") continue;
    if (before[key] == now[key] || (length && any_length)) continue;
    const auto show = [](const Json& value) { return value.is_null() ? "unset" : value.dump(); };
    return fmt::format("it has {} {}, not {}{}", key.substr(key.rfind('/') + 1), show(before[key]),
                       show(now[key]), length ? " (--resume allows that)" : "");
  }
  return std::nullopt;
}

}  // namespace treadle
