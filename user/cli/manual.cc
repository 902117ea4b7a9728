#include "cli/manual.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace torchbpf {
namespace {

using Commands = std::vector<CommandHelp>;

constexpr const char* kManStart = R"(.TH TORCHBPF 8
.SH NAME
torchbpf \- tell why a PyTorch job hangs, without stopping it
.SH SYNOPSIS
.B torchbpf
.I COMMAND
.RI [ OPTIONS ]
.SH DESCRIPTION
torchbpf attaches with eBPF, also long after a hang began, and follows the waits across threads, processes, ranks and
hosts to the source line that holds everyone up.
.SH COMMANDS
)";

constexpr const char* kManEnd = R"(.SH EXIT STATUS
0 no finding, 1 a finding, 2 could not run, 3 no finding but a gap could hide one.
.SH FILES
.TP
.I /var/lib/torchbpf
The daemon's incidents.
.TP
.I /etc/default/torchbpf
TORCHBPF_OPTIONS in it gives the daemon's unit more options.
.TP
.I /usr/share/doc/torchbpf
The manual.
)";

std::string Roff(const std::string& text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}, {"\n", "\n\\&"}});
}

std::string ManPage(const Commands& commands) {
  std::string page = kManStart;
  for (const CommandHelp& command : commands) {
    absl::StrAppend(&page, ".SS ", command.name, "\n", Roff(command.purpose), ".\n");
    for (const OptionHelp& option : command.options) {
      const std::string names = absl::StrCat(option.letter.empty() ? "" : "-" + option.letter + ", ",
                                             option.name.empty() ? "" : "--" + option.name + " ");
      absl::StrAppend(&page, ".TP\n\\fB", Roff(names), "\\fI",
                      Roff(option.choices.empty() ? option.value : absl::StrJoin(option.choices, "|")), "\\fR\n",
                      Roff(option.purpose), ".\n");
    }
    absl::StrAppend(&page, ".PP\n.nf\n", Roff(command.examples), "\n.fi\n");
  }
  return page + kManEnd;
}

std::string Bash(const Commands& commands) {
  std::string names;
  std::string cases;
  for (const CommandHelp& command : commands) {
    absl::StrAppend(&names, command.name, " ");
    std::string options;
    for (const OptionHelp& option : command.options) {
      if (option.name.empty()) continue;
      absl::StrAppend(&options, "--", option.name, " ");
      if (option.choices.empty()) continue;
      absl::StrAppend(&cases, "    ", command.name, ":--", option.name, ":*) words='",
                      absl::StrJoin(option.choices, " "), "' ;;\n");
    }
    absl::StrAppend(&cases, "    ", command.name, ":*:-*) words='", options, "--help' ;;\n");
  }
  return absl::StrCat("_torchbpf() {\n  local words=\n  case \"${COMP_WORDS[1]}:$3:$2\" in\n", cases,
                      "  esac\n  [ \"$COMP_CWORD\" != 1 ] || words='", names, "--help --version'\n",
                      "  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\n"
                      "complete -o default -F _torchbpf torchbpf\n");
}

// For between single quotes and brackets.
std::string Plain(const std::string& text) {
  return absl::StrReplaceAll(text, {{"'", ""}, {"[", "("}, {"]", ")"}, {":", ""}, {"\\", ""}});
}

std::string Zsh(const Commands& commands) {
  std::string names;
  std::string cases;
  for (const CommandHelp& command : commands) {
    absl::StrAppend(&names, " '", command.name, "[", Plain(command.purpose), "]'");
    absl::StrAppend(&cases, "  ", command.name, ") _arguments '*:file:_files'");
    for (const OptionHelp& option : command.options) {
      if (option.name.empty()) continue;
      const std::string values = !option.choices.empty() ? "(" + absl::StrJoin(option.choices, " ") + ")"
                                 : option.name == "pid"  ? "_pids"
                                                         : "_files";
      absl::StrAppend(&cases, " '--", option.name, "[", Plain(option.purpose), "]",
                      option.value.empty() ? "" : ":value:" + values, "'");
    }
    cases += " ;;\n";
  }
  return absl::StrCat("#compdef torchbpf\nif ((CURRENT == 2)); then\n  _values command", names,
                      "\n  return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in\n", cases, "esac\n");
}

std::string Fish(const Commands& commands) {
  std::string text;
  for (const CommandHelp& command : commands) {
    absl::StrAppend(&text, "complete -c torchbpf -n __fish_use_subcommand -f -a ", command.name, " -d '",
                    Plain(command.purpose), "'\n");
    for (const OptionHelp& option : command.options) {
      if (option.name.empty()) continue;
      absl::StrAppend(&text, "complete -c torchbpf -n '__fish_seen_subcommand_from ", command.name, "' -l ",
                      option.name,
                      !option.choices.empty() ? " -x -a '" + absl::StrJoin(option.choices, " ") + "'"
                      : option.value.empty()  ? ""
                                              : " -r",
                      " -d '", Plain(option.purpose), "'\n");
    }
  }
  return text;
}

}  // namespace

std::string RenderHelp(const std::string& kind, const Commands& commands) {
  return (kind == "bash" ? Bash : kind == "zsh" ? Zsh : kind == "fish" ? Fish : ManPage)(commands);
}

}  // namespace torchbpf
