#include "guest/exec/start_image.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/wait.h>

#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/stream.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* The last bytes of an image, after its list of paths. */
struct trailer {
    uint64_t paths_length, status_hash;
    int64_t last_pid; /* the highest that its sandbox had used */
};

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

static int64_t to_ns(struct timespec time)
{
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* A missing file has a status of zeros. Inode numbers differ between overlays, and so does the rest
 * of a directory's status once Python has cached bytecode below it. */
static void describe_file(const char *path, struct buffer *into, int64_t *latest_change)
{
    struct stat status = { 0 };
    if (streq(basename(path), "pyvenv.cfg")) { /* each launch may write it anew */
        read_file_at(AT_FDCWD, path, 64 * KIB, into);
        return;
    }
    stat(path, &status);
    bool is_directory = S_ISDIR(status.st_mode);
    int64_t changed = to_ns(is_directory ? status.st_mtim : status.st_ctim);
    int64_t facts[] = { status.st_mode, is_directory ? 0 : status.st_size, changed };
    buffer_append(into, facts, sizeof facts);
    *latest_change = MAX(*latest_change, changed);
}

static uint64_t hash_statuses(const struct buffer *paths, int64_t *latest_change)
{
    auto_buffer struct buffer descriptions = { 0 };
    for (size_t at = 0; at < paths->length; at += strlen(paths->data + at) + 1)
        describe_file(paths->data + at, &descriptions, latest_change);
    return hash_bytes(descriptions.data, descriptions.length);
}

/* Returns the trailer's offset, or -1. */
static off_t read_trailer(int fd, struct trailer *trailer)
{
    off_t offset = lseek(fd, -(off_t)sizeof *trailer, SEEK_END);
    return offset < 0 || read(fd, trailer, sizeof *trailer) != sizeof *trailer ? -1 : offset;
}

static bool has_same_files(const char *path)
{
    struct trailer trailer;
    auto_buffer struct buffer paths = { 0 };
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    off_t end = read_trailer(fd, &trailer);
    if (end < 0 || lseek(fd, end - (off_t)trailer.paths_length, SEEK_SET) < 0 ||
        read_all(fd, MAX_START_PATHS + sizeof trailer, &paths) < 0)
        return false;
    buffer_truncate(&paths, trailer.paths_length);
    return hash_statuses(&paths, &(int64_t){ 0 }) == trailer.status_hash;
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

int start_image_seal(const char *path, const struct buffer *paths, struct timespec began)
{
    int64_t latest_change = 0;
    struct trailer trailer = { paths->length, hash_statuses(paths, &latest_change),
                               use_up_pid() - 1 };
    errno = ESTALE;
    if (latest_change >= to_ns(began) || trailer.last_pid < 0)
        return -1;
    auto_fd int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    return write_all(fd, paths->data, paths->length) < 0 ? -1
                                                         : write_all(fd, &trailer, sizeof trailer);
}
