#include "backends/vm/console.h"

#include <poll.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define MAX_LINE 400

/* Keeps the latest console line, until the kernel or the guest agent reports a failure. That line
 * is kept for good, because later ones are only its consequences. */
static void finish_console_line(struct console *console)
{
    const char *line = buffer_text(&console->line);
    const char *cause = strstr(line, "Kernel panic") ?: strstr(line, "sandpit: ") ?: strstr(line, "\"error\":");
    if (!console->has_cause && *line) {
        buffer_clear(&console->last_message);
        buffer_puts(&console->last_message, cause ?: line);
        strip_controls(console->last_message.data);
        console->has_cause = cause;
    }
    buffer_truncate(&console->line, 0);
}

bool vm_read_console(struct vm *vm, int timeout_ms)
{
    char bytes[16 * KIB];
    int *console = &vm->program.errors;
    if (*console < 0 ||
        poll(&(struct pollfd){ .fd = *console, .events = POLLIN }, 1, timeout_ms) <= 0)
        return *console >= 0;
    ssize_t count = read(*console, bytes, sizeof bytes);
    for (ssize_t i = 0; i < count; i++)
        if (bytes[i] == '\n' || bytes[i] == '\r')
            finish_console_line(&vm->console);
        else if (vm->console.line.length < MAX_LINE)
            buffer_append(&vm->console.line, &bytes[i], 1);
    if (count == 0) {
        finish_console_line(&vm->console);
        closep(console);
    }
    return count != 0;
}
