#include "guest/exec/start_image.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/stream.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define MAX_LIST (4 * MIB)
#define MAX_CONTENT MIB
/* Files that are newer than this may have been made by the launch. */
#define LAUNCH_MS 2000

/* What is compared of a file. In the list, each path has one of these before it and a NUL after. */
enum comparison {
    BY_TYPE = 't',
    BY_STATUS = 's',
    BY_CONTENT = 'c', /* for a file that each launch makes anew */
};

/* The last bytes of an image, after its list of paths. */
struct trailer {
    uint64_t list_length, hash;
    int64_t modified_s; /* the image's own mtime, which any later write changes */
    int64_t last_pid;   /* the highest that its sandbox had used */
};

static struct {
    json_t *seen;
    struct buffer list, descriptions;
    uint64_t launched_ms;
} recorded;

static char *server_preload; /* NULL if no image may be used */

void start_image_enable(const char *preload)
{
    free(server_preload);
    server_preload = xstrdup(preload);
}

uint64_t image_driver_id(void)
{
    uint64_t id = 0;
    for (const struct embedded *file = embedded_files; file->name; file++)
        if (starts_with(file->name, "python/"))
            id = (id * 31 + file->digest) & INT64_MAX;
    return id;
}

static void append_all(struct buffer *into, char *const *strings)
{
    for (; *strings; strings++)
        buffer_append(into, *strings, strlen(*strings) + 1);
}

/* The boot id also rules out an image that a power cut has damaged, so none is ever flushed. */
char *start_image_name(char *const *argv, const char *preload)
{
    auto_buffer struct buffer inputs = { 0 };
    cpu_set_t cpus = { 0 };
    sched_getaffinity(0, sizeof cpus, &cpus);
    read_file_at(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &inputs);
    buffer_printf(&inputs, "%s %" PRIu64 " %u %d %" PRIu64 " %" PRIu64 "\n", preload,
                  image_driver_id(), geteuid(), CPU_COUNT(&cpus), guest.limits.memory,
                  guest.limits.open_files);
    append_all(&inputs, argv);
    append_all(&inputs, guest.environment);
    return xasprintf("python-1-%016" PRIx64, hash_bytes(inputs.data, inputs.length));
}

static void describe_listing(const char *path, struct buffer *into)
{
    uint64_t sum = 0; /* as the order differs between sandboxes */
    auto_dir DIR *listing = opendir(path);
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        sum += hash_bytes(entry->d_name, strlen(entry->d_name));
    buffer_append(into, &sum, sizeof sum);
}

/* A missing file has a status of zeros. Inode numbers differ between overlays, and so does the rest
 * of a directory's status once Python has cached bytecode below it. */
static void describe(const char *entry, struct buffer *into)
{
    const char *path = entry + 1;
    struct stat status = { 0 };
    stat(path, &status);
    buffer_append(into, &status.st_mode, sizeof status.st_mode);
    if (*entry == BY_STATUS && S_ISDIR(status.st_mode)) {
        buffer_append(into, &status.st_mtim, sizeof status.st_mtim);
    } else if (*entry == BY_STATUS) {
        buffer_append(into, &status.st_ctim, sizeof status.st_ctim);
        buffer_append(into, &status.st_size, sizeof status.st_size);
    } else if (*entry == BY_CONTENT && S_ISDIR(status.st_mode)) {
        describe_listing(path, into);
    } else if (*entry == BY_CONTENT && S_ISREG(status.st_mode)) {
        auto_buffer struct buffer content = { 0 };
        read_file_at(AT_FDCWD, path, MAX_CONTENT, &content);
        buffer_printf(into, "%" PRIx64, hash_bytes(content.data, content.length));
    }
}

/* Returns the trailer's offset, or -1. */
static off_t read_trailer(int fd, struct trailer *trailer)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -1;
    off_t offset = status.st_size - (off_t)sizeof *trailer;
    bool is_whole = pread(fd, trailer, sizeof *trailer, offset) == sizeof *trailer &&
                    trailer->modified_s == status.st_mtim.tv_sec && status.st_mtim.tv_nsec == 0;
    return is_whole ? offset : -1;
}

static bool has_same_files(const char *path)
{
    struct trailer trailer;
    auto_buffer struct buffer list = { 0 }, descriptions = { 0 };
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    off_t end = read_trailer(fd, &trailer);
    if (end < 0 || lseek(fd, end - (off_t)trailer.list_length, SEEK_SET) < 0 ||
        read_all(fd, MAX_LIST, &list) < 0)
        return false;
    buffer_truncate(&list, trailer.list_length);
    for (size_t at = 0; at < list.length; at += strlen(list.data + at) + 1)
        describe(list.data + at, &descriptions);
    return hash_bytes(descriptions.data, descriptions.length) == trailer.hash;
}

