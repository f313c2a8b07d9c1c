#include "treadle/model/checkpoint.h"

#include <dirent.h>
#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <thread>

#include "treadle/base/reading.h"
#include "treadle/io/input_file.h"
#include "treadle/io/tensor_file.h"
#include "treadle/model/local_network.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfig = "config.json";
constexpr std::string_view kPieces = "tokenizer.model";
constexpr std::string_view kWeights = "model.safetensors";
constexpr std::string_view kState = "training.safetensors";
constexpr std::string_view kCurve = "loss.svg";
constexpr int kColumns = 3;      // Of a validation.
constexpr int kMaxSymbols = 32;  // Above the letters of any word.

// The tensors whose names start with `prefix`, under the rest of their names.
nn::NamedTensors ReadGroup(const TensorFile& file, std::string_view prefix) {
  nn::NamedTensors tensors;
  for (const std::string& name : file.names()) {
    if (name.starts_with(prefix)) tensors[name.substr(prefix.size())] = file.Read(name);
  }
  return tensors;
}

void AddGroup(Backend& backend, const std::string& prefix, const nn::NamedTensors& group,
              nn::NamedTensors& host) {
  for (const auto& [name, tensor] : group) {
    host[prefix + name] = tensor.device == Device{} ? tensor : ToHost(backend, tensor);
  }
}

// `prepare` runs once the file is whole, and before it takes its place.
void WriteGroup(const std::string& path, const nn::NamedTensors& host,
                const std::function<void()>& prepare = {}) {
  std::vector<NamedTensor> tensors;
  for (const auto& [name, tensor] : host) tensors.push_back({name, tensor});
  OutputFile file(path);
  WriteTensors(file, TensorFormat::kSafetensors, tensors);
  file.Flush();
  if (prepare) prepare();
  file.Commit();
}

// A config that lies must not make us allocate far more than the weights that there are.
void CheckSize(const ModelConfig& config, const nn::NamedTensors& weights) {
  int64_t elements = 0;
  for (const auto& [name, tensor] : weights) elements += tensor.elements();
  const NetworkOptions& network = config.network;
  Require(LayerWeights(network) + int64_t{network.width} * config.outputs <= elements,
          "it has too few weights for the network in {}", kConfig);
}

}  // namespace

SpeechModel MakeModel(Backend& backend, const ModelConfig& config,
                      std::shared_ptr<const Tokenizer> pieces,
                      const nn::ParameterOptions& parameters, double dropout) {
  SpeechModel model = {FrontEnd(config.features), std::move(pieces), config.loss, kMaxSymbols,
                       std::make_shared<nn::Parameters>(backend, parameters)};
  if (config.tokenizer == TokenizerKind::kCharacters) {
    model.tokenizer = CharacterTokenizer(config.characters);
  }
  model.network = MakeLocalNetwork(*model.parameters, config.network, config.features.mels,
                                   config.outputs, !MakeTopology(config.loss).frame_rows, dropout);
  model.context = config.network.context;
  const Vocabulary vocabulary = model.vocabulary();
  const int labels = vocabulary.tokens - 1 - vocabulary.big_blanks;
  if (model.tokenizer && std::ssize(model.tokenizer->tokens()) != labels) {
    Fail("the tokenizer has {} tokens, but the network has {} labels",
         model.tokenizer->tokens().size(), labels);
  }
  return model;
}

SpeechModel LoadCheckpoint(Backend& backend, const std::string& folder,
                           const ModelOptions& options) {
  const fs::path root = folder;
  const ModelConfig config = ParseConfig(ReadFile(root / kConfig), root / kConfig);
  std::shared_ptr<const Tokenizer> pieces;
  if (config.tokenizer == TokenizerKind::kSentencePiece) {
    pieces = SentencePieceTokenizer(ReadFile(root / kPieces), (root / kPieces).string());
  }
  const nn::NamedTensors weights = ReadGroup(TensorFile(root / kWeights), "");
  return Within(folder, [&] {
    CheckSize(config, weights);
    SpeechModel model =
        MakeModel(backend, config, pieces, {.dtype = options.dtype, .frozen = true});
    model.parameters->Restore(weights);
    return model;
  });
}

