// The command line.
#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "analysis/analysis.h"
#include "base/size_text.h"
#include "base/text.h"
#include "base/time.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/find_jobs.h"
#include "cli/manual.h"
#include "cli/observe.h"
#include "cli/options.h"
#include "cli/redaction.h"
#include "engine/serve_host.h"
#include "kernel/tracer.h"

namespace torchbpf {
namespace {

constexpr const char* kOverview = R"(Examples:
  torchbpf watch --once               Why is my job hung?
  torchbpf ps                         Which jobs are there, and do they move?
  torchbpf watch --pid 4120           Tell me when this one hangs.
  torchbpf slow                       Where does my job's time go?
  torchbpf run -- python train.py     Start a job and watch it.
  torchbpf dump -o hang.json && torchbpf analyze hang.json
  torchbpf gather --slurm-job 7731    Why is this job of many hosts hung?
  torchbpf incidents                  Why did my job die?

With sudo it uses BPF, and sees more.
Exit status: 0 no finding, 1 a finding, 2 could not run, 3 no finding but a gap could hide one.
'torchbpf COMMAND --help' has each command's options.)";

CommandHelp HelpOf(const CLI::App& command) {
  CommandHelp help{command.get_name(), command.get_description(), command.get_footer()};
  for (const CLI::Option* option : command.get_options()) {
    if (option == command.get_help_ptr()) continue;
    const std::string type = option->get_type_name();  // Such as "TEXT:{text,json}".
    const size_t brace = std::min(type.find('{'), type.size());
    const std::string usual = option->get_default_str();
    help.options.push_back({option->get_lnames().empty() ? "" : option->get_lnames()[0],
                            option->get_snames().empty() ? "" : option->get_snames()[0],
                            option->get_positional()         ? option->get_name()
                            : option->get_expected_max() > 0 ? type.substr(0, type.find(':'))
                                                             : "",
                            absl::StrSplit(type.substr(brace), absl::ByAnyChar("{,}"), absl::SkipEmpty()),
                            option->get_description() + (usual.empty() ? "" : " (default: " + usual + ")")});
  }
  return help;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", absl::StrCat("torchbpf ", Version()));
    app_.require_subcommand(0, 1);
    AddWatch();
    AddPs();
    AddRun();
    AddSlow();
    AddDump();
    AddAnalyze();
    AddGather();
    AddFlamegraph();
    AddDaemon();
    AddIncidents();
    CLI::App& doctor = Add("doctor", "Say what works on this host, and how to fix the rest",
                           "  torchbpf doctor\n  sudo torchbpf doctor --pid 4120", [this] { return Doctor(job_); });
    AddPids(doctor, job_);
    CLI::App& demo = Add("demo", "Start a small PyTorch job that hangs, and explain it",
                         "  torchbpf demo --python .venv/bin/python", [this] { return Demo(python_, report_); });
    demo.add_option("--python", python_, "An interpreter that has PyTorch")->type_name("PATH");
    AddReportOptions(demo, report_);
    AddManual();
    app_.footer(kOverview);
    RefuseEmptyNames(app_);
  }

  absl::StatusOr<int> Execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      const std::vector<CLI::App*> chosen = app_.get_subcommands();
      return absl::InvalidArgumentError(absl::StrCat(absl::StripSuffix(error.what(), "."), ". See 'torchbpf ",
                                                     chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help'."));
    }
    job_.user_code = gather_.user_code = report_.user_code = daemon_.user_code = user_code_;
    for (const CLI::App* command : app_.get_subcommands()) {
      const CLI::Option* format = command->get_option_no_throw("--format");
      acting_.actions.json = format == nullptr || format->empty() || report_.format == Format::kJson;
    }
    if (redact_) {
      const absl::StatusOr<RedactionKey> key = ChooseRedactionKey(user_code_);
      if (!key.ok()) return key.status();
      report_.redaction = *key;
    }
    if (baseline_) {
      absl::StatusOr<Pace> pace = engine::LoadPace(*baseline_, user_code_);
      if (!pace.ok()) return pace.status();
      report_.baseline = std::make_shared<const Pace>(*std::move(pace));
    }
    if (action_) return action_();
    std::cerr << app_.help();
    return kCouldNotRun;
  }

