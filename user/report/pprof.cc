// The field numbers are those of pprof's profile.proto.
#include <protozero/pbf_writer.hpp>

#include "base/gzip.h"
#include "report/flame_tree.h"
#include "report/terminal.h"

namespace torchbpf {
namespace {

enum ProfileField { kSampleType = 1, kSample = 2, kLocation = 4, kFunction = 5, kString = 6, kDuration = 10 };

}  // namespace

std::string RenderPprof(const FlameTree& tree) {
  std::string data;
  protozero::pbf_writer profile(data);
  std::map<std::string, int64_t> strings;
  const auto intern = [&](const std::string& text) {
    const auto [slot, is_new] = strings.try_emplace(text, strings.size());
    if (is_new) profile.add_string(kString, text);
    return slot->second;
  };
  const auto add_message = [](protozero::pbf_writer& parent, int field,
                              std::initializer_list<std::pair<int, int64_t>> numbers) {
    protozero::pbf_writer message(parent, field);
    for (const auto& [number, value] : numbers) message.add_int64(number, value);
  };
  intern("");
  add_message(profile, kSampleType, {{1, intern("time")}, {2, intern("nanoseconds")}});
  profile.add_int64(kDuration, tree.duration_ns);

  std::map<std::pair<int64_t, int64_t>, int64_t> functions;
  for (int64_t id = 1; id < std::ssize(tree.nodes); ++id) {
    const FlameNode& node = tree.nodes[id];
    const bool plain = !node.function.empty() && tree.RanksNote(node).empty();
    const std::pair key(intern(plain ? Printable(node.function) : tree.Label(node)), intern(Printable(node.file)));
    const auto [function, is_new] = functions.try_emplace(key, functions.size() + 1);
    if (is_new) add_message(profile, kFunction, {{1, function->second}, {2, key.first}, {4, key.second}});
    {
      protozero::pbf_writer location(profile, kLocation);
      location.add_int64(1, id);
      add_message(location, 4, {{1, function->second}, {2, node.line}});
    }
    if (node.self_ns == 0) continue;
    std::vector<int64_t> path;
    for (int64_t at = id; at != 0; at = tree.nodes[at].parent) path.push_back(at);
    protozero::pbf_writer sample(profile, kSample);
    sample.add_packed_int64(1, path.begin(), path.end());
    sample.add_int64(2, node.self_ns);
  }
  return Gzipped(std::move(data));
}

}  // namespace torchbpf