RunFolder::RunFolder(std::string path, std::string config, std::string pieces,
                     const TrainOptions& options)
    : path_(std::move(path)), config_(std::move(config)), pieces_(std::move(pieces)) {
  Require<OptionError>(!options.overwrite || !options.resume, "give overwrite or resume, not both");
  Lock();
  const OutputFile writable(Path(kConfig));
  if (options.overwrite) return;
  constexpr std::string_view kAdvice =
      "Choose another folder, or overwrite this one with --overwrite";
  if (fs::exists(Path(kConfig))) {
    const auto difference = DescribeDifference(ReadFile(Path(kConfig)), config_, options.resume);
    if (difference) Fail("{} holds another run: {}. {}", path_, *difference, kAdvice);
    resuming_ = fs::exists(Path(kState));
    Require(resuming_ || !fs::exists(Path(kWeights)), "{} has a model, but no {} to go on from. {}",
            path_, kState, kAdvice);
    return;
  }
  for (const std::string_view name : {kWeights, kState, kCurve}) {
    Require(!fs::exists(Path(name)), "{} already has a {}. {}", path_, name, kAdvice);
  }
  Require(pieces_.empty() || !fs::exists(Path(kPieces)) || ReadFile(Path(kPieces)) == pieces_,
          "{} already has another {}. {}", path_, kPieces, kAdvice);
}

std::string RunFolder::Path(std::string_view name) const { return fs::path(path_) / name; }

void RunFolder::Lock() {
  std::error_code error;
  fs::create_directories(path_, error);
  Require<Error>(!error, "cannot create the folder {}: {}", path_, error.message());
  DIR* folder = opendir(path_.c_str());
  if (folder == nullptr) Fail<Error>("cannot open the folder {}: {}", path_, std::strerror(errno));
  lock_ = std::shared_ptr<DIR>(folder, closedir);
  // Some network file systems have no locks, which is no reason to stop.
  for (int tries = 0; flock(dirfd(folder), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tries) {
    Require(tries < 15, "another process is training in {}", path_);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // One that was killed lingers.
  }
}

History RunFolder::Restore(nn::Parameters& parameters, nn::AdamW& optimizer) const {
  if (!resuming_) return {};
  const TensorFile file(Path(kState));
  Backend& backend = parameters.backend();
  History history = {ToVector<double>(backend, file.Read("losses")), {}};
  if (history.steps() == 0) return history;
  const auto table = ToVector<double>(backend, file.Read("validations"));
  for (size_t at = 0; at + kColumns <= table.size(); at += kColumns) {
    history.validations.push_back({std::llround(table[at]), table[at + 1], table[at + 2]});
  }
  parameters.Restore(ReadGroup(file, "weights/"));
  optimizer.Restore(ReadGroup(file, "optimizer/"), history.steps());
  return history;
}

// An earlier run stays until this one has something to put in its place.
void RunFolder::Begin() {
  if (begun_) return;
  if (!resuming_) {
    for (const std::string_view name : {kState, kWeights}) fs::remove(Path(name));
  }
  WriteFile(Path(kConfig), config_);
  if (!pieces_.empty()) WriteFile(Path(kPieces), pieces_);
  // A state of no steps, so that weights never stand without one unless the user has removed it.
  if (!resuming_) WriteGroup(Path(kState), {{"losses", HostTensor({0}, DType::kFloat64)}});
  begun_ = true;
}

void RunFolder::Save(const nn::Parameters& parameters, const nn::AdamW& optimizer,
                     const History& history) {
  Backend& backend = parameters.backend();
  nn::NamedTensors weights;
  AddGroup(backend, "", parameters.State(), weights);
  const std::optional<Validation> best = history.Best();
  if (!best || best->step == history.steps()) {
    WriteGroup(Path(kWeights), weights, [this] { Begin(); });
  }
  Begin();
  WriteFile(Path(kCurve), history.CurveSvg());
  std::vector<double> table;
  for (const auto& [step, loss, errors] : history.validations) {
    table.insert(table.end(), {static_cast<double>(step), loss, errors});
  }
  nn::NamedTensors state = {
      {"losses", {ViewOf(history.losses.data(), {history.steps()}), nullptr}},
      {"validations", {ViewOf(table.data(), {std::ssize(table) / kColumns, kColumns}), nullptr}}};
  AddGroup(backend, "weights/", weights, state);
  AddGroup(backend, "optimizer/", optimizer.State(), state);
  WriteGroup(Path(kState), state);
}

}  // namespace treadle
