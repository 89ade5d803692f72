#include "guest/exec/shell_record.h"

#include <stdio.h>

#include "base/memory.h"
#include "guest/core/config.h"
#include "guest/core/loop.h"
#include "guest/exec/shell_changes.h"
#include "os/fd.h"

#define RECORD "bash-1.state" /* the number is the format's version */
#define CHECKPOINT "checkpoint"
#define MAX_PART (16 * MIB)
#define WRITE_AFTER_MS 250
#define INITIAL_STATE "bash.initial" /* drivers/bash/driver.sh writes it */

static int unwritten = -1;
static struct timer write_timer;
static bool is_replaced, rewinds;
static bool has_stale_environment; /* the shell may have started before shell_record_override */
/* The record as it was last written, since code may clear the logs. Empty if there is none. */
static struct buffer latest;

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

bool shell_record_rewinds(void)
{
    return rewinds;
}

static int read_record(const char *directory, struct buffer *record)
{
    auto_free char *path = xasprintf("%s/" RECORD, directory);
    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && read_all(fd, 3 * MAX_PART, record) == 0)
        return 0;
    buffer_clear(record);
    return -1;
}

static int write_record(const char *directory, const struct buffer *record)
{
    auto_free char *temporary = xasprintf("%s/" RECORD ".new", directory);
    auto_free char *path = xasprintf("%s/" RECORD, directory);
    if (guest_write_file(directory, RECORD ".new", record->data, record->length) == 0 &&
        rename(temporary, path) == 0)
        return 0;
    int cause = errno;
    unlink(temporary);
    unlink(path); /* an outdated directory would be worse than none */
    errno = cause;
    return -1;
}

static void replace_record(struct buffer *record)
{
    buffer_clear(&latest);
    latest = buffer_take(record);
    write_record(guest.logs, &latest);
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
    if (read_all(fd, MAX_PART, &record) < 0)
        return;
    buffer_append(&record, "", 1);
    replace_record(&record);
}

static void update_latest(void)
{
    shell_record_flush();
    if (latest.length == 0)
        read_record(guest.logs, &latest);
}

static void on_write_timer(struct timer *timer)
{
    shell_record_flush();
}

void shell_record_update(int saved_state)
{
    is_replaced = true;
    rewinds = false;
    closep(&unwritten);
    unwritten = fcntl(saved_state, F_DUPFD_CLOEXEC, 0);
    if (!timer_is_running(&write_timer))
        timer_start(&write_timer, WRITE_AFTER_MS, on_write_timer);
}

void shell_record_override(const struct buffer *variables)
{
    has_stale_environment = true;
    update_latest();
    if (latest.length == 0)
        return;
    auto_buffer struct buffer record = buffer_take(&latest);
    buffer_truncate(&record, record.length - 1);
    for (size_t at = 0; at < variables->length; at += strlen(variables->data + at) + 1) {
        auto_buffer struct buffer command = { 0 };
        buffer_puts(&command, "declare -x");
        append_shell_word(&command, variables->data + at);
        buffer_printf(&record, "%s\n", command.data);
    }
    buffer_append(&record, "", 1);
    replace_record(&record);
}

void shell_record_discard(void)
{
    auto_free char *path = record_path();
    is_replaced = true;
    rewinds = false;
    closep(&unwritten);
    buffer_clear(&latest);
    unlink(path);
}

/* Empty if bash has no state. */
static struct buffer current_changes(void)
{
    struct buffer changes = { 0 };
    update_latest();
    shell_changes_extract(&latest, guest.environment, &changes);
    return changes;
}

static bool is_same(const struct buffer *a, const struct buffer *b)
{
    return a->length == b->length && memcmp(buffer_text(a), buffer_text(b), a->length) == 0;
}

int shell_record_checkpoint(void)
{
    auto_free char *directory = xasprintf("%s/" CHECKPOINT, guest.logs);
    auto_free char *path = xasprintf("%s/" RECORD, directory);
    auto_buffer struct buffer changes = current_changes(), stored = { 0 };
    if (changes.length == 0)
        return unlink(path) < 0 && errno != ENOENT ? -1 : make_directories(directory, 0755);
    read_record(directory, &stored);
    return is_same(&changes, &stored) ? 0 : write_record(directory, &changes);
}

enum shell_restore shell_record_restore(bool has_idle_shell)
{
    auto_free char *directory = xasprintf("%s/" CHECKPOINT, guest.logs);
    if (access(directory, F_OK) < 0)
        return SHELL_NOT_IN_SNAPSHOT;
    auto_buffer struct buffer stored = { 0 };
    if (read_record(directory, &stored) < 0) {
        shell_record_discard();
        return SHELL_OUTDATED;
    }
    auto_buffer struct buffer changes = current_changes();
    if (has_idle_shell && is_same(&changes, &stored))
        return SHELL_KEPT;
    rewinds = has_idle_shell && !has_stale_environment &&
              (rewinds || shell_changes_are_reversible(&changes));
    if (has_idle_shell)
        has_stale_environment = false; /* if it had, the caller replaces it */
    replace_record(&stored);
    is_replaced = false;
    return rewinds ? SHELL_KEPT : SHELL_OUTDATED;
}
