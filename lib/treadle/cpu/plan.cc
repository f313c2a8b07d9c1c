#include "treadle/cpu/cpu_loss.h"

namespace treadle {

void CpuLoss::Plan(const PlanArgs& args) {
  const Cells& cells = args.cells;
  CheckOnHost(args);
  int64_t first_row = 0;
  for (int b = 0; b < cells.batch; first_row += PackedRows(args, b++)) {
    cells.utterances[b] = MeasureUtterance(args, b, first_row);
    for (int u = 0; u < cells.positions; ++u) FillLabel(args, b, u);
    for (int t = 0; cells.band != nullptr && t < cells.frames; ++t) FillBand(args, b, t);
    const int columns =
        args.fill_columns ? (cells.utterances[b].labels + 1) * cells.record_size : 0;
    for (int column = 0; column < columns; ++column) {
      FillColumn(args, b, column);
      LinkColumn(cells, b, column);
    }
  }
}

}  // namespace treadle
