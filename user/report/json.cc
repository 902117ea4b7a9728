#include "report/json.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;

Json OrNull(int id) { return id != 0 ? Json(id) : Json(); }
Json OrNull(const std::string& text) { return !text.empty() ? Json(text) : Json(); }
template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}
double Seconds(Nanos time) { return static_cast<double>(time - time % kMillisecond) / kSecond; }

Json Render(const Frame& frame) {
  Json json = {{"file", frame.file}, {"line", frame.line}, {"function", frame.function}};
  if (!frame.source.empty()) json["source"] = frame.source;
  if (!frame.python) json.update({{"module", frame.module}, {"offset", frame.offset}});
  json.update({{"python", frame.python}, {"user", frame.user}});
  return json;
}

Json Render(const Gap& gap) {
  return {{"code", gap.code},         {"message", gap.command.empty() ? gap.message : gap.message + ": " + gap.command},
          {"pid", OrNull(gap.pid)},   {"could_hide_finding", gap.could_hide_finding},
          {"host", OrNull(gap.host)}, {"command", OrNull(gap.command)}};
}

Json Render(const ProbeStatus& probe) {
  return {{"name", probe.name},
          {"state", probe.state},
          {"hits", probe.hits},
          {"hits_per_second", std::round(probe.hits_per_second)}};
}

Json Render(const Operation& operation) {
  return {{"sequence", operation.sequence},
          {"name", operation.name},
          {"count", OrNull(operation.count)},
          {"dtype", OrNull(operation.dtype)},
          {"root", OrNull(operation.root)}};
}

Json Render(const HostEvent& event) {
  return {{"kind", event.kind}, {"text", event.text}, {"host", OrNull(event.host)}};
}

Json Render(const BrokenLink& link) {
  return {{"host", link.host},     {"peer_host", link.peer_host}, {"local", link.local},
          {"remote", link.remote}, {"rank", OrNull(link.rank)},   {"peer_rank", OrNull(link.peer_rank)}};
}

Json Render(const Kernel& kernel) {
  return {
      {"name", kernel.name}, {"stream", kernel.stream}, {"behind", kernel.behind}, {"seconds", Seconds(kernel.age_ns)}};
}

Json Render(const Communicator& communicator) {
  Json launches;
  for (const Tally& tally : communicator.launches) launches[tally.name] = tally.count;
  return {{"address", Hex(communicator.address)},
          {"id", communicator.id},
          {"rank", communicator.rank},
          {"size", communicator.size},
          {"device", communicator.device},
          {"launches", launches}};
}

Json Render(const NcclCall& call) {
  Json json = {{"function", call.function}, {"tid", call.tid}, {"communicator", Hex(call.communicator)}};
  json.update(Render(call.operation));
  json.update({{"peer", OrNull(call.operation.peer)},
               {"stream", Hex(call.stream)},
               {"size", OrNull(call.size)},
               {"rank", OrNull(call.rank)},
               {"color", OrNull(call.color)}});
  return json;
}

Json Render(const RankHistory& history);
Json Render(const Device& device);

template <typename T>
Json Render(const std::vector<T>& elements) {
  Json list = Json::array();
  for (const T& element : elements) list.push_back(Render(element));
  return list;
}

Json Render(const RankHistory& history) {
  return {{"ranks", history.ranks}, {"operations", Render(history.operations)}};
}

Json Render(const Device& device) {
  return {{"pid", device.pid},
          {"gpu", OrNull(device.gpu)},
          {"nccl_version", OrNull(device.nccl_version)},
          {"layout", OrNull(device.layout)},
          {"communicators", Render(device.communicators)},
          {"calls", Render(device.calls)},
          {"kernels", Render(device.kernels)}};
}

Json Render(const Entry& entry) {
  Json wait;
  if (!entry.wait_kind.empty()) {
    wait = {{"kind", entry.wait_kind},
            {"what", entry.waits_for},
            {"released_by", OrNull(entry.released_by)},
            {"evidence", OrNull(entry.basis)},
            {"seconds", Seconds(entry.waited_ns)}};
  }
  return {{"pid", OrNull(entry.host_pid)},
          {"tid", OrNull(entry.host_tid)},
          {"container_pid", OrNull(entry.local_pid != entry.host_pid ? entry.local_pid : 0)},
          {"rank", OrNull(entry.rank)},
          {"gone", entry.gone},
          {"host", OrNull(entry.host)},
          {"gpu", OrNull(entry.gpu)},
          {"name", OrNull(entry.name)},
          {"state", entry.state},
          {"location", entry.location ? Render(*entry.location) : Json()},
          {"task", OrNull(entry.task)},
          {"wait", wait},
          {"stack", entry.stack ? Render(*entry.stack) : Json::array()}};
}

std::string Dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// Adds a list to the object that `text` ends in, one element at a time: a tree of 16,000 stacks would take gigabytes.
template <typename T, typename Append>
void AddList(std::string& text, const char* name, const std::vector<T>& elements, Append append) {
  text.back() = ',';
  absl::StrAppend(&text, "\"", name, "\":[");
  for (const T& element : elements) {
    if (&element != elements.data()) text += ',';
    append(text, element);
  }
  text += "]}";
}

void AppendEntry(std::string& text, const Entry& entry) { text += Dump(Render(entry)); }

void AppendFinding(std::string& text, const Finding& finding) {
  Json json = {{"kind", NameOf(finding.kind)},
               {"certainty", finding.proven ? "proven" : "inferred"},
               {"summary", finding.summary}};
  if (finding.activity) json["activity"] = NameOf(*finding.activity);
  if (!finding.cause.empty()) json["cause"] = finding.cause;
  if (!finding.unfinished_ranks.empty()) json["unfinished_ranks"] = finding.unfinished_ranks;
  if (!finding.host_events.empty()) json["host_events"] = Render(finding.host_events);
  if (!finding.broken_links.empty()) {
    json.update({{"broken_links", Render(finding.broken_links)}, {"suspect_hosts", finding.suspect_hosts}});
  }
  if (finding.timeout_in_ns) json["timeout_in_seconds"] = Seconds(*finding.timeout_in_ns);
  if (!finding.histories.empty()) json["collectives"] = Render(finding.histories);
  json["advice"] = finding.advice;
  text += Dump(json);
  AddList(text, "culprits", finding.culprits, AppendEntry);
  AddList(text, "waiters", finding.waiters, AppendEntry);
}

}  // namespace

std::string RenderJson(const Report& report, bool all_threads) {
  Json json = {{"schema", kSchema},
               {"gaps", Render(report.gaps)},
               {"threshold_seconds", Seconds(report.threshold_ns)},
               {"processes", report.process_count},
               {"threads", report.thread_count},
               {"idle_threads", report.idle.size()},
               {"probes", Render(report.probes)}};
  if (!report.hosts.empty()) json["hosts"] = report.hosts;
  if (const std::optional<JobLabels>& job = report.job) {
    json["job"] = {{"id", job->id},
                   {"user", OrNull(job->user)},
                   {"cgroup", OrNull(job->cgroup)},
                   {"slurm_job", OrNull(job->slurm_job)},
                   {"pod", OrNull(job->pod)}};
  }
  if (all_threads) json["devices"] = Render(report.devices);
  std::string text = Dump(json);
  AddList(text, "findings", report.findings, AppendFinding);
  AddList(text, "blocked", report.blocked, AppendEntry);
  if (all_threads) {
    AddList(text, "idle", report.idle, AppendEntry);
    AddList(text, "active", report.active, AppendEntry);
  }
  return text += '\n';
}

}  // namespace torchbpf
