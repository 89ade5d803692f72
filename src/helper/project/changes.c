#include "helper/project/changes.h"

#include <fnmatch.h>

#include "base/text.h"
#include "helper/project/patch.h"
#include "helper/project/sandbox_git.h"
#include "helper/project/scan.h"
#include "helper/project/warnings.h"
#include "wire/protocol.h"
#include "worktree/project_layout.h"

#define DIGEST_LENGTH 32
#define MAX_LIST_BYTES (64 * KIB) /* half of a control packet */

/* Finding */

struct comparison {
    struct project *project;
    struct scan scan;
    struct stamps stamps;
    struct buffer *changes;
};

static bool is_secret(struct comparison *comparison, const struct file *file)
{
    struct project *project = comparison->project;
    auto_buffer struct buffer text = { 0 };
    return comparison->scan.side->is_host && file->size <= RULES_MAX_SECRET &&
           log_load(&project->log, file, &text) == 0 &&
           rules_is_secret(&project->rules, file->path, text.data, text.length);
}

static void compare(void *ctx, size_t index, const struct file *file,
                    const struct file_status *status)
{
    struct comparison *comparison = ctx;
    struct project *project = comparison->project;
    const struct found *found = (const struct found *)comparison->scan.found.data + index;
    struct change change = { found->entry ? *found->entry->file : (struct file){ file->path },
                             *file };
    if (status->mode == MODE_UNREADABLE) {
        path_list_add(&comparison->scan.left_out, file->path, LEFT_OUT_UNREADABLE);
    } else if (file_equal(&change.old, file)) {
        if (!file_exists(file))
            return;
        stamps_set(&comparison->stamps, found->entry, status);
        log_drop(&project->log, file);
    } else if (is_secret(comparison, file)) {
        path_list_add(&comparison->scan.left_out, file->path, LEFT_OUT_CREDENTIAL);
    } else {
        array_add(comparison->changes, change);
    }
}

/* People also type "./src/", and the path in the sandbox or on the host. */
static char *relative_to_project(const struct project *project, const char *given)
{
    auto_free char *joined = path_join(project->rules.root, given);
    auto_free char *path = path_normalize(joined);
    const char *base =
        path_is_within(path, project->rules.root) ? project->rules.root : GUEST_WORKSPACE;
    const char *rest = path_is_within(path, base) ? path + strlen(base) : path;
    return xstrdup(rest + (rest != path && *rest == '/'));
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct change *)a)->new.path, ((const struct change *)b)->new.path);
}

static void sort(struct buffer *changes)
{
    if (changes->length > 0)
        qsort(changes->data, array_count(changes, struct change), sizeof(struct change), by_path);
}

int changes_find(struct project *project, struct side *side, bool reports, struct buffer *changes)
{
    const char *stamps_name = side->is_host ? PROJECT_HOST_STAMPS : PROJECT_SANDBOX_STAMPS;
    struct comparison comparison = { project, { side, &comparison.stamps }, .changes = changes };
    const json_t *given = json_object_get(project->job, "paths");
    struct buffer named = { 0 };
    for (size_t i = 0; i < json_array_size(given); i++) {
        char *path =
            relative_to_project(project, json_string_value(json_array_get(given, i)) ?: "");
        array_add(&named, path);
    }
    comparison.scan.named = &named;
    stamps_load(&comparison.stamps, &project->baseline, project->dir, stamps_name);
    if (scan_run(project, &comparison.scan) < 0)
        return -1;

    auto_buffer struct buffer paths = { 0 };
    array_each (struct found, found, &comparison.scan.found)
        array_add(&paths, found->path);
    if (side_read(side, (const char *const *)paths.data, array_count(&paths, char *), compare,
                  &comparison) < 0 ||
        project->err.code)
        return -1;
    array_each (struct baseline_entry *, entry, &comparison.scan.deleted) {
        struct change change = { *(*entry)->file, { (*entry)->file->path } };
        array_add(changes, change);
    }
    stamps_save(&comparison.stamps, project->dir, stamps_name);
    if (reports) {
        path_list_report(&comparison.scan.ignored, project->report, "ignored");
        path_list_report(&comparison.scan.left_out, project->report, "left_out");
    }
    sort(changes); /* so that renames do not depend on the order of a listing */
    return patch_find_renames(project, changes);
}

/* Selecting */

static char *digest_of(const struct buffer *changes)
{
    SHA256_CTX sha;
    SHA256_Init(&sha);
    array_each (const struct change, change, changes) {
        for (const struct file *file = &change->old; file <= &change->new; file++) {
            SHA256_Update(&sha, file->path, strlen(file->path) + 1);
            SHA256_Update(&sha, &file->mode, sizeof file->mode);
            SHA256_Update(&sha, &file->id, file_exists(file) ? OID_SIZE : 0);
        }
    }
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256_Final(hash, &sha);
    struct buffer hex = { 0 };
    for (size_t i = 0; i < DIGEST_LENGTH / 2; i++)
        buffer_printf(&hex, "%02x", hash[i]);
    return hex.data;
}

static bool selects(const char *given, bool is_glob, const char *path)
{
    return is_glob ? fnmatch(given, path, 0) == 0 : !*given || path_is_within(path, given);
}

static bool mark_selected(const struct buffer *changes, const char *given, bool is_glob,
                          bool *is_selected)
{
    bool is_used = false;
    array_each (const struct change, change, changes)
        if (selects(given, is_glob, change->old.path) || selects(given, is_glob, change->new.path))
            is_used = is_selected[change - (const struct change *)changes->data] = true;
    return is_used;
}

