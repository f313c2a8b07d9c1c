#include "tools/common/loss_flags.h"

#include "treadle/api/open.h"
#include "treadle/base/reading.h"
#include "treadle/io/input_file.h"

namespace treadle::tools {
namespace {

FlagGroup OptionFlags(std::string_view title, bool graph_only) {
  FlagGroup group{title, {}};
  for (const OptionInfo& option : ListOptions()) {
    if (option.name == "topology_template" || (graph_only && !option.shapes_graph)) continue;
    group.flags.push_back({option.name, option.value, option.help});
    if (option.name == "topology") {
      group.flags.push_back({"topology-file", "FILE", "your own topology, as a template"});
    }
  }
  return group;
}

void ReadTopology(const std::string& path, LossOptions& options) {
  const std::string text = ReadFile(path);
  Within(InputName(path), [&] { SetOption(options, "topology_template", text); });
}

}  // namespace

FlagGroup LossFlags() { return OptionFlags("Loss", /*graph_only=*/false); }
FlagGroup GraphFlags() { return OptionFlags("Topology", /*graph_only=*/true); }

LossOptions ReadLossOptions(const Arguments& arguments, LossOptions options) {
  for (const OptionInfo& option : ListOptions()) {
    if (arguments.Has(option.name)) SetOption(options, option.name, arguments.Text(option.name));
  }
  if (arguments.Has("topology-file")) {
    arguments.Forbid({"topology"}, "with --topology-file");
    ReadTopology(arguments.Text("topology-file"), options);
  }
  return options;
}

FlagGroup DeviceFlags() {
  return {"Device",
          {{"device", "NAME", "auto (the default: a GPU if there is one), cpu, cuda or cuda:N"}}};
}

Device ReadDevice(const Arguments& arguments) {
  return FindDevice(arguments.Text("device", "auto"));
}

std::unique_ptr<Backend> OpenDevice(const Arguments& arguments) {
  return OpenBackend({.device = ReadDevice(arguments)});
}

}  // namespace treadle::tools
