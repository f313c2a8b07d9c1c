#include "treadle/loss/one_utterance.h"

#include "treadle/loss/job.h"

namespace treadle {
namespace {

void Cut(std::initializer_list<TensorView*> views, int64_t b) {
  for (TensorView* view : views) {
    if (view->defined()) *view = view->Slice(0, b, b + 1);
  }
}

// Each cuts a model down to utterance `b`, and says whether it could.
bool CutModel(const Job& job, Logits& logits, int64_t b) {
  if (logits.values.rank() > 2) {
    Cut({&logits.values}, b);
    return true;
  }
  const auto first_row = [&](int64_t index) {
    if (index == job.cells().batch) return logits.values.shape[0];
    return Fetch(job.backend(), job.cells().utterances + index, 1)[0].first_row;
  };
  logits.values = logits.values.Slice(0, first_row(b), first_row(b + 1));
  logits.max_frames = job.cells().frames;
  return true;
}

bool CutModel(const Job& /*job*/, Joint& joint, int64_t b) {
  if (joint.dropout == 0) Cut({&joint.encoder, &joint.predictor}, b);
  return joint.dropout == 0;
}

bool CutModel(const Job& /*job*/, Additive& additive, int64_t b) {
  if (!additive.batch_unigram) Cut({&additive.am, &additive.lm}, b);
  return !additive.batch_unigram;
}

}  // namespace

OneUtterance SelectUtterance(const Loss& loss, Backend& backend, const Model& model,
                             const Transcripts& transcripts, int64_t b) {
  Job job(loss, backend, model, transcripts);
  job.Plan(nullptr);
  backend.Synchronize();
  OneUtterance one{model, transcripts, b};
  if (!std::visit([&](auto& kind) { return CutModel(job, kind, b); }, one.model)) return one;
  Transcripts& own = one.transcripts;
  Cut({&own.targets, &own.logit_lengths, &own.target_lengths, &own.band.begin, &own.band.end}, b);
  for (std::span<const Graph>* schemas : {&own.unit_schemas, &own.temporal_schemas}) {
    if (!schemas->empty()) *schemas = schemas->subspan(b, 1);
  }
  one.index = 0;
  return one;
}

}  // namespace treadle
