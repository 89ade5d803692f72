#include "base/json_log.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

static bool is_on;

static void write_message(const char *line)
{
    json_log(json_pack("{s:o}", "message", json_from_text(line)));
}

void json_log_start(void)
{
    is_on = true;
    log_set_writer(write_message);
}

bool json_log_is_on(void)
{
    return is_on;
}

/* Logging must not stall the event loop. If stderr is not writable the line is dropped, and the
 * next line that gets through reports how many were. */
void json_log(json_t *fields)
{
    static atomic_size_t dropped;
    auto_free char *now = time_format(clock_ms(CLOCK_REALTIME));
    json_auto_t *entry = json_pack("{s:s}", "time", now);
    json_object_update_new(entry, fields);
    if (poll(&(struct pollfd){ .fd = STDERR_FILENO, .events = POLLOUT }, 1, 0) != 1) {
        dropped++;
        return;
    }
    size_t missed = atomic_exchange(&dropped, 0);
    if (missed > 0)
        json_set_count(entry, "dropped_lines", missed);
    auto_buffer struct buffer line = { 0 };
    json_append_dump(&line, entry);
    buffer_puts(&line, "\n");
    fwrite(line.data, 1, line.length, stderr); /* unbuffered, so this is one write */
}
