#include "tools/format/processes.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/utf8.h"
#include "redact/redaction.h"

#define MAX_COMMAND 100
#define MAX_CODE_SUMMARY 80

json_t *process_show(struct call *call, const struct guest_process *process, struct buffer *line)
{
    auto_buffer struct buffer text = { 0 };
    buffer_puts(&text, process->command);
    redact_buffer(call_redactor(call), &text, SEARCH_TEXT, result_of(call)->masks);
    auto_free char *command =
        xstrndup(buffer_text(&text), utf8_fit_start(buffer_text(&text), text.length, MAX_COMMAND));
    strip_controls(command);

    buffer_printf(line, "pid %" PRIu64 "%s%s: %s", process->pid, process->job ? " of " : "",
                  process->job ?: "", command);
    return json_pack("{s:I, s:o, s:s*}", "pid", (json_int_t)process->pid, "command",
                     json_from_text(command), "process_id", process->job);
}

json_t *process_summarize_code(struct call *call, const char *first_line)
{
    size_t length = strlen(first_line);
    auto_buffer struct buffer shown = { 0 };
    auto_redaction struct redaction redaction =
        redaction_start(call_redactor(call), first_line, length, SEARCH_TEXT);
    redaction_show(&redaction, 0, utf8_fit_start(first_line, length, MAX_CODE_SUMMARY), &shown,
                   result_of(call)->masks);
    return json_from_bytes(shown.data, shown.length);
}
