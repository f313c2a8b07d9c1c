#include "treadle/model/parakeet.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <set>

#include "treadle/io/input_file.h"
#include "treadle/io/json.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr int kMost = 1 << 20;
constexpr int kLongContext = 8;

// A part of a config. What it leaves out has transformers' default.
class Section {
 public:
  explicit Section(const Json& json) : json_(json) {
    Require(json.is_object(), "it has {} in place of an object", json.type_name());
  }

  void Expect(const char* name, bool ok, std::string_view expected) const {
    if (ok) return;
    Fail("{} is {}; treadle supports {}", name,
         json_.contains(name) ? json_[name].dump() : "left out", expected);
  }

  int Integer(const char* name, int fallback, int least = 1, int most = kMost) const {
    const Json value = json_.value(name, Json(fallback));
    Expect(name, value.is_number_integer() && value >= least && value <= most,
           least == most ? fmt::format("{}", least) : fmt::format("{} to {}", least, most));
    return value.get<int>();
  }

  int Odd(const char* name, int fallback) const {
    const int value = Integer(name, fallback, 1, 1023);
    Expect(name, value % 2 == 1, "odd numbers");
    return value;
  }

  bool Switch(const char* name) const {
    const Json value = json_.value(name, Json(true));
    Expect(name, value.is_boolean(), "true and false");
    return value.get<bool>();
  }

  nn::Nonlinearity Function(const char* name, const char* fallback) const {
    const Json value = json_.value(name, Json(fallback));
    if (value == "relu") return nn::Nonlinearity::kRelu;
    if (value == "tanh") return nn::Nonlinearity::kTanh;
    if (value == "sigmoid") return nn::Nonlinearity::kSigmoid;
    Expect(name, value == "silu" || value == "swish", "silu, relu, tanh and sigmoid");
    return nn::Nonlinearity::kSilu;
  }

 private:
  const Json& json_;
};

nn::ConformerOptions EncoderOf(const Json& json) {
  const Section section(json);
  section.Expect("model_type", json.value("model_type", "parakeet_encoder") == "parakeet_encoder",
                 "parakeet_encoder");
  const nn::ConformerOptions options = {
      .features = section.Integer("num_mel_bins", 80),
      .width = section.Integer("hidden_size", 1024),
      .layers = section.Integer("num_hidden_layers", 24),
      .heads = section.Integer("num_attention_heads", 8),
      .feed_forward = section.Integer("intermediate_size", 4096),
      .kernel = section.Odd("conv_kernel_size", 9),
      .subsampling_kernel = section.Odd("subsampling_conv_kernel_size", 3),
      .subsampling = section.Integer("subsampling_factor", 8, 2, 64),
      .channels = section.Integer("subsampling_conv_channels", 256),
      .function = section.Function("hidden_act", "silu"),
      .subsampling_function = section.Function("subsampler_hidden_act", "relu"),
      .linear_bias = section.Switch("attention_bias"),
      .convolution_bias = section.Switch("convolution_bias"),
      .scale_input = section.Switch("scale_input")};
  section.Expect("num_attention_heads", options.width % options.heads == 0,
                 "divisors of hidden_size");
  section.Expect("subsampling_factor",
                 std::has_single_bit(static_cast<unsigned>(options.subsampling)), "powers of two");
  for (const auto& [name, only] :
       {std::pair("subsampling_conv_stride", 2), std::pair("num_key_value_heads", options.heads),
        std::pair("head_dim", options.width / options.heads)}) {
    section.Integer(name, only, only, only);
  }
  return options;
}

struct Config {
  nn::ConformerOptions encoder;
  nn::PredictorOptions predictor;
  nn::JointOptions joint;
  LossOptions loss;
  int vocabulary;
  int max_symbols;
};

std::optional<Config> ConfigOf(const Json& json) {
  const std::string type = json.value("model_type", "");
  if (!type.starts_with("parakeet")) return std::nullopt;
  const Section section(json);
  section.Expect("model_type", type == "parakeet_tdt" || type == "parakeet_rnnt",
                 "parakeet_tdt and parakeet_rnnt");
  section.Expect("quantization_config", json.value("quantization_config", Json()).is_null(),
                 "only floating-point weights");
  const std::string activation = json.value("hidden_act", "relu");
  section.Expect("hidden_act",
                 activation == "relu" || activation == "tanh" || activation == "sigmoid",
                 "relu, tanh and sigmoid in the joint");
  const int vocabulary = section.Integer("vocab_size", 8193, 2);
  const int width = section.Integer("decoder_hidden_size", 640);
  Config config = {
      EncoderOf(json.value("encoder_config", Json::object())),
      {.kind = nn::PredictorKind::kLstm,
       .width = width,
       .layers = section.Integer("num_decoder_layers", 2)},
      {vocabulary, width, ParseActivation(activation)},
      {.blank = section.Integer("blank_token_id", 8192, 0, vocabulary - 1), .topology = "rnnt"},
      vocabulary,
      section.Integer("max_symbols_per_step", 10, 1, 1024)};
  if (type == "parakeet_tdt") {
    config.loss.topology = "tdt";
    const Json durations = json.value("durations", Json{0, 1, 2, 3, 4});
    section.Expect("durations",
                   std::ranges::all_of(durations,
                                       [](const Json& frames) {
                                         return frames.is_number_integer() && frames >= 0 &&
                                                frames <= kMost;
                                       }),
                   "whole numbers of frames");
    config.loss.durations = durations.get<std::vector<int>>();
    config.joint.outputs += MakeTopology(config.loss).durations;
  }
  return config;
}

