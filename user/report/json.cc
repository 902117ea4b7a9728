#include "report/json.h"

#include <cmath>
#include <map>

#include "base/json_writer.h"
#include "base/text.h"
#include "base/version.h"
#include "report/edges.h"
#include "rules/advice_text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr int kSchema = 1;

double Millionths(double value) { return std::round(1e6 * value) / 1e6; }
double Thousandths(double value) { return std::round(1000 * value) / 1000; }
std::optional<double> Thousandths(std::optional<double> value) {
  return value ? std::optional(Thousandths(*value)) : std::nullopt;
}

const int* OrNull(const int& id) { return id != 0 ? &id : nullptr; }
const std::string* OrNull(const std::string& text) { return !text.empty() ? &text : nullptr; }
double Seconds(Nanos time) { return static_cast<double>(time - time % kMillisecond) / kSecond; }

class Renderer {
 public:
  std::string Render(const Report& report, bool all_threads, std::span<const int> finding_ids,
                     const std::optional<Renderings>& renderings) && {
    NumberFindings(report.findings, finding_ids);
    json_.StartObject();
    Fields(report, all_threads);
    if (renderings) {
      Field("text", renderings->text);
      Field("html", renderings->html);
    }
    json_.EndObject();
    return std::move(json_).Finish();
  }

 private:
  void NumberFindings(const std::vector<Finding>& findings, std::span<const int> ids) {
    for (size_t i = 0; i < findings.size(); ++i) {
      const std::string& id = finding_ids_[&findings[i]] =
          absl::StrCat("f", i < ids.size() ? ids[i] : static_cast<int>(i) + 1);
      for (int number = 0; const Entry& culprit : findings[i].culprits) {
        if (culprit.gone || culprit.tid == 0) ids_of_the_gone_[&culprit] = absl::StrCat(id, "g", ++number);
      }
    }
  }

  // One that is gone has no tid of its own: it left none, or a live thread has it, as after a fork.
  std::string IdOf(const Entry& entry) const {
    const auto gone = ids_of_the_gone_.find(&entry);
    return gone != ids_of_the_gone_.end() ? gone->second : absl::StrCat("t", entry.tid);
  }

  void AdviceFields(const std::vector<AdviceLine>& lines) {
    std::vector<Advice> parts;
    for (const AdviceLine& line : lines) std::ranges::copy(line, std::back_inserter(parts));
    Field("advice", Worded(lines));
    Field("advice_codes", parts);
  }

  void Fields(const Advice& advice) {
    Field("code", advice.code);
    Field("arguments", advice.arguments);
  }

