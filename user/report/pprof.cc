// The field numbers are those of pprof's profile.proto.
#include <zlib.h>

#include <protozero/pbf_writer.hpp>

#include "report/flame_tree.h"
#include "report/terminal.h"

namespace torchbpf {
namespace {

enum ProfileField { kSampleType = 1, kSample = 2, kLocation = 4, kFunction = 5, kString = 6, kDuration = 10 };

std::string Gzipped(std::string data) {
  constexpr int kGzipWindow = 15 + 16;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  std::string packed(deflateBound(&stream, data.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(data.data());
  stream.avail_in = data.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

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