static char *path_of(const char *name)
{
    return xasprintf(GUEST_START_IMAGES "/%s", name);
}

bool start_image_is_current(const char *name)
{
    auto_free char *path = path_of(name);
    return has_same_files(path);
}

static pid_t use_up_pid(void)
{
    pid_t pid = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork): it only exits */
    if (pid == 0)
        _exit(0);
    return pid < 0 ? -1 : waitpid(pid, NULL, 0);
}

/* The restorer needs a pid above every id in the image. If it moved to one by itself, the cell's
 * tag could miss it. */
static bool skip_pids(int64_t last)
{
    pid_t pid;
    while ((pid = use_up_pid()) > 0 && pid < last)
        ;
    return pid > 0;
}

static void ask_for_image(void)
{
    stream_send_event(json_pack("{s:s}", "event", "start_image_wanted"));
}

char *start_image_take(char *const *argv)
{
    if (!server_preload)
        return NULL;
    auto_free char *name = start_image_name(argv, server_preload);
    char *path = path_of(name);
    free(server_preload);
    server_preload = NULL;

    struct trailer trailer;
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (read_trailer(fd, &trailer) >= 0 && skip_pids(trailer.last_pid))
        return path;
    free(path);
    ask_for_image();
    return NULL;
}

bool start_image_verify(const char *path)
{
    if (has_same_files(path))
        return true;
    ask_for_image();
    return false;
}

/* The image's name covers the driver, and bytecode is valid only with its source. Python also looks
 * for three compiled forms of each __init__.py, which would not appear without that changing. */
static bool is_irrelevant(const char *path)
{
    static const char *const directories[] = { "/dev", "/proc", "/sys", GUEST_LOGS };
    for (size_t i = 0; i < ARRAY_LEN(directories); i++)
        if (path_is_within(path, directories[i]))
            return true;
    bool is_compiled_package =
        starts_with(basename(path), "__init__.") && !streq(basename(path), "__init__.py");
    return path_is_within(path, GUEST_RUNTIME "/python") || strstr(path, "/__pycache__") ||
           (is_compiled_package && access(path, F_OK) < 0);
}

/* Python lists the workspace for every import. The driver looks for each module there by name, so
 * that other files do not matter. */
static enum comparison choose_comparison(const char *path, bool is_listed)
{
    struct stat status;
    auto_free char *normal = path_normalize(path);
    if (stat(path, &status) < 0 || (S_ISDIR(status.st_mode) && !is_listed) ||
        streq(normal, guest.start_directory ?: guest.workspace))
        return BY_TYPE;
    struct timespec changed = S_ISDIR(status.st_mode) ? status.st_mtim : status.st_ctim;
    return timespec_to_ms(changed) >= recorded.launched_ms && (size_t)status.st_size <= MAX_CONTENT
               ? BY_CONTENT
               : BY_STATUS;
}

void start_image_depend_on(const char *path, bool is_listed)
{
    if (!recorded.seen) {
        recorded.seen = json_object();
        recorded.launched_ms = clock_ms(CLOCK_REALTIME) - LAUNCH_MS;
    }
    /* Python may have made the file since it first looked. */
    const json_t *earlier = json_object_get(recorded.seen, path);
    if (is_irrelevant(path) || json_is_true(earlier) || (earlier && !is_listed) ||
        recorded.list.length > MAX_LIST)
        return;
    json_object_set_new_nocheck(recorded.seen, path,
                                json_boolean(is_listed || access(path, F_OK) < 0));
    auto_free char *entry = xasprintf("%c%s", choose_comparison(path, is_listed), path);
    buffer_append(&recorded.list, entry, strlen(entry) + 1);
    describe(entry, &recorded.descriptions);
}

int start_image_seal(const char *path)
{
    struct timespec now = { .tv_sec = time(NULL) };
    struct trailer trailer = { recorded.list.length,
                               hash_bytes(recorded.descriptions.data, recorded.descriptions.length),
                               now.tv_sec, use_up_pid() - 1 };
    errno = E2BIG;
    if (recorded.list.length + sizeof trailer > MAX_LIST || trailer.last_pid < 0)
        return -1;
    auto_fd int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (write_all(fd, recorded.list.data, recorded.list.length) < 0 ||
        write_all(fd, &trailer, sizeof trailer) < 0)
        return -1;
    return futimens(fd, (struct timespec[]){ now, now });
}
