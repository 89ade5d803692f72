#include "helper/project/patch.h"

#include <git2/sys/odb_backend.h>
#include <git2/sys/repository.h>

#include "base/text.h"
#include "helper/project/changes.h"
#include "os/fd.h"

/* A larger file counts as binary. */
#define MAX_TEXT (32 * MIB)

/* libgit2 compares objects, so this shows it the log as an object database. The repository around
 * that has no configuration and no attributes, which could hide a file's lines. */
static struct {
    git_odb_backend backend;
    struct log *log;
    struct map files; /* by id */
    git_repository *repository;
} objects;

static int read_header(size_t *size, git_object_t *type, git_odb_backend *backend,
                       const git_oid *id)
{
    const struct file *file = map_get(&objects.files, id, OID_SIZE);
    if (!file)
        return GIT_ENOTFOUND;
    *size = file->size;
    *type = GIT_OBJECT_BLOB;
    return 0;
}

static int copy_chunk(void *data, uint64_t offset, const char *bytes, size_t length)
{
    memcpy((char *)data + offset, bytes, length);
    return 0;
}

static int read_object(void **data, size_t *size, git_object_t *type, git_odb_backend *backend,
                       const git_oid *id)
{
    if (read_header(size, type, backend, id) < 0)
        return GIT_ENOTFOUND;
    *data = git_odb_backend_data_alloc(backend, *size + 1);
    if (!*data)
        return -1;
    ((char *)*data)[*size] = '\0';
    return log_read(objects.log, map_get(&objects.files, id, OID_SIZE), copy_chunk, *data);
}

static int fail_to_compare(struct project *project, const char *path)
{
    if (project->err.code)
        return -1;
    return fail(
        &project->err, ERR_UNAVAILABLE,
        "Cannot compare %.300s: %.300s. Remove or rename it, or have git on the host ignore "
        "it.",
        path, git_last_message());
}

static int open_objects(struct project *project)
{
    if (objects.repository)
        return 0;
    git_odb *odb;
    git_config *config;
    objects.log = &project->log;
    objects.backend = (git_odb_backend){ GIT_ODB_BACKEND_VERSION, .read = read_object,
                                         .read_header = read_header };
    if (git_odb_new(&odb) < 0 || git_odb_add_backend(odb, &objects.backend, 1) < 0 ||
        git_repository_wrap_odb(&objects.repository, odb) < 0 || git_config_new(&config) < 0)
        return -1;
    return git_repository_set_config(objects.repository, config);
}

static int add_to_index(git_index *index, const char *prefix, const struct file *file)
{
    if (!file_exists(file))
        return 0;
    auto_free char *path = xasprintf("%s%s", prefix, file->path);
    map_put(&objects.files, &file->id, OID_SIZE, (void *)file);
    return git_index_add(index, &(git_index_entry){ .path = path,
                                                    .mode = file->mode,
                                                    .id = file->id,
                                                    .file_size = (uint32_t)file->size });
}

/* `changes` holds pointers. */
static git_diff *make_diff(struct project *project, const struct change *const *changes,
                           size_t count, const char *prefix, uint32_t flags)
{
    auto_git(index) *old = NULL;
    auto_git(index) *new = NULL;
    git_diff *diff = NULL;
    git_diff_options options = { GIT_DIFF_OPTIONS_VERSION, flags | GIT_DIFF_INDENT_HEURISTIC,
                                 .context_lines = 3, .id_abbrev = 7, .max_size = MAX_TEXT };
    git_diff_find_options renames = {
        GIT_DIFF_FIND_OPTIONS_VERSION, GIT_DIFF_FIND_RENAMES | GIT_DIFF_FIND_DONT_IGNORE_WHITESPACE
    };
    const char *path = changes[0]->new.path;
    map_clear(&objects.files);
    bool is_built =
        open_objects(project) == 0 && git_index_new(&old) == 0 && git_index_new(&new) == 0;
    for (size_t i = 0; is_built && i < count; i++) {
        path = changes[i]->new.path;
        is_built = add_to_index(old, prefix, &changes[i]->old) == 0 &&
                   add_to_index(new, prefix, &changes[i]->new) == 0;
    }
    if (is_built && git_diff_index_to_index(&diff, objects.repository, old, new, &options) == 0 &&
        git_diff_find_similar(diff, &renames) == 0)
        return diff;
    fail_to_compare(project, path);
    return NULL;
}

/* Renames. A deletion that has been paired gets a NULL path until it is removed. */

static bool is_deletion(const struct change *change)
{
    return change->new.path && !file_exists(&change->new) && change->old.size > 0;
}

static bool is_addition(const struct change *change)
{
    return !file_exists(&change->old) && change->new.size > 0;
}

static void pair(struct change *deletion, struct change *addition)
{
    if ((deletion->old.mode == MODE_LINK) != (addition->new.mode == MODE_LINK))
        return;
    addition->old = deletion->old;
    deletion->new.path = NULL;
}

static char *content_key(const struct file *file, bool with_name)
{
    return xasprintf("%s%s", git_oid_tostr_s(&file->id), with_name ? basename(file->path) : "");
}

