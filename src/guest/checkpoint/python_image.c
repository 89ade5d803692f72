#include "guest/checkpoint/python_image.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>

#include "base/memory.h"
#include "guest/exec/session.h"
#include "guest/exec/start_image.h"
#include "guest/limits/disk.h"
#include "guest/limits/events.h"
#include "guest/limits/memory.h"
#include "os/fd.h"

#define TEMPORARY "python-1.new" /* in the logs, so that no snapshot stores half an image */
/* Left free below the disk limit, for the image's tables and for job records. */
#define DISK_RESERVE (16 * MIB)
#define MAX_MAPS (16 * MIB)

/* The replies to `image`, as in drivers/python/_sandpit/image.py. */
enum {
    REPLY_FAILED,
    REPLY_WRITTEN,
    REPLY_UNCHANGED,
};

/* The number is the version of this set of files. */
static const char *const names[IMAGE_NOTHING] = {
    [IMAGE_MEMORY] = "python-1.image",
    [IMAGE_REASON] = "python-1.unsaved",
    [IMAGE_BLANK] = "python-1.blank",
};

static struct image_request writing; /* `done` is NULL unless one is under way */
static void (*restore_done)(const char *losses, const char *reason);
static uint64_t memory_kills_before; /* that restore */

const struct language *python_language(void)
{
    return language_find("python");
}

struct interpreter *python_in_use(void)
{
    struct interpreter *interpreter = session_interpreter(python_language());
    return interpreter && !interpreter_is_unused(interpreter) ? interpreter : NULL;
}

static char *path_of(const char *directory, enum image_file file)
{
    return xasprintf("%s/%s", directory, names[file]);
}

static char *temporary_path(void)
{
    return xasprintf("%s/" TEMPORARY, guest.logs);
}

/* Code may have put anything there, even a FIFO. */
static bool read_reason(const char *path, char reason[static MAX_IMAGE_REASON])
{
    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t length = read(fd, reason, MAX_IMAGE_REASON - 1);
    if (length >= 0)
        reason[length] = '\0';
    return length >= 0;
}

enum image_file python_image_find(const char *directory, char reason[static MAX_IMAGE_REASON])
{
    enum image_file file = 0;
    for (; file < IMAGE_NOTHING; file++) {
        auto_free char *path = path_of(directory, file);
        if (file == IMAGE_REASON ? read_reason(path, reason) : access(path, F_OK) == 0)
            break;
    }
    return file;
}

void python_image_keep_only(const char *directory, enum image_file kept, const char *reason)
{
    for (enum image_file file = 0; file < IMAGE_NOTHING; file++) {
        auto_free char *path = path_of(directory, file);
        char present[MAX_IMAGE_REASON];
        if (file != kept)
            unlink(path);
        else if (file != IMAGE_MEMORY && !(read_reason(path, present) && streq(present, reason)))
            guest_write_file(directory, names[file], reason, strlen(reason));
    }
}

static bool is_in_memory(const char *directory)
{
    struct statfs filesystem;
    return statfs(directory, &filesystem) == 0 && filesystem.f_type == TMPFS_MAGIC;
}

static bool read_maps(pid_t pid, struct buffer *maps)
{
    auto_free char *path = xasprintf("/proc/%d/maps", pid);
    return read_file_at(AT_FDCWD, path, MAX_MAPS, maps) == 0;
}

json_t *python_find_temporary_mapping(void)
{
    const struct interpreter *interpreter = python_in_use();
    auto_buffer struct buffer maps = { 0 };
    if (!interpreter || !read_maps(interpreter->process.pid, &maps))
        return NULL;
    for (char *rest = maps.data, *line; (line = strsep(&rest, "\n"));) {
        const char *path = strchr(line, '/');
        if (path && starts_with(path, "/tmp/") && !strstr(path, " (deleted)"))
            return json_from_text(path);
    }
    return NULL;
}

/* Writing */

void python_image_give_up(const char *reason)
{
    struct image_request request = writing;
    auto_free char *temporary = temporary_path();
    writing.done = NULL;
    unlink(temporary);
    if (!request.done)
        return;
    python_image_keep_only(request.directory, reason ? IMAGE_REASON : IMAGE_MEMORY, reason);
    request.done(reason);
}