  // A pointer or an optional that holds nothing is null. A struct is an object of its Fields.
  template <typename T>
  void Write(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<T, absl::string_view>) {
      json_.Scalar(value);
    } else if constexpr (std::is_enum_v<T>) {
      json_.String(NameOf(value));
    } else if constexpr (requires { *value; }) {
      value ? Write(*value) : json_.Null();
    } else if constexpr (std::ranges::range<T>) {
      json_.StartList();
      for (const auto& element : value) Write(element);
      json_.EndList();
    } else {
      json_.StartObject();
      Fields(value);
      json_.EndObject();
    }
  }

  template <typename T>
  void Field(absl::string_view name, const T& value) {
    json_.String(name);
    Write(value);
  }

  // An object if it is `present`, and otherwise null.
  template <typename Body>
  void ObjectField(absl::string_view name, bool present, Body write_fields) {
    json_.String(name);
    if (!present) return json_.Null();
    json_.StartObject();
    write_fields();
    json_.EndObject();
  }

  void Fields(const Frame& frame) {
    Field("file", frame.file);
    Field("line", frame.line);
    Field("function", frame.function);
    if (!frame.source.empty()) Field("source", frame.source);
    if (frame.source_changed) Field("source_changed", true);
    if (!frame.python) {
      Field("module", frame.module);
      Field("offset", frame.offset);
    }
    Field("python", frame.python);
    Field("user", frame.user);
  }

  void Fields(const Gap& gap) {
    Field("code", gap.code.name());
    Field("message", gap.command.empty() ? gap.message : gap.message + ": " + gap.command);
    Field("pid", OrNull(gap.pid));
    Field("could_hide_finding", gap.could_hide_finding);
    Field("host", OrNull(gap.host));
    Field("command", OrNull(gap.command));
  }

  void Fields(const ProbeStatus& probe) {
    Field("name", probe.name);
    Field("state", probe.state);
    Field("hits", probe.hits);
    Field("hits_per_second", std::round(probe.hits_per_second));
  }

  void Fields(const Operation& operation) {
    Field("sequence", operation.sequence);
    Field("name", operation.kind.name());
    Field("count", operation.count);
    Field("dtype", OrNull(operation.dtype));
    Field("root", operation.root);
    if (!operation.called.empty()) Field("called", operation.called);
    if (!operation.site.empty()) Field("site", operation.site);
  }

  void Fields(const HostEvent& event) {
    Field("kind", event.kind);
    Field("text", event.text);
    Field("host", OrNull(event.host));
  }

  void Fields(const BrokenLink& link) {
    Field("host", link.host);
    Field("peer_host", link.peer_host);
    Field("local", OrNull(link.local));
    Field("remote", OrNull(link.remote));
    Field("rank", link.rank);
    Field("peer_rank", link.peer_rank);
  }

  void Fields(const SuspectGpu& suspect) {
    Field("rank", suspect.rank);
    Field("host", suspect.host);
    Field("gpu", OrNull(suspect.gpu));
    Field("bus_id", OrNull(suspect.bus_id));
  }

  void Fields(const FrameLocals::Variable& variable) {
    Field("name", variable.name);
    Field("value", variable.value);
  }

  void Fields(const FrameLocals& locals) {
    Field("frame", locals.frame);
    Field("variables", locals.variables);
  }

  void Fields(const ValueOnRanks& value) {
    Field("text", value.text);
    Field("ranks", value.ranks);
  }

  void Fields(const Reason& reason) {
    Field("text", reason.text);
    Field("kind", reason.kind);
    if (reason.location) Field("location", reason.location);
    if (!reason.name.empty()) Field("name", reason.name);
    if (!reason.values.empty()) Field("values", reason.values);
  }

  void Fields(const Kernel& kernel) {
    Field("name", kernel.name);
    Field("stream", kernel.stream);
    Field("behind", kernel.behind);
    Field("seconds", Seconds(kernel.age_ns));
  }

  void Fields(const Communicator& communicator) {
    Field("address", Hex(communicator.address));
    Field("id", communicator.id);
    Field("rank", communicator.rank);
    Field("size", communicator.size);
    Field("device", communicator.device);
    if (!communicator.error.empty()) Field("error", communicator.error);
    ObjectField("launches", !communicator.launches.empty(), [&] {
      for (const Tally& tally : communicator.launches) Field(tally.kind.name(), tally.count);
    });
  }

  void Fields(const NcclCall& call) {
    Field("function", call.function);
    Field("tid", call.tid);
    Field("communicator", Hex(call.communicator));
    Fields(call.operation);
    Field("peer", call.operation.peer);
    Field("stream", Hex(call.stream));
    Field("size", call.size);
    Field("rank", call.rank);
    Field("color", call.color);
  }

  void Fields(const RankHistory& history) {
    Field("ranks", history.ranks);
    Field("operations", history.operations);
  }

  void Fields(const BeliefRow& row) {
    Field("pid", row.pid);
    Field("host", OrNull(row.host));
    Field("agent", row.belief.agent);
    Field("rank", row.belief.rank);
    Field("size", row.belief.size);
    Field("store", row.address);
    Field("connected", !row.belief.unconnected);
    Field("id", OrNull(row.belief.id));
  }

  void Fields(const Device& device) {
    Field("pid", device.pid);
    Field("gpu", OrNull(device.gpu));
    Field("nccl_version", OrNull(device.nccl_version));
    Field("layout", OrNull(device.layout));
    Field("communicators", device.communicators);
    Field("calls", device.calls);
    Field("kernels", device.kernels);
  }

  void Fields(const Exit& exit) {
    const bool killed = exit.ending.reason == GoneReason::kKilled;
    Field("pid", exit.pid);
    Field("host", OrNull(exit.host));
    Field("rank", exit.rank);
    Field("name", OrNull(exit.name));
    Field("unix_ms", exit.unix_ms);
    Field("status", killed ? nullptr : &exit.ending.number);
    Field("signal", killed ? &exit.ending.number : nullptr);
    Field("out_of_memory", exit.out_of_memory);
    Field("last_error", OrNull(exit.last_error));
  }

  void Fields(const JobLabels& job) {
    Field("id", job.id);
    Field("user", OrNull(job.user));
    Field("cgroup", OrNull(job.cgroup));
    Field("slurm_job", OrNull(job.slurm_job));
    Field("pod", OrNull(job.pod));
  }

  void Fields(const WaitEdge& edge) {
    for (const auto& [name, entries] : {std::pair("from", &edge.from), {"to", &edge.to}}) {
      json_.String(name);
      json_.StartList();
      for (const Entry* entry : *entries) json_.String(IdOf(*entry));
      json_.EndList();
    }
    const std::string needs = !edge.needs_all ? "" : *edge.needs_all ? "all" : "any";
    const std::string kind = edge.kind.name();
    Field("kind", OrNull(kind));
    Field("needs", OrNull(needs));
    Field("direct", edge.direct);
  }

  void Fields(const Entry& entry) {
    FieldsWithoutStack(entry);
    entry.stack ? Field("stack", *entry.stack) : Field("stack", std::vector<Frame>());
  }

  void FieldsWithoutStack(const Entry& entry) {
    Field("id", IdOf(entry));
    Field("pid", OrNull(entry.host_pid));
    Field("tid", OrNull(entry.host_tid));
    Field("container_pid", entry.local_pid != entry.host_pid ? OrNull(entry.local_pid) : nullptr);
    Field("rank", entry.rank);
    Field("gone", entry.gone);
    Field("host", OrNull(entry.host));
    Field("gpu", OrNull(entry.gpu));
    Field("name", OrNull(entry.name));
    Field("title", OrNull(entry.title));
    if (entry.coroutine) Field("coroutine", true);
    Field("state", entry.state);
    if (entry.share) Field("share", Thousandths(entry.share));
    Field("location", entry.location);
    if (entry.inside) Field("inside", entry.inside);
    if (!entry.library.empty()) Field("library", entry.library);
    if (!entry.start_here) Field("start_here", false);
    if (!entry.locals.empty()) Field("locals", entry.locals);
    if (!entry.gone) Field("quiet_seconds", Seconds(entry.quiet_ns));
    Field("task", OrNull(entry.task));
    ObjectField("wait", !entry.wait_kind.empty(), [&] {
      Field("kind", entry.wait_kind.name());
      Field("what", entry.waits_for);
      Field("released_by", OrNull(entry.released_by));
      Field("evidence", OrNull(entry.basis));
      Field("seconds", Seconds(entry.waited_ns));
    });
  }

  void Fields(const JobProgress& job) {
    Field("pid", job.host_pid);
    Field("host", OrNull(job.host));
    Field("command", OrNull(job.title));
    Field("state", job.state);
    Field("quiet_seconds", Seconds(job.quiet_ns));
  }

  // Beside a finding, the stacks would double the size of a large job's report.
  void Fields(const Progress& progress, bool with_stacks) {
    Field("state", progress.state);
    Field("quiet_seconds", Seconds(progress.quiet_ns));
    AdviceFields(progress.advice);
    json_.String("threads");
    json_.StartList();
    for (const Entry& entry : progress.threads) {
      json_.StartObject();
      with_stacks ? Fields(entry) : FieldsWithoutStack(entry);
      json_.EndObject();
    }
    json_.EndList();
  }

  void Fields(const RankPace& rank) {
    Field("rank", rank.entry.rank);
    Field("pid", rank.entry.host_pid);
    Field("tid", rank.entry.host_tid);
    Field("host", OrNull(rank.entry.host));
    Field("steps_per_second", Thousandths(rank.steps_per_second));
    Field("last_to_arrive", Thousandths(rank.last_to_arrive));
    ObjectField("shares", true, [&] {
      for (size_t i = 0; i < kTimeColumns; ++i) {
        Field(NameOf(static_cast<TimeColumn>(i)), Thousandths(rank.shares.at(i)));
      }
    });
    PhasesField(rank.phases);
  }

  void PhasesField(const PhaseShares& phases) {
    ObjectField("phases", true, [&] {
      for (size_t i = 0; i < kPhases; ++i) Field(NameOf(static_cast<Phase>(i)), Thousandths(phases.at(i)));
    });
  }

  void Fields(const LinePart& part) {
    Field("phase", part.phase);
    Field("share", Thousandths(part.share));
    Field("state", part.state);
    Field("inside", part.inside);
  }

  void Fields(const CostlyLine& line) {
    Field("location", line.location);
    Field("share", Thousandths(line.share));
    Field("inside", line.parts[0].inside);
    Field("thread", OrNull(line.thread));
    if (!line.ranks.empty()) Field("ranks", line.ranks);
    Field("parts", line.parts);
  }

  void Fields(const Growth& growth) {
    Field("before", Millionths(growth.before));
    Field("now", Millionths(growth.now));
  }

  void Fields(const std::pair<Phase, Growth>& grown) {
    Field("phase", grown.first);
    Fields(grown.second);
  }

  void Fields(const std::pair<CostlyLine, Growth>& grown) {
    Field("location", grown.first.location);
    Fields(grown.second);
  }

  void Fields(const Comparison& comparison) {
    Field("step_seconds", comparison.step);
    Field("phases", comparison.phases);
    Field("lines", comparison.lines);
  }

  void Fields(const Pace& pace) {
    Field("duration_seconds", Seconds(pace.duration_ns));
    Field("steps_per_second", Thousandths(pace.steps_per_second));
    PhasesField(pace.phases);
    Field("lines", pace.lines);
    Field("other_lines", pace.other_lines);
    Field("ranks", pace.ranks);
    if (pace.comparison) Field("baseline", pace.comparison);
  }

  void Fields(const Finding& finding) {
    Field("id", finding_ids_.at(&finding));
    Field("kind", finding.kind);
    if (finding.in_background) Field("in_background", true);
    Field("certainty", finding.proven ? "proven" : "inferred");
    Field("summary", finding.summary);
    if (finding.activity) Field("activity", finding.activity);
    if (finding.lost_share) Field("lost_share", Thousandths(finding.lost_share));
    if (!finding.cause.empty()) Field("cause", finding.cause);
    if (!finding.unfinished_ranks.empty()) Field("unfinished_ranks", finding.unfinished_ranks);
    if (!finding.not_compared.empty()) Field("not_compared", finding.not_compared);
    if (!finding.host_events.empty()) Field("host_events", finding.host_events);
    if (!finding.broken_links.empty()) Field("broken_links", finding.broken_links);
    if (!finding.suspect_gpus.empty()) Field("suspect_gpus", finding.suspect_gpus);
    if (!finding.broken_links.empty() || !finding.suspect_gpus.empty()) Field("suspect_hosts", finding.suspect_hosts);
    if (finding.timeout_in_ns) Field("timeout_in_seconds", Seconds(*finding.timeout_in_ns));
    if (!finding.histories.empty()) Field("collectives", finding.histories);
    Field("why", finding.why);
    AdviceFields(finding.advice);
    Field("culprits", finding.culprits);
    Field("waiters", finding.waiters);
    if (!finding.beliefs.empty()) Field("beliefs", finding.beliefs);
    if (!finding.related.empty()) Field("related", finding.related);
    Field("edges", EdgesOf(finding));
  }

  void Fields(const Report& report, bool all_threads) {
    Field("schema", kSchema);
    Field("torchbpf_version", absl::string_view(Version()));
    if (!report.captured_by.empty()) Field("captured_by", report.captured_by);
    Field("gaps", report.gaps);
    Field("threshold_seconds", Seconds(report.threshold_ns));
    Field("processes", report.process_count);
    Field("threads", report.thread_count);
    Field("idle_threads", report.idle.size() + report.folded_threads);
    Field("probes", report.probes);
    if (!report.hosts.empty()) Field("hosts", report.hosts);
    if (report.job) Field("job", report.job);
    if (report.job_ended) Field("job_ended", true);
    if (!report.exits.empty()) Field("exits", report.exits);
    if (all_threads) Field("devices", report.devices);
    Field("findings", report.findings);
    if (report.pace) Fields(*report.pace);
    ObjectField("progress", true, [&] {
      Fields(report.progress, all_threads || report.findings.empty());
      Field("jobs", report.jobs);
    });
    Field("blocked", report.blocked);
    if (all_threads) {
      Field("idle", report.idle);
      Field("active", report.active);
    }
  }

  JsonWriter json_;
  std::map<const Finding*, std::string> finding_ids_;
  std::map<const Entry*, std::string> ids_of_the_gone_;
};

}  // namespace

std::string RenderJson(const Report& report, bool all_threads, std::span<const int> finding_ids,
                       const std::optional<Renderings>& renderings) {
  return Renderer().Render(report, all_threads, finding_ids, renderings);
}

}  // namespace torchbpf
