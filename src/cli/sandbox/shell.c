/* `sandpit shell`: runs bash in a named sandbox, or in a temporary one. */
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/commands/console.h"
#include "cli/sandbox/attach.h"
#include "cli/sandbox/target.h"

static bool is_plain_word(const char *text)
{
    return text && store_name_is_valid(text);
}

/* Whether any flag says more than where the sandbox is. A server would not obey it. */
static bool has_launch_flags(const struct settings *settings)
{
    for (size_t i = 0; i < json_array_size(settings->flags); i += 2) {
        const char *flag = json_string_value(json_array_get(settings->flags, i));
        if (!streq(flag, "--state-dir") && !streq(flag, "--principal") && !streq(flag, "--config"))
            return true;
    }
    return false;
}

/* Returns -1 if this process has to run the sandbox itself. */
static int run_in_server(const struct settings *settings, const struct exec_request *job)
{
    auto_target struct control_target target;
    struct error err;
    if (target_open(&target, settings, settings->operand, &err) < 0)
        return -1;
    if (has_launch_flags(settings) && store_is_locked(&target.store, target.id))
        log_line("The sandbox is running, so its server's flags apply, and not these.");
    return attach_run(&target, job, !has_launch_flags(settings));
}

int command_shell(const struct settings *settings)
{
    const char *name = settings->operand, *principal = settings->query.principal;
    if ((name && !is_plain_word(name)) || (principal && !is_plain_word(principal))) {
        log_line("A name has up to %d letters, digits, '.', '_' and '-'. `sandpit ls` lists those "
                 "in use.",
                 STORE_MAX_NAME);
        return EXIT_USAGE;
    }
    bool on_terminal = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    const char *kind = is_plain_word(getenv("TERM")) ? getenv("TERM") : "xterm";
    auto_free char *code =
        on_terminal ? xasprintf("TERM=%s PS1='%s:\\w\\$ ' exec bash -i", kind, name ?: "sandpit")
                    : xstrdup("exec bash");
    if (on_terminal && !name)
        log_line("This sandbox is deleted when the shell ends. One with a NAME is kept.");
    struct console_plan plan = {
        .command = "shell",
        .settings = settings,
        .sandbox = name,
        .job = { .language = "bash", .code = { code, strlen(code) }, .tty = on_terminal },
    };
    int exit_code = run_in_server(settings, &plan.job);
    return exit_code < 0 ? console_run(&plan) : exit_code;
}
