#include "helper/project/scan.h"

#include <limits.h>

#include "archive/format.h"
#include "archive/git_layout.h"
#include "base/text.h"

/* These bound the memory that a hostile guest's listing can take. */
#define MAX_ENTRIES 5000000
#define MAX_PATH_BYTES (512 * MIB)

struct directory {
    char *path;
    unsigned depth;
    bool is_new, is_build_output;
    bool is_unknown; /* it cannot be listed, so its files count as unchanged */
};

struct walk {
    struct project *project;
    struct scan *scan;
    struct map directories, found;
    struct buffer queue, round; /* of struct directory *: to list next, and being listed */
    bool *is_seen;              /* for each entry of the baseline */
    struct buffer path;
    size_t entries, path_bytes;
};

static struct directory *add_directory(struct walk *walk, const char *path, size_t length)
{
    struct directory *directory = xzalloc(sizeof *directory);
    directory->path = xstrndup(path, length);
    map_put_text(&walk->directories, directory->path, directory);
    buffer_append(&walk->queue, &directory, sizeof(void *));
    return directory;
}

/* The baseline's directories are all asked for at once. Only new ones take further rounds. */
static void add_known_directories(struct walk *walk)
{
    const struct baseline *baseline = &walk->project->baseline;
    add_directory(walk, "", 0);
    for (size_t i = 0; i < baseline->count; i++) {
        const char *path = baseline->entries[i].file->path, *end = strrchr(path, '/');
        while (baseline_entry_exists(&baseline->entries[i]) && end &&
               !map_get(&walk->directories, path, (size_t)(end - path))) {
            add_directory(walk, path, (size_t)(end - path));
            end = memrchr(path, '/', (size_t)(end - path));
        }
    }
}

static void add_found(struct walk *walk, const struct file_status *status,
                      struct baseline_entry *entry, bool is_build_output)
{
    if (map_get_text(&walk->found, walk->path.data))
        return;
    struct found found = { xasprintf("%s%s", walk->path.data,
                                     status->mode == MODE_DIRECTORY ? "/" : ""),
                           *status, entry, is_build_output };
    map_put_text(&walk->found, found.path, found.path);
    array_add(&walk->scan->found, found);
    walk->path_bytes += walk->path.length;
}

static void list_as(struct walk *walk, struct path_list *list, bool is_directory,
                    const char *reason)
{
    auto_free char *shown = xasprintf("%s%s", walk->path.data, is_directory ? "/" : "");
    path_list_add(list, shown, reason);
}

static bool is_named(const struct scan *scan, const char *path)
{
    if (scan->named)
        array_each (const char *, named, scan->named)
            if (path_is_within(*named, path))
                return true;
    return false;
}

static enum exclusion check_rules(struct walk *walk, const struct directory *in, bool is_directory)
{
    struct scan *scan = walk->scan;
    struct rules *rules = &walk->project->rules;
    enum exclusion exclusion = scan->side->is_host
                                   ? rules_for_host(rules, walk->path.data, is_directory)
                                   : rules_for_sandbox(rules, walk->path.data, is_directory);
    if (exclusion == EXCLUDED_BUILD_OUTPUT && is_named(scan, walk->path.data))
        exclusion = EXCLUDED_NOT;
    if (exclusion == EXCLUDED_CREDENTIAL)
        list_as(walk, &scan->left_out, is_directory, LEFT_OUT_CREDENTIAL);
    if (exclusion != EXCLUDED_NOT && !scan->side->is_host)
        list_as(walk, &scan->ignored, is_directory, NULL);
    if (exclusion == EXCLUDED_BUILD_OUTPUT &&
        !(scan->finds_everything && rules_repo_at(rules, in->path)))
        return EXCLUDED_IGNORED;
    return exclusion == EXCLUDED_NOT && in->is_build_output ? EXCLUDED_BUILD_OUTPUT : exclusion;
}

static void on_new_path(struct walk *walk, const struct directory *in,
                        const struct file_status *status)
{
    bool is_directory = status->mode == MODE_DIRECTORY;
    enum exclusion exclusion = check_rules(walk, in, is_directory);
    if (exclusion != EXCLUDED_NOT && exclusion != EXCLUDED_BUILD_OUTPUT)
        return;
    if (status->mode == MODE_UNREADABLE) {
        list_as(walk, &walk->scan->left_out, false, LEFT_OUT_UNREADABLE);
        return;
    }
    if (walk->path.length + strlen(walk->project->rules.root) + NAME_MAX >= PATH_MAX ||
        in->depth + 2 >= TREE_MAX_DEPTH / 2) {
        list_as(walk, &walk->scan->left_out, is_directory, "it is nested too deep");
        return;
    }
    if (is_directory) {
        struct directory *added = add_directory(walk, walk->path.data, walk->path.length);
        added->depth = in->depth + 1;
        added->is_new = true;
        added->is_build_output = exclusion == EXCLUDED_BUILD_OUTPUT;
        walk->path_bytes += walk->path.length;
    }
    if (!is_directory || walk->scan->finds_everything)
        add_found(walk, status, NULL, exclusion == EXCLUDED_BUILD_OUTPUT);
}