 private:
  using Action = std::function<absl::StatusOr<int>()>;

  CLI::App& Add(const std::string& name, const std::string& purpose, const std::string& examples,
                const Action& action) {
    CLI::App* command = app_.add_subcommand(name, purpose);
    command->footer("Examples:\n" + examples);
    command->callback([this, action] { action_ = action; });
    if (IsOneOf(name, {"watch", "run", "slow", "dump", "analyze", "gather", "daemon", "incidents"})) {
      AddUserCode(*command, user_code_);
      AddRules(*command, user_code_);
      AddIgnore(*command, user_code_);
    }
    if (IsOneOf(name, {"watch", "run", "slow", "dump", "analyze", "gather", "incidents"})) {
      command->add_flag("--locals", user_code_.locals, "Show the variables of your own frames, and save them too");
    }
    if (IsOneOf(name, {"watch", "slow", "dump", "analyze", "gather", "incidents"})) {
      command->add_flag("--redact", redact_, "Leave out your source, values, names and hosts, to post it in public");
    }
    if (!IsOneOf(name, {"analyze", "gather", "incidents", "manual"})) {
      command->add_flag_callback("--verbose", ShowBpfLog, "Show libbpf's and the verifier's messages");
    }
    return *command;
  }

  absl::StatusOr<int> OnAJob(bool named_otherwise, const Action& action) {
    if (!job_.pids.empty() || named_otherwise) return action();
    const absl::StatusOr<std::vector<int>> roots = TheOnlyJob(job_);
    if (!roots.ok()) return roots.status();
    job_.pids = *roots;
    Say(absl::StrCat("found one job, pid ", absl::StrJoin(*roots, ",")));
    return action();
  }

  void AddWatch() {
    CLI::App& watch = Add("watch", "Explain why a running job hangs, now or when it does",
                          "  torchbpf watch --once\n  sudo torchbpf watch --pid 4120 --threshold 2m --format json",
                          [this] { return OnAJob(false, [this] { return Watch(job_, watch_, report_, acting_); }); });
    AddPids(watch, job_)->description("A process, with its descendants; may repeat (default: the only PyTorch job)");
    CLI::Option* once = watch.add_flag("--once", watch_.once, "Give one verdict and exit");
    AddCaptureOptions(watch, job_);
    AddSocket(watch, job_);
    AddReportOptions(watch, report_, /*with_pictures=*/true);
    for (CLI::Option* option : AddActing(watch, acting_)) option->excludes(once);
    watch.add_option("--flamegraph", watch_.flamegraph, "Write one on exit: .svg, .folded or .pb.gz")
        ->type_name("FILE");
  }

  void AddPs() {
    CLI::App& ps = Add("ps", "List the PyTorch jobs of this host, and say whether each moves",
                       "  torchbpf ps\n  sudo torchbpf ps --format json", [this] { return Ps(job_, report_.format); });
    AddFormat(ps, report_, /*with_pictures=*/false);
    AddSocket(ps, job_);
  }

  void AddRun() {
    CLI::App& run =
        Add("run", "Start a job and watch it; under sudo, the job runs as you",
            "  torchbpf run --threshold 1m -- .venv/bin/python train.py --epochs 3\n"
            "  torchbpf run --state-dir hangs --on-finding ./notify.sh --kill-after 5m -- torchrun train.py",
            [this] { return Run(run_, acting_, job_, report_); });
    run.add_option("COMMAND", run_.command, "The job, after --")->required();
    run.positionals_at_end();
    run.add_flag("--cupti", run_.cupti, "Load a library into the job that names the kernel which does not end");
    AddCaptureOptions(run, job_);
    AddReportOptions(run, report_);
    AddActing(run, acting_);
    CLI::Option* kill_after = AddDuration(run, "--kill-after", acting_.actions.kill_after,
                                          "End the job once it has been hung for this long, and exit with 124");
    run.add_option("--kill-status", run_.kill_status, "Exit with this in place of 124")
        ->check(CLI::Range(1, 255).description(""))
        ->type_name("N")
        ->needs(kill_after);
  }

