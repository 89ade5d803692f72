/* The entry point of each subcommand. main.c holds the table of them. */
#pragma once

#include "cli/options/settings.h"
#include "cli/term/quit_signals.h"

#define EXIT_USAGE 2

/* Each returns the process's exit code. */
int command_serve(const struct settings *settings);
int command_run(const struct settings *settings);
int command_shell(const struct settings *settings);
int command_logs(const struct settings *settings);
int command_cp(const struct settings *settings);
int command_allow(const struct settings *settings);
int command_stop(const struct settings *settings);
int command_rm(const struct settings *settings);
int command_ui(const struct settings *settings);
int command_diff(const struct settings *settings);
int command_apply(const struct settings *settings);
int command_doctor(const struct settings *settings);
int command_config(const struct settings *settings);
int command_ls(const struct settings *settings);
int command_audit(const struct settings *settings);
int command_usage(const struct settings *settings);
int command_image(const struct settings *settings);
int command_gc(const struct settings *settings);
