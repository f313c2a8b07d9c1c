// Between Graph and OpenFst's types: the CMake target treadle::fst. It is only a header, so it
// compiles against whichever OpenFst the program uses. transducer.h gives the labels' meaning.
#pragma once

#include <fst/vector-fst.h>

#include "treadle/fst/transducer.h"

namespace treadle {

/// `FstArc` is fst::StdArc, fst::LogArc, fst::Log64Arc or any other whose weight is one cost.
template <class FstArc>
fst::VectorFst<FstArc> ToFst(const Transducer& transducer) {
  using Weight = typename FstArc::Weight;
  const auto weight = [](double cost) {
    return Weight(static_cast<typename Weight::ValueType>(cost));
  };
  fst::VectorFst<FstArc> machine;
  for (const double cost : transducer.final_costs) {
    machine.SetFinal(machine.AddState(), weight(cost));
  }
  if (transducer.start >= 0) machine.SetStart(transducer.start);
  for (const Transducer::Arc& arc : transducer.arcs) {
    const auto states = machine.NumStates();
    if (std::min(arc.source, arc.destination) < 0 ||
        std::max(arc.source, arc.destination) >= states) {
      throw InvalidArgument("an arc joins a state that does not exist");
    }
    machine.AddArc(arc.source, FstArc(arc.input, arc.output, weight(arc.cost), arc.destination));
  }
  return machine;
}

template <class FstArc>
Transducer FromFst(const fst::Fst<FstArc>& machine) {
  Transducer transducer;
  transducer.start = machine.Start();
  for (fst::StateIterator<fst::Fst<FstArc>> states(machine); !states.Done(); states.Next()) {
    const auto state = states.Value();
    transducer.final_costs.push_back(machine.Final(state).Value());
    for (fst::ArcIterator<fst::Fst<FstArc>> arcs(machine, state); !arcs.Done(); arcs.Next()) {
      const FstArc& arc = arcs.Value();
      transducer.arcs.push_back({state, arc.nextstate, arc.ilabel, arc.olabel, arc.weight.Value()});
    }
  }
  return transducer;
}

template <class FstArc>
fst::VectorFst<FstArc> ToFst(const Graph& graph, GraphKind kind, int32_t stride = kLabelStride) {
  return ToFst<FstArc>(Encode(graph, kind, stride));
}

template <class FstArc>
Graph FromFst(const fst::Fst<FstArc>& machine, GraphKind kind, int32_t stride = kLabelStride) {
  return Decode(FromFst(machine), kind, stride);
}

}  // namespace treadle