  void AddJobChoice(CLI::App& command) {
    AddPids(command, job_);
    command.add_flag("--all", dump_.all, "Every process that has loaded PyTorch, or was started as a rank");
    command.add_option("--slurm-job", dump_.slurm_job, "Of those, the ones of this Slurm job")->type_name("ID");
  }

  CLI::Option* AddBaseline(CLI::App& command) {
    return command
        .add_option("--baseline", baseline_, "Name the phases and lines that have grown since this recording")
        ->type_name("FILE")
        ->excludes("--redact");
  }

  void AddSlow() {
    CLI::App& slow =
        Add("slow", "Show where a moving job's time goes, and name what holds it back",
            "  torchbpf slow\n  sudo torchbpf slow --pid 4120 --duration 1m -o good.json.gz\n"
            "  sudo torchbpf slow --baseline good.json.gz",
            [this] {
              dump_.slow = true;
              return OnAJob(dump_.all || !dump_.slurm_job.empty(), [this] { return Slow(job_, dump_, report_); });
            });
    AddJobChoice(slow);
    AddDuration(slow, "--duration", dump_.duration, "How long to record (default: 10s)");
    slow.add_option("-o,--output", dump_.output,
                    "Save it for analyze; NAME.json.gz also opens in Perfetto, and - is standard output")
        ->type_name("FILE");
    AddBaseline(slow);
    AddBudget(slow, job_);
    AddReportOptions(slow, report_, /*with_pictures=*/true);
  }

  void AddDump() {
    CLI::App& dump =
        Add("dump", "Save a snapshot of a job, to be judged later or elsewhere",
            "  torchbpf dump -o hang.json\n  sudo torchbpf dump --all -o - | gzip > hang.json.gz", [this] {
              return OnAJob(dump_.all || !dump_.slurm_job.empty(), [this] { return Dump(job_, dump_, report_); });
            });
    AddJobChoice(dump);
    dump.add_option("-o,--output", dump_.output, "Where to write it; - is standard output")
        ->required()
        ->type_name("FILE");
    AddCaptureOptions(dump, job_);
    AddSocket(dump, job_);
  }

  void AddAnalyze() {
    CLI::App& analyze = Add("analyze", "Judge saved snapshots or Flight Recorder dumps; needs no privileges",
                            "  torchbpf analyze hang.json --stacks\n  torchbpf analyze node1.json.gz node2.json.gz\n"
                            "  torchbpf analyze incidents/\n  torchbpf analyze hang.json --redact -o public.json",
                            [this] {
                              return redacted_path_.empty()
                                         ? AnalyzeFiles(paths_, analysis_threshold_, report_)
                                         : RedactFiles(paths_, analysis_threshold_, redacted_path_, report_);
                            });
    analyze
        .add_option("FILE", paths_,
                    "What 'torchbpf dump' or the Flight Recorder wrote, or a folder; - is standard input")
        ->required();
    AddBaseline(analyze);
    AddThreshold(analyze, analysis_threshold_, "the dump's");
    AddReportOptions(analyze, report_, /*with_pictures=*/true);
    analyze
        .add_option("-o,--output", redacted_path_,
                    "With --redact, save a snapshot, or a folder of several; - is standard output")
        ->type_name("PATH")
        ->excludes("--format");
  }

