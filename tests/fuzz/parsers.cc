// libFuzzer's entry to every parser; $PARSER chooses one, and ./run has the seeds. What a parser
// accepts is then used. An exception other than treadle's own is a finding, as is text that does
// not round-trip.
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>

#include "tools/common/batch.h"
#include "tools/common/graph_files.h"
#include "tools/common/workload.h"
#include "treadle/api/open.h"
#include "treadle/base/text.h"
#include "treadle/fst/text_file.h"
#include "treadle/io/alignment_writer.h"
#include "treadle/io/words.h"
#include "treadle/loss/graphs.h"
#include "treadle/model/train.h"
#include "treadle/schema/schemas.h"
#include "treadle/schema/template_text.h"

namespace treadle {
namespace {

namespace fs = std::filesystem;

// Larger inputs are parsed but not used: they would only be slow.
constexpr int kFewStates = 200;
constexpr const char* kInput = "input";

void Expect(bool holds, const char* fault) {
  if (!holds) throw std::logic_error(fault);
}

Backend& Cpu() {
  static const auto kBackend = OpenBackend({});
  return *kBackend;
}

void Touch(const Tensor& tensor) { const std::string copy(tensor.as<char>(), tensor.bytes()); }

void UseTopology(const Topology& topology) {
  const std::string text = FormatTopology(topology);
  Expect(FormatTopology(ParseTopology(text)) == text, "the topology does not round-trip");
  const std::vector<int32_t> labels = {1, 1, 2};
  const Graph grid = Grid(topology, MakeVocabulary(topology, 12, -1), labels, 4);
  ScoreGraphs(Cpu(), {&grid, 1});
}

void FuzzOptions(std::string_view text) {
  LossOptions options;
  for (const std::string_view setting : Split(text, ";")) {
    const size_t equals = setting.find('=');
    SetOption(options, setting.substr(0, equals), setting.substr(equals + 1));
  }
  UseTopology(MakeTopology(options));
}

void UseGraph(const Graph& graph, GraphKind kind) {
  if (kind == GraphKind::kLattice) {
    OutputFile nowhere("/dev/null");
    WriteFstText(nowhere, {.transducer = Encode(graph, kind)});
    WriteArcList(nowhere, graph, kind, ArcColumns::kK2);
    ScoreGraphs(Cpu(), {&graph, 1}, {.posteriors = true});
    return;
  }
  static const tools::Batch kBatch =
      tools::LoadBatch({{}, {TREADLE_TEST_DATA "/tensors/stored.npz"}}, Cpu());
  const Loss loss({.blank = 0});
  const std::vector<Graph> usual =
      BatchedGraphs(loss, Cpu(), kBatch.transcripts, 5, GraphKind::kUnitSchema);
  Transcripts transcripts = kBatch.transcripts;
  transcripts.unit_schemas = usual;
  (kind == GraphKind::kUnitSchema ? transcripts.unit_schemas : transcripts.temporal_schemas) = {
      &graph, 1};
  loss.Evaluate(Cpu(), kBatch.model, transcripts, {.gradients = true});
  loss.Align(Cpu(), kBatch.model, transcripts);
}

// The input's length chooses what kind of graph it is.
void FuzzGraphs(std::string_view bytes) {
  const auto kind = static_cast<GraphKind>(bytes.size() % 3);
  for (const auto& file : tools::GraphReader(kInput, kind, {{}, {}}).All()) {
    if (file.graph.states < kFewStates) UseGraph(file.graph, kind);
  }
}

void FuzzTensors(std::string_view /*bytes*/) {
  const TensorFile file(kInput);
  for (const std::string& name : file.names()) Touch(file.Read(name));
}

void FuzzBatch(std::string_view /*bytes*/) {
  const tools::Batch batch = tools::LoadBatch({{}, {kInput}}, Cpu());
  const Loss loss({.blank = 0});
  loss.Evaluate(Cpu(), batch.model, batch.transcripts, {.gradients = true});
  loss.Align(Cpu(), batch.model, batch.transcripts);
}

// A path through the table's tokens, cut into words and written in each format.
void FuzzTokens(std::string_view text) {
  const TokenTable tokens = ParseTokens(text);
  if (tokens.size() > kFewStates) return;
  Alignment alignment;
  for (int id = 0; id < std::ssize(tokens); ++id) {
    if (tokens[id].empty()) continue;
    alignment.arcs.push_back({.frame = id / 2, .unit = id, .advances = true, .emits = id != 3});
  }
  for (const char* format : {"tsv", "jsonl", "ctm", "textgrid", "srt"}) {
    AlignmentWriter({ParseAlignmentFormat(format), text.size() % 2 == 0, tokens, 0.5})
        .Format(tokens[0], alignment);
  }
}

void FuzzTokenizer(std::string_view json) {
  const auto tokenizer = JsonTokenizer(json, kInput);
  tokenizer->Decode(tokenizer->Encode(" ab  bA\té <unk>then\u00A0e\u0301 "));
}

void FuzzTranscript(std::string_view text) {
  static const auto kJson = JsonTokenizer(ReadFile("parakeet/tokenizer.json"), "");
  CountWordErrors(text, WithoutCaseAndPunctuation(text));
  kJson->Decode(kJson->Encode(text));
  const auto characters = CharacterTokenizer(CharactersOf({&text, 1}));
  Expect(characters->Decode(characters->Encode(text)) == Respaced(text),
         "the characters do not round-trip");
}

void FuzzShapes(std::string_view /*text*/) {
  tools::ReadWorkload({{{"shapes", kInput}, {"batch", "2"}}, {}}, DeviceType::kCpu);
}

void FuzzAudio(std::string_view /*bytes*/) {
  if (AudioSeconds({kInput}) < 600) ReadAudio({kInput}, 16000);
  ReadAudio({kInput, 0.001, 0.002}, 8000);
}

ManifestRow ShortRow() {
  static const std::vector<float> kSamples(800, 0.25F);
  return {.id = "a", .tokens = {{1}}, .samples = kSamples};
}

void UseModel(const std::string& folder) {
  const SpeechModel model = LoadModel(Cpu(), folder);
  const ManifestRow row = ShortRow();
  TranscribeCorpus(model, {&row, 1}, {}, {},
                   [&](const ManifestRow&, const Hypothesis& best) { model.Text(best.labels); });
}

// The run has reached its last step, so it only loads its state.
void Resume(std::string_view /*bytes*/) {
  const ManifestRow row = ShortRow();
  Train(Cpu(), {&row, 1}, {&row, 1}, "run",
        {.features = {.mels = 2}, .network = {.width = 2, .layers = 1, .heads = 1}, .steps = 1});
}

struct Parser {
  std::function<void(std::string_view)> parse;
  std::string path = kInput;  // Where the input is written first.
};

Parser ModelFile(const std::string& path) {
  return {[path](std::string_view) { UseModel(fs::path(path).parent_path()); }, path};
}

Parser ChooseParser() {
  const std::map<std::string, Parser> parsers = {
      {"npy", {[](std::string_view) { Touch(ReadNpy(kInput)); }}},
      {"npz", {FuzzTensors}},
      {"safetensors", {FuzzTensors}},
      {"batch", {FuzzBatch}},
      {"topology", {[](std::string_view text) { UseTopology(ParseTopology(text)); }}},
      {"options", {FuzzOptions}},
      {"graph-text", {FuzzGraphs}},
      {"graph-binary", {FuzzGraphs}},
      {"symbols", {ParseLabelNames}},
      {"tokens", {FuzzTokens}},
      {"tokenizer", {FuzzTokenizer}},
      {"transcript", {FuzzTranscript}},
      {"manifest", {[](std::string_view) { ReadManifest(kInput); }}},
      {"shapes", {FuzzShapes}},
      {"audio", {FuzzAudio}},
      {"config", ModelFile("version-1/config.json")},
      {"parakeet-config", ModelFile("parakeet/config.json")},
      {"parakeet-features", ModelFile("parakeet/preprocessor_config.json")},
      {"parakeet-index", ModelFile("parakeet/model.safetensors.index.json")},
      {"parakeet-weights", ModelFile("parakeet/model-00001-of-00002.safetensors")},
      {"training-state", {Resume, "run/training.safetensors"}},
  };
  const char* name = std::getenv("PARSER");
  Expect(name != nullptr && parsers.contains(name), "PARSER must name a parser");
  return parsers.at(name);
}

// A folder with copies of the models, which is the working folder while a parser runs.
class Scratch {
 public:
  Scratch() { fs::copy(TREADLE_TEST_DATA "/speech", path_, fs::copy_options::recursive); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { fs::remove_all(path_); }

  void Run(const Parser& parser, std::string_view input) const {
    fs::current_path(path_);
    if (parser.path.starts_with("run/") && !fs::exists("run")) parser.parse("");
    fs::remove(parser.path);
    std::ofstream(parser.path) << input;
    try {
      parser.parse(input);
    } catch (const Error&) {
      // It was refused.
    }
    fs::current_path(home_);
  }

 private:
  fs::path home_ = fs::current_path();
  fs::path path_ = fs::temp_directory_path() / ("treadle-fuzz-" + std::to_string(getpid()));
};

}  // namespace

// It takes the place of the library's. On the heap, a read past a file's end is caught, as it would
// not be in a mapped page.
FileBytes MapFile(const std::string& path, bool (* /*is_binary*/)(std::string_view)) {
  const std::string bytes = ReadFile(path);
  const auto copy = std::make_shared<std::vector<char>>(bytes.begin(), bytes.end());
  return {{copy->data(), copy->size()}, copy};
}

}  // namespace treadle

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const treadle::Parser kParser = treadle::ChooseParser();
  static const treadle::Scratch kScratch;
  kScratch.Run(kParser, {data, size});
  return 0;
}