/* libgit2 compares a limited number of pairs, which a moved directory can exceed. */
static void pair_identical(struct buffer *changes, bool with_same_name)
{
    auto_map struct map deletions = { 0 };
    array_each (struct change, change, changes)
        if (is_deletion(change))
            map_put_text(&deletions, content_key(&change->old, with_same_name), change);
    array_each (struct change, change, changes) {
        if (deletions.count == 0 || !is_addition(change))
            continue;
        auto_free char *key = content_key(&change->new, with_same_name);
        struct change *deletion = map_get_text(&deletions, key);
        if (deletion && is_deletion(deletion))
            pair(deletion, change);
    }
}

static int pair_similar(struct project *project, struct buffer *changes)
{
    auto_buffer struct buffer candidates = { 0 };
    auto_map struct map by_path = { 0 };
    size_t deletions = 0;
    array_each (struct change, change, changes) {
        if ((!is_deletion(change) && !is_addition(change)) ||
            MAX(change->old.size, change->new.size) > MAX_TEXT)
            continue;
        if (is_deletion(change))
            deletions++;
        buffer_append(&candidates, &change, sizeof(void *));
        map_put_text(&by_path, change->new.path, change);
    }
    if (deletions == 0 || deletions == by_path.count)
        return 0;
    auto_git(diff) *diff = make_diff(project, (void *)candidates.data, by_path.count, "", 0);
    for (size_t i = 0; diff && i < git_diff_num_deltas(diff); i++) {
        const git_diff_delta *delta = git_diff_get_delta(diff, i);
        if (delta->status == GIT_DELTA_RENAMED)
            pair(map_get_text(&by_path, delta->old_file.path),
                 map_get_text(&by_path, delta->new_file.path));
    }
    return diff ? 0 : -1;
}

int patch_find_renames(struct project *project, struct buffer *changes)
{
    pair_identical(changes, true);
    pair_identical(changes, false);
    if (pair_similar(project, changes) < 0)
        return -1;
    auto_buffer struct buffer all = buffer_take(changes);
    array_each (const struct change, change, &all)
        if (change->new.path)
            array_add(changes, *change);
    return 0;
}

/* Printing */

static void append_stat(struct buffer *into, const struct change *change, git_diff *diff)
{
    size_t added = 0, deleted = 0;
    bool is_binary = false;
    for (size_t i = 0; i < git_diff_num_deltas(diff); i++) {
        auto_git(patch) *patch = NULL;
        size_t plus = 0, minus = 0;
        if (git_patch_from_diff(&patch, diff, i) == 0 && patch) {
            git_patch_line_stats(NULL, &plus, &minus, patch);
            is_binary |= git_patch_get_delta(patch)->flags & GIT_DIFF_FLAG_BINARY;
        }
        added += plus;
        deleted += minus;
    }
    auto_free char *detail = is_binary ? xstrdup("binary") : xasprintf("+%zu -%zu", added, deleted);
    change_describe(into,
                    &(struct change_entry){ change->new.path, change->old.path,
                                            change_status(change), change->warning },
                    detail);
    buffer_puts(into, "\n");
}

static void append_as_json(struct buffer *into, const struct change *change, const git_buf *text)
{
    json_auto_t *item = change_to_json(change);
    json_set_string(item, "status", change_status_names[change_status(change)]);
    json_object_set_new(item, "patch", json_from_bytes(text->ptr ?: "", text->size));
    json_append_dump(into, item);
    buffer_puts(into, "\n");
}

static int append_change(struct project *project, const struct change *change,
                         enum patch_format format, const char *prefix, struct buffer *into)
{
    auto_git(diff) *diff =
        make_diff(project, &change, 1, prefix, format == PATCH_FOR_GIT ? GIT_DIFF_SHOW_BINARY : 0);
    auto_git_buf text = { 0 };
    if (!diff)
        return -1;
    if (format == PATCH_STAT)
        append_stat(into, change, diff);
    else if (git_diff_to_buf(&text, diff, GIT_DIFF_FORMAT_PATCH) < 0)
        return fail_to_compare(project, change->new.path);
    if (format == PATCH_BY_FILE)
        append_as_json(into, change, &text);
    else
        buffer_append(into, text.ptr, text.size);
    return project->err.code ? -1 : 0;
}

int patch_write(struct project *project, const struct buffer *changes)
{
    enum patch_format format =
        (enum patch_format)json_get_count(project->job, "format", PATCH_FOR_GIT);
    uint64_t room = json_get_count(project->job, "output_limit", 0) ?: UINT64_MAX;
    /* In a subdirectory, git apply silently skips paths that do not start at the repository's top.
     */
    auto_free char *prefix = format == PATCH_FOR_GIT ? rules_prefix(&project->rules) : xstrdup("");
    if (project->output < 0)
        return 0;
    array_each (const struct change, change, changes) {
        auto_buffer struct buffer text = { 0 };
        if (append_change(project, change, format, prefix, &text) < 0)
            return -1;
        if (write_all(project->output, text.data, MIN(text.length, room)) < 0)
            return fail(&project->err, error_code_for_errno(errno),
                        "Cannot write the patch in the state directory: %m. Make room there.");
        room -= MIN(text.length, room);
        if (room == 0)
            break;
    }
    return 0;
}
