#include "report/trace_events.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/json_writer.h"

namespace torchbpf {

std::string WithTraceEvents(absl::string_view snapshot_file, const Pace& pace) {
  constexpr Nanos kMicrosecond = 1000;
  constexpr size_t kMaxEvents = 500'000;  // More would take the file past what a snapshot may hold.
  JsonWriter json;
  const auto field = [&](absl::string_view name, const auto& value) {
    json.String(name);
    json.Scalar(value);
  };
  const auto event = [&](const Entry& entry, absl::string_view phase, absl::string_view name, absl::string_view key,
                         absl::string_view value, auto more) {
    json.StartObject();
    field("ph", phase);
    field("name", name);
    field("pid", entry.host_pid);
    field("tid", entry.host_tid);
    more();
    json.String("args");
    json.StartObject();
    field(key, value);
    json.EndObject();
    json.EndObject();
  };
  json.StartList();
  for (const RankPace& rank : pace.ranks) {
    event(rank.entry, "M", "process_name", "name", rank.entry.label, [] {});
    for (size_t i = 0; i < std::min(rank.stretches.size(), kMaxEvents / pace.ranks.size()); ++i) {
      const Stretch& stretch = rank.stretches[i];
      const Nanos start = stretch.start_ns / kMicrosecond;
      event(rank.entry, "X", RowOf(stretch.use).doing, "line", stretch.place, [&] {
        field("cat", absl::string_view(RowOf(stretch.use).name));
        field("ts", start);
        field("dur", (stretch.start_ns + stretch.duration_ns) / kMicrosecond - start);
      });
    }
  }
  json.EndList();
  const std::string events = std::move(json).Finish();
  return absl::StrCat("{\"traceEvents\":", absl::StripSuffix(events, "\n"), ",", snapshot_file.substr(1));
}

}  // namespace torchbpf
