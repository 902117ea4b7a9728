// The options that several commands have. Each writes to what it is given, which must outlive the parsing.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "cli/commands.h"

namespace torchbpf {

CLI::Option* AddDuration(CLI::App& command, const std::string& name, Nanos& value, const std::string& purpose);
void AddThreshold(CLI::App& command, Nanos& threshold, const std::string& usual);

CLI::Option* AddPids(CLI::App& command, JobOptions& job);
void AddBudget(CLI::App& command, JobOptions& job);
void AddCaptureOptions(CLI::App& command, JobOptions& job);
void AddSocket(CLI::App& command, JobOptions& job);

void AddUserCode(CLI::App& command, UserCode& user_code);
void AddRules(CLI::App& command, UserCode& user_code);
void AddIgnore(CLI::App& command, UserCode& user_code);

std::vector<CLI::Option*> AddActing(CLI::App& command, ActingOptions& acting);

void AddFormat(CLI::App& command, ReportOptions& report, bool with_pictures);
void AddReportOptions(CLI::App& command, ReportOptions& report, bool with_pictures = false);

// A script's variable that is not set must not choose the default, the working folder or every job.
void RefuseEmptyNames(CLI::App& app);

}  // namespace torchbpf
