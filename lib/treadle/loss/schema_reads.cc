#include "treadle/loss/schema_reads.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "treadle/base/check.h"
#include "treadle/schema/graph_order.h"
#include "treadle/schema/schemas.h"
#include "treadle/schema/symbols.h"

namespace treadle {
namespace {

// The topology gives only the layout of the rows, the symbols and the default temporal schema.
// Anything else that it asks for would be lost without a word.
void CheckTopology(const Topology& topology) {
  for (const Step& step : topology.steps) {
    const bool plain = step.reads.empty() || (step.reads.size() == 1 && step.reads[0].ahead == 0 &&
                                              TokenRead(step) != nullptr);
    Require<OptionError>(plain,
                         "an arc of your own schemas reads one token at most, so they cannot be "
                         "used with the topology's step '{}'",
                         step.name);
    Require<OptionError>(
        step.weight == 0,
        "with your own schemas, step '{}' cannot have the weight {}; leave that option out, "
        "and keep the weight on the schema's arcs",
        step.name, step.weight);
  }
}

}  // namespace

SchemaReads FindSchemaReads(const Loss& loss, const Transcripts& transcripts,
                            const Vocabulary& vocabulary, int batch) {
  const Topology& topology = loss.topology();
  CheckTopology(topology);
  const std::span<const Graph> temporal = transcripts.temporal_schemas;
  Require(std::ssize(transcripts.unit_schemas) == batch &&
              (temporal.empty() || std::ssize(temporal) == batch),
          "there are {} unit schemas and {} temporal schemas for {} utterances; expected a unit "
          "schema for each, and a temporal schema for each or for none",
          transcripts.unit_schemas.size(), temporal.size(), batch);
  SchemaReads reads{.last_positions = std::vector<int32_t>(batch)};
  for (int b = 0; b < batch; ++b) {
    const Graph& schema = transcripts.unit_schemas[b];
    Validate(schema, fmt::format("unit schema {}", b));
    if (!temporal.empty()) Validate(temporal[b], fmt::format("temporal schema {}", b));
    std::map<int32_t, std::unordered_map<int32_t, int32_t>> slots;  // By position, then by token.
    for (auto& arcs = reads.arcs.emplace_back(); const Arc& arc : schema.arcs) {
      SchemaReads::Read& read = arcs.emplace_back();
      read.token = TokenOfSymbol(topology, vocabulary, arc.unit);
      if (read.token < 0) {
        // A band also keeps or drops the arcs that read nothing, so their positions must exist.
        if (transcripts.band.begin.defined() && arc.unit >= 0) {
          reads.last_positions[b] =
              std::max(reads.last_positions[b], std::min(arc.position, INT32_MAX - 1));
        }
        continue;
      }
      read.position = topology.frame_rows ? std::max(arc.position, 0) : arc.position;
      if (read.position < 0 || read.position == INT32_MAX) {
        Fail("unit schema {}: the arc {} -> {} reads token {}, but does not say at which position",
             b, arc.source, arc.destination, read.token);
      }
      auto& row = slots[read.position];
      read.slot = row.try_emplace(read.token, row.size()).first->second;
      reads.slots = std::max(reads.slots, read.slot + 1);
      reads.last_positions[b] = std::max(reads.last_positions[b], read.position);
    }
  }
  return reads;
}

std::vector<Column> SchemaColumns(const SchemaReads& reads, const Cells& cells,
                                  const Vocabulary& vocabulary) {
  const int per_utterance = cells.positions * cells.record_size;
  std::vector<Column> table(int64_t{cells.batch} * per_utterance);
  for (int64_t b = 0; b < cells.batch; ++b) {
    Column* columns = table.data() + b * per_utterance;
    for (const auto& [token, position, slot] : reads.arcs[b]) {
      if (token < 0) continue;
      columns[position * cells.record_size + slot] = {
          IsLabel(vocabulary, token) ? ColumnKind::kLabel : ColumnKind::kToken, token};
    }
    // A position has one slot per token, so columns share a unit only if they share the row.
    std::unordered_map<int32_t, int32_t> latest;
    for (int column = 0; cells.frame_rows && column < per_utterance; ++column) {
      if (columns[column].unit < 0) continue;
      const auto [found, first] = latest.try_emplace(columns[column].unit, column);
      if (first) continue;
      columns[found->second].next = column;
      columns[column].previous = found->second;
      found->second = column;
    }
  }
  return table;
}

}  // namespace treadle
