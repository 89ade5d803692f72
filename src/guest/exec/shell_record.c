#include "guest/exec/shell_record.h"

#include <stdio.h>

#include "base/memory.h"
#include "guest/core/config.h"
#include "guest/core/loop.h"
#include "os/fd.h"

#define RECORD "bash-1.state" /* the number is the format's version */
#define MAX_PART (16 * MIB)
#define WRITE_AFTER_MS 250
#define INITIAL_STATE "bash.initial" /* drivers/bash/driver.sh writes it */

static int unwritten = -1;
static struct timer write_timer;
static bool is_replaced;

static char *record_path(void)
{
    return xasprintf("%s/" RECORD, guest.logs);
}

char *shell_record_earlier(void)
{
    char *path = is_replaced ? NULL : record_path();
    if (path && access(path, R_OK) == 0)
        return path;
    free(path);
    return NULL;
}

/* Terminates the second part, and replaces the file. */
static void write_record(struct buffer *record)
{
    auto_free char *temporary = xasprintf("%s/" RECORD ".new", guest.logs);
    auto_free char *path = record_path();
    buffer_append(record, "", 1);
    if (guest_write_file(guest.logs, RECORD ".new", record->data, record->length) < 0 ||
        rename(temporary, path) < 0) {
        unlink(temporary);
        unlink(path); /* an outdated directory would be worse than none */
    }
}

void shell_record_flush(void)
{
    auto_fd int fd = take_fd(&unwritten);
    timer_stop(&write_timer);
    if (fd < 0)
        return;
    auto_free char *initial = xasprintf("%s/" INITIAL_STATE, guest.runtime);
    auto_buffer struct buffer record = { 0 };
    if (read_file_at(AT_FDCWD, initial, MAX_PART, &record) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return;
    buffer_append(&record, "", 1);
    if (read_all(fd, MAX_PART, &record) == 0)
        write_record(&record);
}

static void on_write_timer(struct timer *timer)
{
    shell_record_flush();
}

void shell_record_update(int saved_state)
{
    is_replaced = true;
    closep(&unwritten);
    unwritten = fcntl(saved_state, F_DUPFD_CLOEXEC, 0);
    if (!timer_is_running(&write_timer))
        timer_start(&write_timer, WRITE_AFTER_MS, on_write_timer);
}

void shell_record_override(const struct buffer *variables)
{
    auto_free char *path = record_path();
    auto_buffer struct buffer record = { 0 };
    shell_record_flush();
    if (read_file_at(AT_FDCWD, path, 2 * MAX_PART, &record) < 0 || record.length == 0)
        return;
    buffer_truncate(&record, record.length - 1);
    for (size_t at = 0; at < variables->length; at += strlen(variables->data + at) + 1) {
        auto_buffer struct buffer command = { 0 };
        buffer_puts(&command, "declare -x");
        append_shell_word(&command, variables->data + at);
        buffer_printf(&record, "%s\n", command.data);
    }
    write_record(&record);
}

void shell_record_discard(void)
{
    auto_free char *path = record_path();
    is_replaced = true;
    closep(&unwritten);
    unlink(path);
}
