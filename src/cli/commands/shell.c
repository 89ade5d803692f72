/* `sandpit shell`: runs bash in a named sandbox, or in a temporary one. */
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/commands/console.h"

static bool is_plain_word(const char *text)
{
    return text && store_name_is_valid(text);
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
    return console_run(&(struct console_plan){
        .command = "shell",
        .settings = settings,
        .sandbox = name,
        .job = { .language = "bash", .code = { code, strlen(code) }, .tty = on_terminal } });
}
