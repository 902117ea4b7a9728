// The man page and the shells' completions, made from the command line's own definition.
#pragma once

#include <string>
#include <vector>

namespace torchbpf {

struct OptionHelp {
  std::string name;    // "pid" for --pid. Empty for an argument.
  std::string letter;  // "p" for -p.
  std::string value;   // Such as "FILE". Empty for a flag.
  std::vector<std::string> choices;
  std::string purpose;
};

struct CommandHelp {
  std::string name;
  std::string purpose;
  std::string examples;
  std::vector<OptionHelp> options;
};

// `kind` is "man", "bash", "zsh" or "fish".
std::string RenderHelp(const std::string& kind, const std::vector<CommandHelp>& commands);

}  // namespace torchbpf