static void on_imaged(struct interpreter *interpreter, uint64_t reply)
{
    if (interpreter != session_interpreter(python_language())) /* its request timed out */
        return;
    auto_free char *temporary = temporary_path();
    auto_free char *path = writing.done ? path_of(writing.directory, IMAGE_MEMORY) : NULL;
    auto_free char *refusal = xstrndup(buffer_text(&interpreter->refusal), MAX_IMAGE_REASON - 1);
    bool is_stored = reply == REPLY_UNCHANGED || (reply == REPLY_WRITTEN && path &&
                                                  make_directories(writing.directory, 0755) == 0 &&
                                                  rename(temporary, path) == 0);
    python_image_give_up(is_stored  ? NULL
                         : *refusal ? refusal
                                    : "their image could not be written");
}

/* The image that is being replaced makes room. */
static uint64_t find_room(const char *path)
{
    struct stat old = { 0 };
    stat(path, &old);
    uint64_t room = MIN(disk_estimate_available(), INT64_MAX / 2) + (uint64_t)old.st_blocks * 512;
    room -= MIN(room, DISK_RESERVE);
    /* A cgroup charges such a file to the interpreter, on top of the memory that it holds. */
    if (guest.oom_count >= 0 && guest.limits.memory > 0 && is_in_memory(guest.logs))
        room = MIN(room, guest.limits.memory / 3);
    return room;
}

void python_image_write(struct interpreter *interpreter, const struct image_request *request)
{
    static const char *const purposes[] = {
        [IMAGE_FOR_STOP] = "stop", [IMAGE_FOR_SNAPSHOT] = "snapshot", [IMAGE_FOR_START] = "start"
    };
    auto_free char *temporary = temporary_path();
    auto_free char *path = path_of(request->directory, IMAGE_MEMORY);
    unlink(temporary);
    language_install(interpreter->language);
    interpreter->images_due++;
    writing = *request;
    buffer_clear(&interpreter->refusal);
    interpreter->imaged = on_imaged;
    auto_free char *line = xasprintf("image %s %" PRIu64 " %" PRIu64 " %" PRIu64 " %s %s\n",
                                     purposes[request->purpose], image_driver_id(), find_room(path),
                                     request->timeout_ms, temporary, path);
    interpreter_send(interpreter, line);
}

/* Restoring */

/* Looks in /proc, because after a stop only the interpreter knows where its shared image is. */
static void exempt_shared_image(pid_t pid)
{
    auto_buffer struct buffer maps = { 0 };
    auto_free char *ending = xasprintf("/%s\n", names[IMAGE_MEMORY]);
    char *end = read_maps(pid, &maps) ? strstr(buffer_text(&maps), ending) : NULL;
    if (!end)
        return;
    end[strlen(ending) - 1] = '\0';
    const char *path = (strrchr(maps.data, ' ') ?: end) + 1;
    struct stat status;
    if (is_in_memory(path) && stat(path, &status) == 0)
        memory_exempt_shared((uint64_t)status.st_blocks * 512);
}

static uint64_t count_memory_kills(void)
{
    memory_count_kills();
    return limit_counts_now().of[LIMIT_MEMORY];
}

/* The reason reports a kill for memory, which the next cell would otherwise be blamed for. */
static const char *explain_death(void)
{
    if (count_memory_kills() == memory_kills_before)
        return "the restored interpreter died, perhaps for lack of memory";
    limit_mark_kind_reported(LIMIT_MEMORY);
    return "they need more memory than the sandbox's limit (memory_mb)";
}

static void on_restored(const char *losses)
{
    const struct interpreter *interpreter = session_interpreter(python_language());
    const char *refusal = interpreter ? buffer_text(&interpreter->refusal) : "";
    if (losses && interpreter)
        exempt_shared_image(interpreter->process.pid);
    if (losses)
        restore_done(losses, NULL);
    else if (*refusal)
        restore_done(NULL, refusal);
    else
        restore_done(NULL, explain_death());
}

void python_image_restore(const struct image_restore *restore)
{
    auto_free char *path = path_of(restore->directory, IMAGE_MEMORY);
    struct image_source source = { path, restore->is_shared, restore->is_new };
    struct error err;
    memory_kills_before = count_memory_kills();
    struct interpreter *interpreter = interpreter_from_image(python_language(), &source, &err);
    restore_done = restore->done;
    session_restore(python_language(), interpreter, interpreter ? on_restored : NULL);
    if (!interpreter)
        restore_done(NULL, "Python could not be started");
}
