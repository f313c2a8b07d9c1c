#include "treadle/loss/job.h"

#include <algorithm>
#include <utility>

#include "treadle/base/check.h"
#include "treadle/loss/additive.h"
#include "treadle/loss/joint.h"

namespace treadle {
namespace {

Indices IndicesOf(const TensorView& view) {
  if (!view.defined() || view.elements() == 0) return {};
  return {view.data, view.dtype == DType::kInt64, view.strides[0],
          view.rank() > 1 ? view.strides[1] : 0};
}

}  // namespace

Job::Job(const Loss& loss, Backend& backend, const Model& model, const Transcripts& transcripts)
    : loss_(loss), backend_(backend), transcripts_(transcripts) {
  const Extents extents = std::visit([this](const auto& kind) { return Measure(kind); }, model);
  SetRules(CountOutputs(model));
  SetCells(extents);
}

void Job::SetRules(int64_t outputs) {
  const LossOptions& options = loss_.options();
  const Schedule& schedule = loss_.schedule();
  rules_ = {.vocabulary = MakeVocabulary(loss_.topology(), outputs, *options.blank),
            .hat = options.hat,
            .log_probs = options.log_probs,
            .delay_penalty = options.delay_penalty,
            .fastemit_lambda = options.fastemit_lambda,
            .clamp = options.clamp > 0 ? options.clamp : kInfinity};
  plan_.vocabulary = rules_.vocabulary;
  for (int slot = 0; slot < schedule.slots; ++slot) {
    const Output& output = plan_.outputs[slot] = schedule.outputs[slot];
    rules_.sets |= IsSet(output.kind);
    rules_.max_sets |= output.kind == OutputKind::kMaxToken || output.kind == OutputKind::kMaxOther;
  }
}

void Job::SetCells(const Extents& extents) {
  Cells& cells = plan_.cells;
  cells.batch = Checked("utterances", extents.batch);
  cells.frames = Checked("frames", extents.frames);
  cells.frame_rows = loss_.topology().frame_rows;
  cells.real = dtype_ == DType::kFloat64 || loss_.options().double_scores ? DType::kFloat64
                                                                          : DType::kFloat32;
  const Shape& lengths = transcripts_.logit_lengths.shape;
  Require(
      lengths.rank() != 1 || lengths[0] == cells.batch,
      "logit_lengths has {} entries, but the model's output has {} utterances on its first axis",
      lengths[0], cells.batch);
  CheckIndices("logit_lengths", transcripts_.logit_lengths, {cells.batch});
  if (transcripts_.unit_schemas.empty() && transcripts_.temporal_schemas.empty()) {
    const TensorView& targets = transcripts_.targets;
    if (targets.defined() && targets.rank() != 2) {
      Fail("targets have the shape {}; expected [B, U]", ToString(targets.shape));
    }
    CheckIndices("targets", targets, {cells.batch, targets.shape[1]});
    CheckIndices("target_lengths", transcripts_.target_lengths, {cells.batch});
    plan_.max_labels = Checked("labels", targets.shape[1]);
    cells.slots = loss_.schedule().slots;
  } else {
    schema_reads_ = FindSchemaReads(loss_, transcripts_, rules_.vocabulary, cells.batch);
    for (const int32_t last : schema_reads_->last_positions)
      plan_.max_labels = std::max(plan_.max_labels, last);
    plan_.fill_columns = false;
    cells.slots = schema_reads_->slots;
  }
  cells.record_size = cells.slots + rules_.statistics();
  cells.positions =
      Checked("positions", extents.positions >= 0 ? extents.positions : plan_.max_labels + 1);
  cells.width = cells.positions;
  Require(int64_t{cells.positions} * cells.record_size <= INT32_MAX, "a frame has too many scores");

  const Band& band = transcripts_.band;
  if (!band.begin.defined()) {
    Require(!band.end.defined() && band.width == 0, "the band has an end or a width, but no begin");
    return;
  }
  CheckIndices("the band's begin", band.begin, {cells.batch, cells.frames});
  if (band.end.defined()) CheckIndices("the band's end", band.end, band.begin.shape);
  cells.width =
      Checked("positions in its band", extents.band_width >= 0 ? extents.band_width : band.width);
  Require(cells.width >= 1, "the band's width is {}; expected 1 or more", cells.width);
}

LossShapes Job::shapes() const {
  const Cells& c = cells();
  return {.loss_dtype = dtype_ == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32,
          .score_dtype = c.real,
          .losses = {c.batch},
          .saved = {c.batch, c.frames, c.width, c.record_size},
          .occupancies = {c.batch, c.frames, c.width, loss_.schedule().origin_count}};
}

size_t Job::scratch_budget() const {
  const int64_t mebibytes = backend_.device().type == DeviceType::kCpu ? 128 : 256;
  return loss_.options().scratch_budget.value_or(mebibytes << 20);
}

// One block holds them all, because a caller's allocator may be slow.
void Job::AllocateTables() {
  Cells& cells = plan_.cells;
  const size_t batch = cells.batch;
  const size_t positions = batch * cells.positions;
  const size_t frames = transcripts_.band.begin.defined() ? batch * cells.frames : 0;
  const size_t columns = positions * cells.record_size;
  tables_ = backend_.Allocate(batch * sizeof(Utterance) + columns * sizeof(Column) +
                              frames * sizeof(Span) + positions * sizeof(int32_t));
  cells.utterances = static_cast<Utterance*>(tables_.get());
  cells.columns = reinterpret_cast<Column*>(cells.utterances + batch);
  Span* band = reinterpret_cast<Span*>(cells.columns + columns);
  cells.band = frames > 0 ? band : nullptr;
  cells.labels = reinterpret_cast<int32_t*>(band + frames);
}

void Job::Plan(void* records) {
  backend_.RaisePending();
  plan_.cells.records = records;
  TensorView targets = transcripts_.targets;
  TensorView lengths = transcripts_.target_lengths;
  if (schema_reads_) {
    targets = {};
    lengths = ViewOf(schema_reads_->last_positions.data(), {cells().batch});
  }
  const Band& band = transcripts_.band;
  const std::pair<Indices&, const TensorView&> inputs[] = {
      {plan_.targets, targets},
      {plan_.logit_lengths, transcripts_.logit_lengths},
      {plan_.target_lengths, lengths},
      {plan_.band_begin, band.begin},
      {plan_.band_end, band.end}};
  for (const auto& [indices, view] : inputs) indices = IndicesOf(view);

  std::vector<Tensor> uploads;
  if (backend_.device().type != DeviceType::kCpu) {
    const auto on_host = [](const TensorView& view) {
      return view.device.type == DeviceType::kCpu;
    };
    if (on_host(transcripts_.logit_lengths) && on_host(lengths)) {
      PlanArgs visible = plan_;  // What the host can see is an error at once.
      if (!on_host(targets)) visible.targets = {};
      if (!on_host(band.begin) || !on_host(band.end)) visible.band_begin = {};
      CheckOnHost(visible);
    }
    // The kernels give even a bad utterance one cell.
    Require(cells().frames > 0 && cells().positions > 0,
            "the batch has room for {} frames and {} positions; expected 1 or more of each",
            cells().frames, cells().positions);
    for (const auto& [indices, view] : inputs) {
      if (view.defined() && on_host(view))
        indices = IndicesOf(uploads.emplace_back(CopyTo(backend_, view)));
    }
  }
  AllocateTables();
  kernels().Plan(plan_);
  if (schema_reads_) {
    const std::vector<Column> columns = SchemaColumns(*schema_reads_, cells(), rules_.vocabulary);
    backend_.Upload(cells().columns, columns.data(), columns.size() * sizeof(Column));
  }
}

Tensor Score(Job& job, const Model& model, const TensorView& records) {
  const LossShapes shapes = job.shapes();
  Tensor scores =
      records.defined() ? Tensor{records} : Empty(job.backend(), shapes.saved, shapes.score_dtype);
  job.Plan(scores.data);
  if (const auto* logits = std::get_if<Logits>(&model)) {
    job.kernels().Score(job.cells(), job.rules(), RowsOf(*logits, logits->values));
  } else if (const auto* additive = std::get_if<Additive>(&model)) {
    ScoreAdditive(job, *additive);
  } else {
    ScoreJoint(job, std::get<Joint>(model));
  }
  return scores;
}

int64_t CountOutputs(const Model& model) {
  if (const auto* joint = std::get_if<Joint>(&model)) return joint->weight.shape[0];
  const auto* logits = std::get_if<Logits>(&model);
  const TensorView& rows = logits != nullptr ? logits->values : std::get<Additive>(model).am;
  return rows.shape[std::max(rows.rank() - 1, 0)];
}

Rows RowsOf(const Logits& logits, const TensorView& view) {
  const Shape& strides = view.strides;
  Rows rows{.data = view.data, .dtype = view.dtype, .unit_stride = strides[view.rank() - 1]};
  if (view.rank() == 2) {
    rows.layout = RowLayout::kPacked;
    rows.row_stride = strides[0];
    rows.count = view.shape[0];
    return rows;
  }
  rows.layout = logits.banded ? RowLayout::kBanded : RowLayout::kPadded;
  rows.batch_stride = strides[0];
  rows.frame_stride = strides[1];
  rows.count = view.rank() == 4 ? view.shape[2] : 1;
  rows.row_stride = rows.count > 1 ? strides[2] : view.shape[view.rank() - 1];
  return rows;
}

}  // namespace treadle