  void AddGather() {
    CLI::App& gather = Add("gather", "Collect snapshots from all hosts of a job, and give one verdict",
                           "  torchbpf gather --slurm-job 7731\n  torchbpf gather --hosts 'gpu[01-08]'\n"
                           "  torchbpf gather --hosts 'trainer-[0-3]' --shell 'kubectl exec {} --'",
                           [this] { return Gather(gather_, report_); });
    gather.add_option("--slurm-job", gather_.slurm_job, "Reach its nodes with srun, inside its allocation")
        ->type_name("ID");
    gather.add_option("--hosts", gather_.hosts, "Reach these with ssh; Slurm's syntax, such as gpu[01-08]")
        ->type_name("LIST")
        ->join(',')
        ->allow_extra_args(false);
    gather.add_flag("--incidents", gather_.incidents,
                    "Collect the latest incident of each host, as for a Slurm job that has ended");
    CLI::Option* slow = gather.add_flag("--slow", gather_.slow, "Ask who holds a moving job back, as slow does")
                            ->excludes("--incidents");
    AddDuration(gather, "--duration", gather_.duration, "With --slow, how long to record (default: 10s)")->needs(slow);
    AddBaseline(gather)->needs(slow);
    gather.add_option("--shell", gather_.shell, "Reach them with this command; {} stands for the host")
        ->type_name("COMMAND");
    gather
        .add_option("--program", gather_.program, "torchbpf on the hosts (default: the same path as here, then PATH)")
        ->type_name("PATH");
    gather.add_option("-o,--output", gather_.folder, "Where to keep the snapshots (default: torchbpf-DATE-TIME)")
        ->type_name("DIR");
    gather
        .add_option("--parallel", gather_.parallel,
                    "How many hosts to ask at a time (default: all through srun, clush or pdsh, else 128)")
        ->check(CLI::Range(1, 1024).description(""))
        ->type_name("N");
    AddDuration(gather, "--timeout", gather_.timeout,
                "How long to wait for each host (default: the threshold or the duration, and 30s)");
    AddThreshold(gather, gather_.threshold, FormatDuration(engine::kDefaultThreshold));
    AddReportOptions(gather, report_, /*with_pictures=*/true);
  }

  void AddManual() {
    const auto print = [this] {
      if (manual_ == "schema") return ExitWith(Print(engine::ReportSchema()));
      std::vector<CommandHelp> commands;
      for (const CLI::App* command : app_.get_subcommands(nullptr)) commands.push_back(HelpOf(*command));
      return ExitWith(Print(RenderHelp(manual_, commands)));
    };
    Add("manual", "Print the man page, a shell's completions, or the JSON Schema of reports",
        "  torchbpf manual | man -l -\n  source <(torchbpf manual bash)\n  torchbpf manual schema > report.schema.json",
        print)
        .add_option("KIND", manual_, "Which of them (default: man)")
        ->check(CLI::IsMember({"man", "bash", "zsh", "fish", "schema"}));
  }

  void AddFlamegraph() {
    CLI::App& flame =
        Add("flamegraph", "Draw where a job waits, the waits that never end included",
            "  sudo torchbpf flamegraph --pid 4120 --duration 30s -o waits.svg\n  torchbpf flamegraph "
            "hang.json --merge-ranks -o hang.svg",
            [this] { return OnAJob(!flame_.snapshots.empty(), [this] { return Flamegraph(job_, flame_); }); });
    AddPids(flame, job_);
    CLI::Option* snapshot =
        flame.add_option("SNAPSHOT", flame_.snapshots, "Snapshots or incidents to draw, in place of --pid");
    flame
        .add_option("-o,--output", flame_.output,
                    "Ends in .svg, .folded or .pb.gz; - is folded stacks on standard output")
        ->required()
        ->type_name("FILE");
    AddDuration(flame, "--duration", flame_.duration, "How long to record (default: 10s)")->excludes(snapshot);
    flame
        .add_option_function<std::string>(
            "--mode", [this](const std::string& mode) { flame_.wall = mode == "wall"; },
            "wall adds running time (default: off-cpu)")
        ->check(CLI::IsMember({"off-cpu", "wall"}));
    flame.add_flag("--merge-ranks", flame_.merge_ranks, "Overlay the ranks, and say which are in each frame");
    flame.add_flag("--all-threads", flame_.all_threads, "Keep launchers, and threads that wait for work");
    flame.add_flag("--python-only", flame_.python_only, "Leave out native frames");
  }

