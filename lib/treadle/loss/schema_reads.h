// The records' layout for the caller's own schemas: a slot for each token read at a position.
#pragma once

#include <vector>

#include "treadle/kernels/cells.h"
#include "treadle/loss/loss.h"

namespace treadle {

/// Which outputs the caller's unit schemas read.
struct SchemaReads {
  /// What one arc of a unit schema reads: the number in `slot` of the records at `position`.
  struct Read {
    int32_t token = -1;  ///< -1: nothing.
    int32_t position = -1;
    int32_t slot = -1;
  };

  int slots = 0;                        ///< The most distinct outputs read at one position.
  std::vector<int32_t> last_positions;  ///< [B]. They stand in for the target lengths.
  std::vector<std::vector<Read>> arcs;  ///< [B][the arcs of the utterance's unit schema]
};

/// Also checks the schemas.
SchemaReads FindSchemaReads(const Loss& loss, const Transcripts& transcripts,
                            const Vocabulary& vocabulary, int batch);

/// The table `cells.columns`, linked, in host memory.
std::vector<Column> SchemaColumns(const SchemaReads& reads, const Cells& cells,
                                  const Vocabulary& vocabulary);

}  // namespace treadle
