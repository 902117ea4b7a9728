#include "cli/options.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/duration_text.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/load_rules.h"

namespace torchbpf {

CLI::Option* AddPids(CLI::App& command, JobOptions& job) {
  const auto parse = [&job](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      if (!absl::SimpleAtoi(text, &job.pids.emplace_back()) || job.pids.back() <= 0) {
        throw CLI::ValidationError("--pid",
                                   absl::StrCat("'", text, "' is not a process id. Find the job's with: torchbpf ps"));
      }
    }
  };
  return command
      .add_option_function<std::vector<std::string>>("-p,--pid", parse, "A process, with its descendants; may repeat")
      ->delimiter(',')
      ->type_name("N");
}

CLI::Option* AddDuration(CLI::App& command, const std::string& name, Nanos& value, const std::string& purpose) {
  const auto parse = [&value, name](const std::string& text) {
    const absl::StatusOr<Nanos> duration = ParseDuration(text);
    if (!duration.ok()) throw CLI::ValidationError(name, std::string(duration.status().message()));
    value = *duration;
  };
  return command.add_option_function<std::string>(name, parse, purpose)->type_name("DURATION");
}

void AddThreshold(CLI::App& command, Nanos& threshold, const std::string& usual) {
  AddDuration(command, "--threshold", threshold,
              "How long a wait may last before it is a stall (default: " + usual + ")");
}

void AddIgnore(CLI::App& command, UserCode& user_code) {
  const auto parse = [&user_code](const std::vector<std::string>& patterns) {
    if (std::ranges::count(patterns, "") > 0) {
      throw CLI::ValidationError("--ignore", "it is empty. Give a function, a FILE:LINE or a thread's name");
    }
    user_code.ignored = patterns;
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--ignore", parse, "A function, FILE:LINE or thread's name whose waits are meant to last; may repeat")
      ->allow_extra_args(false)
      ->type_name("PATTERN");
}

void AddRules(CLI::App& command, UserCode& user_code) {
  const auto parse = [&user_code](const std::vector<std::string>& paths) {
    absl::StatusOr<std::shared_ptr<const Rules>> rules = LoadRules(paths);
    if (!rules.ok()) throw CLI::ValidationError("--rules", std::string(rules.status().message()));
    user_code.rules = *std::move(rules);
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--rules", parse, "A TOML file that describes the waits of a library of your own; may repeat")
      ->allow_extra_args(false)
      ->type_name("FILE");
}

void AddUserCode(CLI::App& command, UserCode& user_code) {
  const auto parse = [&user_code](const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
      if (path.empty()) throw CLI::ValidationError("--user-code", "it is empty. Give a file or a folder");
      user_code.paths.push_back(std::filesystem::absolute(path).lexically_normal());
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--user-code", parse, "A file or folder that is your own code, wherever it is installed; may repeat")
      ->allow_extra_args(false)
      ->type_name("PATH");
}

void AddCaptureOptions(CLI::App& command, JobOptions& job) {
  AddThreshold(command, job.threshold, FormatDuration(engine::kDefaultThreshold));
  AddBudget(command, job);
}

void AddBudget(CLI::App& command, JobOptions& job) {
  const auto parse = [&job](const std::string& text) {
    double percent = 0;
    if (!absl::SimpleAtod(absl::StripSuffix(text, "%"), &percent) || !(percent >= 0 && percent <= 100)) {
      throw CLI::ValidationError("--overhead-budget",
                                 absl::StrCat("'", text, "' is not a percentage from 0 to 100. Write it like 0.5%"));
    }
    job.budget = percent / 100;
  };
  command
      .add_option_function<std::string>("--overhead-budget", parse,
                                        absl::StrCat("The share of the job's CPU time that probes may take (default: ",
                                                     100 * engine::kDefaultBudget, "%)"))
      ->type_name("PERCENT");
}

std::vector<CLI::Option*> AddActing(CLI::App& command, ActingOptions& acting) {
  return {
      command
          .add_option("--state-dir", acting.actions.state_dir, "Save each hang here; the hosts of a job can share it")
          ->type_name("DIR"),
      command
          .add_option("--on-finding", acting.actions.on_finding,
                      "A shell command to run for each new hang, with the report on its standard input")
          ->type_name("COMMAND"),
      command.add_option("--listen", acting.listen, "Serve /healthz and /metrics on loopback, or at ADDRESS:PORT")
          ->type_name("PORT")};
}

void AddFormat(CLI::App& command, ReportOptions& report, bool with_pictures) {
  std::vector<std::string> names = {"text", "json", "dot", "html"};  // In the order of Format.
  if (!with_pictures) names.resize(2);
  const auto parse = [&report, names](const std::string& name) {
    report.format = static_cast<Format>(std::ranges::find(names, name) - names.begin());
  };
  command.add_option_function<std::string>("--format", parse, "How to print reports (default: text)")
      ->check(CLI::IsMember(names));
}

void AddReportOptions(CLI::App& command, ReportOptions& report, bool with_pictures) {
  AddFormat(command, report, with_pictures);
  command.add_flag("--all-threads", report.all_threads, "List idle and running threads too");
  command.add_flag("--stacks", report.stacks, "Print each thread's whole stack");
  if (with_pictures) {
    command.add_flag("--rendered", report.rendered, "With --format json, add the report's text and its page");
  }
}

void AddSocket(CLI::App& command, JobOptions& job) {
  command
      .add_option("--socket", job.socket,
                  absl::StrCat("Without root, ask the daemon at this socket (default: ", engine::DefaultSocket(), ")"))
      ->type_name("PATH");
}

void RefuseEmptyNames(CLI::App& app) {
  const auto check = [](const std::string& text) {
    return absl::StripAsciiWhitespace(text).empty() ? "it is empty. Give it a value, or leave it out" : "";
  };
  for (CLI::App* command : app.get_subcommands(nullptr)) {
    for (CLI::Option* option : command->get_options()) {
      if (IsOneOf(option->get_name(), {"--state-dir", "--output", "--flamegraph", "--slurm-job", "--hosts", "--program",
                                       "--python", "--listen", "JOB"})) {
        option->check(check);
      }
    }
  }
}

}  // namespace torchbpf
