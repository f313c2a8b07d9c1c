#include "tools/common/batch.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "tools/common/graph_files.h"
#include "treadle/base/check.h"
#include "treadle/base/text.h"
#include "treadle/loss/bands.h"

namespace treadle::tools {
namespace {

// Finds each tensor in its own file or else in the batch file.
class Sources {
 public:
  explicit Sources(const Arguments& arguments) : arguments_(arguments) {
    if (!arguments.operands().empty()) file_.emplace(arguments.operands().front());
  }

  bool Has(const std::string& name) const {
    return arguments_.Has(name) || (file_ && file_->Has(name));
  }

  Tensor Read(const std::string& name) const {
    if (file_ && !arguments_.Has(name)) return file_->Read(name);
    return ReadNpy(arguments_.Text(name));
  }

  // A file may hold both kinds of model. Then a flag of the joint's asks for that one.
  bool IsJoint() const {
    if (arguments_.Has("logits")) return false;
    return arguments_.Has("encoder") ||
           (Has("encoder") && (!Has("logits") || arguments_.Has("activation")));
  }

 private:
  const Arguments& arguments_;
  std::optional<TensorFile> file_;
};

std::vector<NamedTensor> Defined(std::vector<NamedTensor> tensors) {
  std::erase_if(tensors, [](const NamedTensor& named) { return !named.tensor.defined(); });
  return tensors;
}

// An archive is sorted by key, which puts utt10 before utt2. Keys that differ only in one number
// are meant in the order of that number.
void OrderByNumber(std::vector<FileGraph>& files) {
  constexpr std::string_view kDigits = "0123456789";
  const auto digits = [&](const FileGraph& file) {
    const std::string_view key = file.entry.key;
    const size_t first = std::min(key.find_first_of(kDigits), key.size());
    return key.substr(first, key.find_last_of(kDigits) + 1 - first);
  };
  const auto number = [&](const FileGraph& file) { return ParseNumber<int64_t>(digits(file)); };
  const auto numbered = [&](const FileGraph& file) {
    return number(file) && Split(file.entry.key, kDigits) == Split(files[0].entry.key, kDigits);
  };
  if (std::ranges::all_of(files, numbered)) std::ranges::stable_sort(files, {}, number);
}

std::vector<Graph> ReadSchemas(const Arguments& arguments, std::string_view flag, GraphKind kind) {
  std::vector<Graph> schemas;
  if (!arguments.Has(flag)) return schemas;
  std::vector<FileGraph> files = GraphReader(arguments.Text(flag), kind, arguments).All();
  OrderByNumber(files);
  for (FileGraph& file : files) schemas.push_back(std::move(file.graph));
  Require(!schemas.empty(), "{} has no FSTs", InputName(arguments.Text(flag)));
  return schemas;
}

void Restrict(Backend& backend, const TensorView& alignment, const std::vector<int>& margins,
              Batch& batch) {
  Require<OptionError>(margins.size() == 2, "--margins takes two numbers, such as 0,5");
  const auto [name, input] = NameInputs(batch).front();
  Require(input.rank() > 2, "--margins needs padded {}, not packed rows", name);
  const OwnedBand band =
      AlignmentBand(backend, alignment, batch.transcripts, input.shape[1], margins[0], margins[1]);
  batch.transcripts.band = band.view();
  batch.storage.insert(batch.storage.end(), {band.begin, band.end});
}

}  // namespace

FlagGroup BatchFlags() {
  return {"Batch (each FILE is a .npy, and overrides the tensor of that name in BATCH)",
          {{"logits", "FILE", "[B, T, U+1, V]"},
           {"targets", "FILE", "[B, U]"},
           {"logit-lengths", "FILE", "[B]"},
           {"target-lengths", "FILE", "[B]"},
           {"encoder", "FILE", "[B, T, H]: with the next four, in place of logits"},
           {"predictor", "FILE", "[B, U+1, H]"},
           {"weight", "FILE", "[V, H]"},
           {"bias", "FILE", "[V], optional"},
           {"activation", "relu|tanh|sigmoid", "the joint's activation; required with it"},
           {"alignment", "FILE", "[B, U]: each label's reference frame, for --margins"},
           {"margins", "LEFT,RIGHT",
            "emit each label at most this many frames before and after its reference"},
           {"unit-schema", "FST",
            "Your own, in place of targets: an FST, or a FAR with one per utterance"},
           {"temporal-schema", "FST", "Likewise. The default is the topology's"},
           kStrideFlag}};
}

bool HasBatch(const Arguments& arguments) {
  return !arguments.operands().empty() || arguments.Has("logits") || arguments.Has("encoder");
}

void RequireOtherFile(const Arguments& arguments, std::string_view output,
                      const std::string& input) {
  std::error_code missing;
  Require<OptionError>(!std::filesystem::equivalent(input == "-" ? "/dev/stdin" : input,
                                                    arguments.Text(output), missing),
                       "--{} would overwrite the input {}", output, InputName(input));
}

void RequireNoInput(const Arguments& arguments, std::string_view output) {
  for (const std::string& operand : arguments.operands())
    RequireOtherFile(arguments, output, operand);
  std::vector<std::string_view> flags = {"tokens",   "topology-file", "isymbols", "osymbols",
                                         "manifest", "text-file",     "shapes"};
  for (const Flag& flag : BatchFlags().flags) {
    if (flag.value == "FILE" || flag.value == "FST") flags.push_back(flag.name);
  }
  for (const std::string_view flag : flags)
    RequireOtherFile(arguments, output, arguments.Text(flag, ""));
}

Batch LoadBatch(const Arguments& arguments, Backend& backend) {
  Require<OptionError>(HasBatch(arguments), "a batch file, --logits or --encoder is required");
  const Sources sources(arguments);
  Batch batch;
  const auto on_host = [&](const std::string& name) -> TensorView {
    return batch.storage.emplace_back(sources.Read(name));
  };
  const auto on_device = [&](const std::string& name) -> TensorView {
    Tensor tensor = sources.Read(name);
    // Strided rows, as in Fortran order, cost more to read twice than to put in order once.
    if (tensor.device != backend.device() || !tensor.contiguous()) tensor = CopyTo(backend, tensor);
    return batch.storage.emplace_back(std::move(tensor));
  };

  batch.transcripts.logit_lengths = on_host("logit_lengths");
  batch.unit_schemas = ReadSchemas(arguments, "unit-schema", GraphKind::kUnitSchema);
  batch.temporal_schemas = ReadSchemas(arguments, "temporal-schema", GraphKind::kTemporalSchema);
  batch.transcripts.unit_schemas = batch.unit_schemas;
  batch.transcripts.temporal_schemas = batch.temporal_schemas;
  if (batch.unit_schemas.empty() || sources.Has("targets")) {
    batch.transcripts.targets = on_host("targets");
    batch.transcripts.target_lengths = on_host("target_lengths");
  }
  if (sources.IsJoint()) {
    const Activation activation = ParseActivation(arguments.Text("activation"));
    batch.model = Joint{.encoder = on_device("encoder"),
                        .predictor = on_device("predictor"),
                        .weight = on_device("weight"),
                        .bias = sources.Has("bias") ? on_device("bias") : TensorView{},
                        .activation = activation};
  } else {
    batch.model = Logits{on_device("logits")};
    arguments.Forbid({"encoder", "predictor", "weight", "bias", "activation"}, "with logits");
  }
  if (arguments.Has("margins")) {
    Restrict(backend, on_host("alignment"), arguments.Integers("margins"), batch);
  } else {
    arguments.Forbid({"alignment"}, "without --margins");
  }
  return batch;
}

std::vector<NamedTensor> NameInputs(const Batch& batch) {
  const auto* logits = std::get_if<Logits>(&batch.model);
  const Joint joint = logits != nullptr ? Joint{} : std::get<Joint>(batch.model);
  return Defined({{"logits", logits != nullptr ? logits->values : TensorView{}},
                  {"encoder", joint.encoder},
                  {"predictor", joint.predictor},
                  {"weight", joint.weight},
                  {"bias", joint.bias},
                  {"targets", batch.transcripts.targets},
                  {"logit_lengths", batch.transcripts.logit_lengths},
                  {"target_lengths", batch.transcripts.target_lengths}});
}

std::vector<NamedTensor> NameGradients(const LossResult& result) {
  return Defined({{"logits", result.logits_gradient},
                  {"encoder", result.encoder_gradient},
                  {"predictor", result.predictor_gradient},
                  {"weight", result.weight_gradient},
                  {"bias", result.bias_gradient},
                  {"unit_weights", result.unit_weight_gradient},
                  {"temporal_weights", result.temporal_weight_gradient}});
}

void SaveTensors(OutputFile& file, TensorFormat format, Backend& backend,
                 std::vector<NamedTensor> tensors) {
  std::vector<Tensor> copies;
  for (NamedTensor& named : tensors) {
    TensorView& tensor = named.tensor;
    if (tensor.device != Device{}) tensor = copies.emplace_back(ToHost(backend, tensor));
  }
  WriteTensors(file, format, tensors);
  file.Commit();
}

}  // namespace treadle::tools
