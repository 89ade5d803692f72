#include "helper/zip.h"

#include <archive.h>
#include <archive_entry.h>
#include <dlfcn.h>
#include <limits.h>
#include <locale.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "os/fd.h"

/* libarchive is loaded with dlopen, because linking it would slow the start of every copy. */

// clang-format off
#define LIBARCHIVE_FUNCTIONS(X) \
    X(write_new) X(write_set_format_zip) X(write_set_options) X(write_set_bytes_in_last_block) \
    X(write_open_fd) X(write_header) X(write_data) X(write_close) X(write_free) X(errno) \
    X(entry_new) X(entry_copy_pathname) X(entry_copy_symlink) X(entry_set_mode) X(entry_set_size) \
    X(entry_set_mtime) X(entry_free)
// clang-format on

#define MEMBER(name) __typeof__(archive_##name) *archive_##name;
static struct {
    LIBARCHIVE_FUNCTIONS(MEMBER)
} lib;

int zip_init(struct error *err)
{
    void *library = dlopen("libarchive.so.13", RTLD_NOW);
    bool is_complete = library;
#define FIND(name) \
    is_complete = is_complete && (lib.archive_##name = dlsym(library, "archive_" #name));
    LIBARCHIVE_FUNCTIONS(FIND)
    if (!is_complete)
        return fail(err, ERR_UNAVAILABLE,
                    "Cannot load libarchive, which makes a zip of a folder: %s. Make an archive in "
                    "the sandbox and copy that, or have the operator install libarchive13.",
                    dlerror());
    setlocale(LC_CTYPE, "C.UTF-8"); /* makes libarchive mark names as UTF-8 */
    return 0;
}

struct zip {
    struct archive *archive;
    struct buffer path; /* of the current entry */
    bool (*is_cancelled)(void);
};

/* Sets errno. */
static int fail_in_library(const struct zip *zip)
{
    int cause = lib.archive_errno(zip->archive);
    errno = cause > 0 ? cause : EIO;
    return -1;
}

/* Windows takes a backslash for a separator, so "..\x" could be unpacked outside the directory. */
static void append_name(struct buffer *path, const char *name)
{
    if (strchr(name, '\\') || !utf8_is_valid(name, strlen(name)))
        append_percent_encoded(path, name);
    else
        buffer_puts(path, name);
}

static int add_header(struct zip *zip, int dir, const char *name, const struct stat *status)
{
    static char target[PATH_MAX];
    ssize_t length = S_ISLNK(status->st_mode) ? readlinkat(dir, name, target, PATH_MAX - 1) : 0;
    if (length < 0)
        return -1;
    target[length] = '\0';

    struct archive_entry *entry = lib.archive_entry_new();
    lib.archive_entry_copy_pathname(entry, zip->path.data);
    lib.archive_entry_set_mode(entry, status->st_mode);
    lib.archive_entry_set_mtime(entry, status->st_mtime, 0);
    lib.archive_entry_set_size(entry, S_ISREG(status->st_mode) ? status->st_size : 0);
    if (length > 0)
        lib.archive_entry_copy_symlink(entry, target);
    int result = lib.archive_write_header(zip->archive, entry);
    lib.archive_entry_free(entry);
    return result < ARCHIVE_WARN ? fail_in_library(zip) : 0;
}

static int add_contents(struct zip *zip, int dir, const char *name)
{
    static char part[256 * KIB];
    auto_fd int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -1;
    for (ssize_t count; !zip->is_cancelled();) {
        if ((count = read(fd, part, sizeof part)) <= 0)
            return (int)count;
        if (lib.archive_write_data(zip->archive, part, (size_t)count) < 0)
            return fail_in_library(zip);
    }
    errno = ECANCELED;
    return -1;
}

static int move_entry(struct zip *zip, int dir, const char *name);

static int move_children(struct zip *zip, int dir, const char *name)
{
    auto_dir DIR *listing = open_listing(dir, name);
    if (!listing)
        return -1;
    buffer_puts(&zip->path, "/");
    for (struct dirent *entry; (entry = next_entry(listing));)
        if (move_entry(zip, dirfd(listing), entry->d_name) < 0)
            return -1;
    return 0;
}

/* The merge that wrote the tree has bounded its depth, and made only files, links and
 * directories. */
static int move_entry(struct zip *zip, int dir, const char *name)
{
    struct stat status;
    size_t length = zip->path.length;
    append_name(&zip->path, name);
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        add_header(zip, dir, name, &status) < 0 ||
        (S_ISREG(status.st_mode) && add_contents(zip, dir, name) < 0) ||
        (S_ISDIR(status.st_mode) && move_children(zip, dir, name) < 0))
        return -1;
    buffer_truncate(&zip->path, length);
    return unlinkat(dir, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0);
}

static int write_zip(struct zip *zip, int dir, const char *name, int fd)
{
    lib.archive_write_set_format_zip(zip->archive);
    lib.archive_write_set_options(zip->archive, "zip:compression-level=1");
    lib.archive_write_set_bytes_in_last_block(zip->archive, 1);
    if (lib.archive_write_open_fd(zip->archive, fd) != ARCHIVE_OK)
        return fail_in_library(zip);
    if (move_entry(zip, dir, name) < 0)
        return -1;
    return lib.archive_write_close(zip->archive) == ARCHIVE_OK ? 0 : fail_in_library(zip);
}

int zip_directory(int dir, const char *name, const char *zip_name, bool (*is_cancelled)(void),
                  struct error *err)
{
    struct zip zip = { .archive = lib.archive_write_new(), .is_cancelled = is_cancelled };
    auto_fd int fd = openat(dir, zip_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int result = fd < 0 ? -1 : write_zip(&zip, dir, name, fd);
    if (result < 0)
        error_set(err, error_code_for_errno(errno),
                  "Cannot make %.300s in the state folder: %m. Make an archive in the sandbox, and "
                  "copy that.",
                  zip_name);
    lib.archive_write_free(zip.archive);
    buffer_clear(&zip.path);
    return result;
}
