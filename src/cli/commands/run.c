/* `sandpit run`: runs a script in a temporary sandbox. */
#include "cli/commands/commands.h"
#include "cli/commands/console.h"
#include "cli/commands/script.h"

int command_run(const struct settings *settings)
{
    struct error err;
    auto_buffer struct buffer code = { 0 };
    struct exec_request job = { .timeout_ms = settings->timeout_ms };
    if (script_load(settings, &code, &job.language, &err) < 0) {
        log_line("%s", err.message);
        return EXIT_USAGE;
    }
    job.code = (struct bytes){ buffer_text(&code), code.length };
    return console_run(
        &(struct console_plan){ .command = "run", .settings = settings, .job = job });
}
