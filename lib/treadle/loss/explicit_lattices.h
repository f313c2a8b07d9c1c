// The sweep over lattices that are built arc by arc: build=compose, and the caller's own schemas.
#pragma once

#include <vector>

#include "treadle/loss/loss.h"

namespace treadle {

class Job;

/// The job's records hold scores. Writes the outputs, whose `occupancies` are already zeroed, and
/// if `outputs.saved` is given replaces the scores by their occupancies.
void SweepExplicit(const Job& job, const LossOutputs& outputs);

std::vector<Alignment> AlignExplicit(const Job& job);

}  // namespace treadle
