// A topology as the kernels take it: fixed-size plain data, small enough for a kernel argument.
//
// Cell (t, u) lies on level t + u. A step either raises the level or stays in its cell, where it
// leads to a higher-numbered state. So the cells of one level are independent, and each works
// through its states in order.
#pragma once

#include "treadle/schema/extent.h"

namespace treadle {

struct ScheduledStep {
  double weight;
  uint32_t when;  ///< With the implied conditions.
  int16_t frames;
  int8_t advance;
  int8_t from;
  int8_t to;
  int8_t origin;   ///< The topology's step that this one is, or is a piece of.
  bool continues;  ///< It carries on a jump that an earlier arc began.
  bool emits;
  int8_t reads;
  int8_t slot[kMaxReads];  ///< Indices into `Schedule::outputs`.
  int8_t ahead[kMaxReads];

  TREADLE_HD int rise() const { return frames + advance; }
};

struct Schedule {
  int step_count;
  int origin_count;  ///< How many steps the topology has.
  int state_count;
  int start;
  uint32_t finals;  ///< A bit per state.
  int max_rise;
  int slots;  ///< How many distinct outputs a cell's row gives.
  Output outputs[kMaxOutputs];
  ScheduledStep steps[kMaxSteps];

  TREADLE_HD bool IsFinal(int state) const { return (finals >> state & 1U) != 0; }
};

/// Renumbers the states by StateOrder() and turns each jump into a helper state that crosses one
/// frame at a time. Throws as Validate() does.
Schedule MakeSchedule(const Topology& topology);

}  // namespace treadle