  void AddDaemon() {
    CLI::App& daemon = Add("daemon", "Watch every PyTorch job of this host, cheaply, and save each hang",
                           "  sudo torchbpf daemon\n  sudo torchbpf daemon --listen 0.0.0.0:9877 --format text "
                           "--on-finding 'mail -s hang ops'",
                           [this] {
                             daemon_.pids = job_.pids;
                             return ExitWith(engine::ServeHost(daemon_, ConsoleHooks()));
                           });
    AddPids(daemon, job_)->description("Watch only this process and its descendants; may repeat");
    daemon.add_option("--listen", daemon_.listen, "Where to serve /metrics")
        ->type_name("ADDRESS:PORT")
        ->capture_default_str();
    daemon.add_option("--state-dir", daemon_.state_dir, "Where to keep incidents")
        ->type_name("DIR")
        ->capture_default_str();
    const auto parse_size = [this](const std::string& text) {
      const absl::StatusOr<uint64_t> size = ParseSize(text);
      if (!size.ok()) throw CLI::ValidationError("--max-disk", std::string(size.status().message()));
      daemon_.max_disk = *size;
    };
    daemon
        .add_option_function<std::string>("--max-disk", parse_size,
                                          "How much of them to keep; the oldest go first (default: 256MB)")
        ->type_name("SIZE");
    daemon.add_option("--socket", daemon_.socket, "Where users ask for their own jobs; empty for nowhere")
        ->type_name("PATH")
        ->capture_default_str();
    daemon
        .add_option("--on-finding", daemon_.on_finding,
                    "A shell command to run for each new hang, with the report on its standard input")
        ->type_name("COMMAND");
    daemon
        .add_option_function<std::string>(
            "--format", [this](const std::string& format) { daemon_.json = format == "json"; },
            "Of that report (default: json)")
        ->check(CLI::IsMember({"text", "json"}));
    AddThreshold(daemon, daemon_.threshold, FormatDuration(daemon_.threshold));
  }

  void AddIncidents() {
    CLI::App& incidents =
        Add("incidents", "List the hangs and deaths that were saved, or show one; needs no privileges",
            "  torchbpf incidents\n  torchbpf incidents 4120\n  torchbpf incidents --slurm-job 7731 --last",
            [this] { return Incidents(incidents_, job_.socket, report_); });
    incidents.add_option("JOB", incidents_.which,
                         "Show the latest of the job that had this pid, or the one of this name");
    incidents.add_option("--slurm-job", incidents_.slurm_job, "Only those of this Slurm job")->type_name("ID");
    incidents.add_flag("--all", incidents_.all, "List all of them, and not just the latest");
    incidents.add_flag("--last", incidents_.last, "Show the latest");
    incidents.add_option("-o,--output", incidents_.output, "Save it as a snapshot; - is standard output")
        ->type_name("FILE");
    incidents.add_option("--state-dir", incidents_.state_dir, "Read this folder, and do not ask the daemon")
        ->type_name("DIR");
    AddSocket(incidents, job_);
    AddReportOptions(incidents, report_, /*with_pictures=*/true);
  }

  CLI::App app_{"Tells you why your PyTorch job hangs, without stopping it.", "torchbpf"};
  Action action_;
  UserCode user_code_;  // Execute copies it into the options that follow.
  JobOptions job_;
  WatchOptions watch_;
  RunOptions run_;
  ActingOptions acting_;
  ReportOptions report_;
  DaemonOptions daemon_;
  IncidentsOptions incidents_;
  DumpOptions dump_;
  GatherOptions gather_;
  FlamegraphOptions flame_;
  Nanos analysis_threshold_ = 0;
  bool redact_ = false;
  std::string redacted_path_;
  std::optional<std::string> baseline_;
  std::vector<std::string> paths_;
  std::string python_;
  std::string manual_;
};

}  // namespace
}  // namespace torchbpf

int main(int argc, char** argv) {
  torchbpf::ReserveStandardStreams();
  try {
    const absl::StatusOr<int> status = torchbpf::CommandLine().Execute(argc, argv);
    if (status.ok()) return *status;
    torchbpf::Say(status.status().message());
  } catch (const std::exception& error) {
    torchbpf::Say(
        absl::StrCat("internal error: ", error.what(), ". Please report it, with the output of 'torchbpf doctor'."));
  }
  return torchbpf::kCouldNotRun;
}