/* The user may have started to ignore a file, and then put a secret in it. Or the sandbox may have
 * applied build output together with the rule that ignores it. */
static bool is_ignored_now(struct walk *walk, const struct directory *in,
                           const struct baseline_entry *entry)
{
    if (walk->scan->side->is_host)
        return check_rules(walk, in, false) != EXCLUDED_NOT;
    struct rules *rules = &walk->project->rules;
    return !entry->users && rules_for_sandbox(rules, walk->path.data, false) == EXCLUDED_IGNORED &&
           rules_for_host(rules, walk->path.data, false) == EXCLUDED_IGNORED &&
           check_rules(walk, in, false) != EXCLUDED_NOT;
}

static void on_known_file(struct walk *walk, const struct directory *in,
                          struct baseline_entry *entry, const struct file_status *status)
{
    struct scan *scan = walk->scan;
    walk->is_seen[entry - walk->project->baseline.entries] = true;
    if (!mode_has_content(status->mode))
        list_as(walk, &scan->left_out, false,
                status->mode == MODE_UNREADABLE ? LEFT_OUT_UNREADABLE : "it is not a regular file");
    else if (!stamps_match(scan->stamps, entry, status) && !is_ignored_now(walk, in, entry))
        add_found(walk, status, entry, false);
}

static void on_listed(struct walk *walk, struct directory *directory, uint32_t mode)
{
    directory->is_unknown = mode != MODE_DIRECTORY && mode != MODE_ABSENT;
    if (mode == MODE_UNREADABLE)
        path_list_add(&walk->scan->left_out, *directory->path ? directory->path : ".",
                      LEFT_OUT_UNREADABLE);
}

static void on_entry(void *ctx, size_t index, const char *name, const struct file_status *status)
{
    struct walk *walk = ctx;
    struct directory *in = ((struct directory **)walk->round.data)[index];
    if (++walk->entries > MAX_ENTRIES || walk->path_bytes > MAX_PATH_BYTES)
        error_set(&walk->project->err, ERR_LIMIT,
                  "The project has over %d files. Have git on the host ignore some, or choose a "
                  "subdirectory.",
                  MAX_ENTRIES);
    if (walk->project->err.code)
        return;
    if (!name) {
        on_listed(walk, in, status->mode);
        return;
    }
    buffer_truncate(&walk->path, 0);
    buffer_puts(&walk->path, in->path);
    buffer_puts(&walk->path, *in->path ? "/" : "");
    buffer_puts(&walk->path, name);

    struct baseline_entry *entry = baseline_find(&walk->project->baseline, walk->path.data);
    if (status->mode != MODE_DIRECTORY && baseline_entry_exists(entry)) {
        on_known_file(walk, in, entry, status);
    } else if (git_is_dot_git(name)) {
        if (!streq(name, ".git") || (in->is_new && !walk->scan->side->is_host))
            list_as(walk, &walk->scan->left_out, false, "it is a git repository's metadata");
    } else if (status->mode == MODE_DIRECTORY
                   ? !map_get_text(&walk->directories, walk->path.data)
                   : mode_has_content(status->mode) || status->mode == MODE_UNREADABLE) {
        on_new_path(walk, in, status);
    }
}

static int list_round(struct walk *walk)
{
    buffer_clear(&walk->round);
    walk->round = buffer_take(&walk->queue);
    auto_buffer struct buffer paths = { 0 };
    array_each (struct directory *, directory, &walk->round)
        array_add(&paths, (*directory)->path);
    return side_list(walk->scan->side, (const char *const *)paths.data, array_count(&paths, char *),
                     on_entry, walk);
}

static void find_deleted(struct walk *walk)
{
    const struct baseline *baseline = &walk->project->baseline;
    for (size_t i = 0; i < baseline->count; i++) {
        struct baseline_entry *entry = &baseline->entries[i];
        if (walk->is_seen[i] || !baseline_entry_exists(entry))
            continue;
        const char *path = entry->file->path, *slash = strrchr(path, '/');
        const struct directory *directory =
            map_get(&walk->directories, path, slash ? (size_t)(slash - path) : 0);
        if (!directory->is_unknown || walk->scan->needs_every_file)
            buffer_append(&walk->scan->deleted, &entry, sizeof(void *));
    }
}

int scan_run(struct project *project, struct scan *scan)
{
    auto_free bool *is_seen = xzalloc(project->baseline.count + 1);
    struct walk walk = { project, scan, .is_seen = is_seen };
    add_known_directories(&walk);
    while (walk.queue.length > 0)
        if (list_round(&walk) < 0)
            return -1;
    find_deleted(&walk);
    return 0;
}