static int keep_selected(struct project *project, const json_t *paths, struct buffer *changes)
{
    auto_free bool *is_selected = xzalloc(array_count(changes, struct change) + 1);
    const struct change *first = (const struct change *)changes->data;
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *given = json_string_value(json_array_get(paths, i)) ?: "";
        auto_free char *path = relative_to_project(project, given);
        /* A name such as [id].tsx is a glob only if no file has it. */
        bool is_used = mark_selected(changes, path, false, is_selected) ||
                       (!baseline_find(&project->baseline, path) &&
                        mark_selected(changes, path, true, is_selected));
        if (!is_used && !streq(json_get_string(project->job, "action", ""), "diff"))
            return fail(&project->err, ERR_NOT_FOUND,
                        "Nothing was changed, as there is no change at '%.300s'. Give paths as a "
                        "diff lists them, from the top of the project.",
                        given);
    }
    auto_buffer struct buffer all = buffer_take(changes);
    array_each (const struct change, change, &all)
        if (is_selected[change - first])
            array_add(changes, *change);
    json_set_count(project->report, "unselected",
                   array_count(&all, struct change) - array_count(changes, struct change));
    return 0;
}

static void report_host_branch(struct project *project)
{
    const struct host_repo *repo = rules_repo_at(&project->rules, "");
    auto_free char *branch = repo ? host_repo_branch(repo) : NULL;
    if (branch && !streq(branch, json_get_string(project->job, "copied_branch", "")))
        json_set_string(project->report, "host_branch", branch);
}

/* A digest of all the changes also vouches for any of them. */
int changes_select(struct project *project, struct side *side, struct buffer *changes)
{
    const json_t *paths = json_object_get(project->job, "paths");
    const char *expected = json_get_string(project->job, "digest", NULL);
    if (changes_find(project, side, true, changes) < 0)
        return -1;
    auto_free char *of_all = digest_of(changes);
    if (json_array_size(paths) > 0 && keep_selected(project, paths, changes) < 0)
        return -1;
    auto_free char *digest = digest_of(changes);
    if (expected && strcasecmp(expected, digest) != 0 && strcasecmp(expected, of_all) != 0)
        return fail(&project->err, ERR_CONFLICT,
                    "Nothing was changed, as the changes are no longer those that the digest "
                    "stands for. Review a new diff, and use its digest with the same paths.");
    if (!side->is_host) {
        json_set_string(project->report, "digest", digest);
        report_host_branch(project);
        array_each (struct change, change, changes)
            change->warning = warning_for(&project->log, change);
    }
    changes_report(project, changes);
    return project->err.code ? -1 : 0;
}

/* Reporting */

json_t *change_to_json(const struct change *change)
{
    return json_pack("{s:o, s:i, s:o*, s:s*}", "path", json_from_text(change->new.path), "status",
                     change_status(change), "old_path",
                     change_is_rename(change) ? json_from_text(change->old.path) : NULL, "warning",
                     change->warning);
}

/* Chooses changes while they fit. Those with a warning go first, so that others cannot crowd them
 * out. */
static void choose(const struct buffer *changes, bool with_warning, json_t **chosen, size_t *size)
{
    array_each (const struct change, change, changes) {
        if ((change->warning != NULL) != with_warning || *size > MAX_LIST_BYTES)
            continue;
        json_auto_t *item = change_to_json(change);
        *size += json_dumpb(item, NULL, 0, JSON_COMPACT) + strlen(",");
        if (*size <= MAX_LIST_BYTES)
            chosen[change - (const struct change *)changes->data] = json_incref(item);
    }
}

void changes_report(struct project *project, const struct buffer *changes)
{
    size_t count = array_count(changes, struct change), size = 0, warnings = 0;
    json_int_t counts[CHANGE_STATUSES] = { 0 };
    auto_free json_t **chosen = xzalloc((count + 1) * sizeof(void *));
    choose(changes, true, chosen, &size);
    choose(changes, false, chosen, &size);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, chosen[i]);
    array_each (const struct change, change, changes) {
        counts[change_status(change)]++;
        if (change->warning)
            warnings++;
    }
    json_object_set_new(project->report, "changes", list);
    json_set_count(project->report, "changes_count", count);
    json_set_count(project->report, "warnings", warnings);
    for (size_t i = 0; i < CHANGE_STATUSES; i++)
        json_object_set_new(project->report, change_status_names[i], json_integer(counts[i]));
}

void changes_to_files(const struct buffer *changes, bool is_applied, struct buffer *files)
{
    array_each (const struct change, change, changes) {
        struct file gone = { change->old.path, MODE_ABSENT, is_applied }, new = change->new;
        new.is_applied = is_applied;
        new.is_renamed = is_applied &&change_is_rename(change);
        if (change_is_rename(change))
            array_add(files, gone);
        array_add(files, new);
    }
}

/* Asking git takes a few milliseconds, so only a diff that could mislead does that. */
int project_diff(struct project *project)
{
    struct buffer changes = { 0 };
    if (changes_select(project, &project->sandbox, &changes) < 0 ||
        patch_write(project, &changes) < 0)
        return -1;
    bool is_last = json_get_flag(project->job, "is_last");
    return changes.length == 0 || is_last ? sandbox_git_report_other_work(project) : 0;
}