FrontEnd FrontEndOf(const Json& json, int mels) {
  const Section section(json);
  const std::string extractor = "ParakeetFeatureExtractor";
  section.Expect("feature_extractor_type",
                 json.value("feature_extractor_type", extractor) == extractor, extractor);
  const Json emphasis = json.value("preemphasis", Json(0.97));
  return FrontEnd({.sample_rate = section.Integer("sampling_rate", 16000),
                   .fft_size = section.Integer("n_fft", 512),
                   .window = section.Integer("win_length", 400),
                   .hop = section.Integer("hop_length", 160),
                   .mels = section.Integer("feature_size", mels, mels, mels),
                   .preemphasis = emphasis.is_null() ? 0 : emphasis.get<double>()});
}

template <class Reader>
auto ReadJsonFile(const fs::path& path, const Reader& read) {
  return ReadJson(ReadFile(path), path.string(), read);
}

// Newer releases of transformers nest the feature extractor's settings in the processor's.
FrontEnd ReadFrontEnd(const fs::path& root, int mels) {
  for (const auto& [file, part] : {std::pair("processor_config.json", "/feature_extractor"),
                                   std::pair("preprocessor_config.json", "")}) {
    if (!fs::exists(root / file)) continue;
    const Json::json_pointer pointer(part);
    const auto front_end = ReadJsonFile(root / file, [&](const Json& json) {
      return json.contains(pointer) ? std::optional(FrontEndOf(json[pointer], mels)) : std::nullopt;
    });
    if (front_end) return *front_end;
  }
  return FrontEnd({.mels = mels});
}

std::vector<std::string> WeightFiles(const fs::path& root) {
  const fs::path whole = root / "model.safetensors";
  const fs::path index = root / "model.safetensors.index.json";
  if (fs::exists(whole) || !fs::exists(index)) return {whole};
  return ReadJsonFile(index, [&](const Json& json) {
    std::set<std::string> files;
    for (const Json& name : json.at("weight_map")) {
      files.insert(root / fs::path(name.get<std::string>()).filename());
    }
    return std::vector(files.begin(), files.end());
  });
}

std::shared_ptr<const Tokenizer> ReadTokenizer(const fs::path& root, const Config& config) {
  const std::string path = root / "tokenizer.json";
  if (!fs::exists(path)) return nullptr;
  std::shared_ptr<const Tokenizer> tokenizer = JsonTokenizer(ReadFile(path), path);
  const int labels = config.vocabulary - (config.loss.blank == config.vocabulary - 1 ? 1 : 0);
  Require(std::ssize(tokenizer->tokens()) >= labels,
          "{} has {} tokens, but the model has {} labels", path, tokenizer->tokens().size(),
          labels);
  return tokenizer;
}

}  // namespace

std::optional<SpeechModel> LoadParakeet(Backend& backend, const std::string& folder,
                                        const ModelOptions& options) {
  const fs::path root = folder;
  const std::optional<Config> config = ReadJsonFile(root / "config.json", ConfigOf);
  if (!config) return std::nullopt;
  const nn::ParameterOptions loaded = {
      .dtype = options.dtype,
      .frozen = true,
      .source = ParakeetWeights(WeightFiles(root), config->encoder, config->vocabulary,
                                config->loss.blank.value_or(0))};
  SpeechModel model = {ReadFrontEnd(root, config->encoder.features), ReadTokenizer(root, *config),
                       config->loss, config->max_symbols,
                       std::make_shared<nn::Parameters>(backend, loaded)};
  nn::Parameters& parameters = *model.parameters;
  Within(folder, [&] {
    auto encoder = nn::MakeConformer(parameters, config->encoder);
    auto predictor =
        nn::MakePredictor(parameters, "predictor", config->vocabulary, config->predictor);
    model.network = std::make_shared<nn::Transducer>(parameters, std::move(encoder),
                                                     std::move(predictor), config->joint);
  });
  model.long_context = kLongContext;
  return model;
}

}  // namespace treadle
