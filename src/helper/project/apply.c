/* The actions that merge: apply, pull and undo. */
#include "archive/git_layout.h"
#include "helper/git/config_paths.h"
#include "helper/project/branch.h"
#include "helper/project/changes.h"
#include "helper/project/discard.h"
#include "helper/project/patch.h"
#include "helper/project/sandbox_git.h"
#include "helper/project/write.h"
#include "worktree/project_layout.h"

/* What must not be written on the host */

struct guard {
    struct project *project;
    struct map layouts; /* for each directory with a file to write: its parts of a git directory */
};

/* Each directory above the file counts what is in it now, and what the edits add. */
static bool is_in_git_directory(struct guard *guard, const struct file *file)
{
    struct project *project = guard->project;
    bool found = false;
    for (const char *name = file->path, *end;; name = end + 1) {
        size_t length = name == file->path ? 0 : (size_t)(name - 1 - file->path);
        unsigned *parts = map_get(&guard->layouts, file->path, length);
        if (!parts) {
            parts = xmalloc(sizeof *parts);
            *parts = git_layout_parts(worktree_directory(&project->host.tree, file->path, length));
            map_put(&guard->layouts, file->path, length, parts);
            auto_free char *directory =
                xasprintf("%s/%.*s", project->rules.root, (int)length, file->path);
            if (length > 0)
                config_paths_add_worktree(project->git_paths, directory);
        }
        end = strchr(name, '/');
        auto_free char *component = xstrndup(name, strcspn(name, "/"));
        if (file_exists(file))
            *parts |= git_layout_part(component, end != NULL);
        found |= git_is_dot_git(component) || git_layout_is_complete(*parts);
        if (!end)
            break;
    }
    return found;
}

/* The rules come last, as they may have to load the index. */
static const char *refusal_for(struct guard *guard, const struct edit *edit)
{
    struct project *project = guard->project;
    const char *path = edit->new.path;
    auto_free char *absolute = path_join(project->rules.root, path);
    if (is_in_git_directory(guard, &edit->new))
        return "git on the host would take it for a repository's metadata, which can run code";
    if (config_paths_contain(project->git_paths, absolute, edit->new.mode == MODE_LINK))
        return "git on the host takes its configuration or hooks from there, so only the user may "
               "change it";
    if (rules_for_sandbox(&project->rules, path, false) == EXCLUDED_IGNORED &&
        rules_for_host(&project->rules, path, false) == EXCLUDED_IGNORED)
        return "git on the host ignores it";
    return NULL;
}

static void check_edits(struct project *project, const struct buffer *edits)
{
    struct guard guard = { project };
    array_each (const struct edit, edit, edits) {
        const char *reason = refusal_for(&guard, edit);
        if (reason)
            path_list_add(&project->conflicts, edit->new.path, reason);
    }
}

/* Whoever may apply could otherwise read any ignored file: by taking its rule away, and pulling. */
static void check_ignore_files(struct project *project, const struct buffer *edits)
{
    struct rules after;
    struct map texts = { 0 };
    auto_buffer struct buffer changed = { 0 };
    array_each (const struct edit, edit, edits) {
        struct buffer text = { 0 };
        if (strcasecmp(basename(edit->new.path), ".gitignore") != 0 ||
            (mode_is_regular(edit->new.mode) && log_load(&project->log, &edit->new, &text) < 0))
            continue;
        auto_free char *path = path_join(project->rules.root, edit->new.path);
        map_put_text(&texts, path_parent(path), (void *)buffer_text(&text));
        array_add(&changed, edit->new.path);
    }
    if (changed.length > 0)
        rules_init_changed(&after, &project->rules, &texts);
    array_each (const char *, path, &changed) {
        auto_free char *directory = xstrndup(*path, (size_t)(basename(*path) - *path));
        auto_free char *revealed =
            rules_find_revealed(&project->rules, &after, &project->host.tree, directory);
        auto_free char *reason =
            revealed
                ? xasprintf("the host would stop ignoring %.100s, so only the user may apply it",
                            revealed)
                : NULL;
        if (reason)
            path_list_add(&project->conflicts, *path, reason);
    }
}

/* The actions */

int project_apply(struct project *project)
{
    struct buffer changes = { 0 }, edits = { 0 }, files = { 0 };
    if (changes_select(project, &project->sandbox, &changes) < 0)
        return -1;
    if (changes.length == 0)
        return sandbox_git_report_other_work(project);
    discard_find(project, &changes);
    write_lock_host(project); /* only now, so that a slow guest holds up no other sandbox */
    if (project->err.code || merge_changes(project, &project->host, &changes, true, &edits) < 0)
        return -1;
    check_edits(project, &edits);
    if (!json_get_flag(project->job, "is_from_user"))
        check_ignore_files(project, &edits);
    changes_to_files(&changes, true, &files);
    return write_to_host(project, &edits, &files, 0);
}

/* The sandbox cannot read the host, so it needs the user's side of a conflict to resolve it. */
static int show_conflicts(struct project *project, const struct buffer *changes)
{
    auto_buffer struct buffer conflicting = { 0 };
    array_each (const struct change, change, changes)
        if (change->has_conflict)
            array_add(&conflicting, *change);
    return patch_write(project, &conflicting);
}

int project_pull(struct project *project)
{
    struct buffer changes = { 0 }, edits = { 0 }, files = { 0 };
    if (changes_select(project, &project->host, &changes) < 0 ||
        merge_changes(project, &project->sandbox, &changes, true, &edits) < 0 ||
        show_conflicts(project, &changes) < 0)
        return -1;
    if (changes.length == 0)
        return 0;
    changes_to_files(&changes, false, &files);
    return write_to_sandbox(project, &edits, &files);
}

/* An undo merges the reverse of the apply, into the host's files and into the baseline. So it keeps
 * what the user has edited since, and what has been pulled since. */
static int reverse_baseline(struct project *project, const struct journal *journal,
                            struct buffer *files)
{
    struct baseline before;
    struct table applied;
    if (baseline_load(&before, &project->log, journal->old_head) < 0 ||
        log_read_table(&project->log, journal->new_head, &applied) < 0)
        return -1;
    auto_buffer struct buffer changes = { 0 };
    for (const struct file *file = applied.files; file < applied.files + applied.count; file++) {
        struct change change = { *file, baseline_file(&before, file->path) };
        array_add(&changes, change);
    }
    if (patch_find_renames(project, &changes) < 0)
        return -1;
    array_each (struct change, change, &changes) {
        struct file now = baseline_file(&project->baseline, change->old.path), merged;
        struct file gone = baseline_file(&before, change->old.path);
        const char *conflict;
        if (merge_file(&project->log, &change->old, &now, &change->new, &merged, &conflict) < 0)
            return -1;
        if (conflict && project->conflicts.count == 0)
            path_list_add(&project->conflicts, change->old.path, conflict);
        merged.path = change->new.path;
        merged.is_renamed = gone.is_renamed = false;
        array_add(files, merged);
        if (change_is_rename(change))
            array_add(files, gone);
    }
    return 0;
}

static int reverse_edits(struct project *project, const struct journal *journal,
                         struct buffer *changes)
{
    struct table before, after;
    if (log_read_table(&project->log, journal->before, &before) < 0 ||
        log_read_table(&project->log, journal->after, &after) < 0)
        return -1;
    for (size_t i = 0; i < MIN(before.count, after.count); i++) {
        struct change change = { after.files[i], before.files[i] };
        array_add(changes, change);
    }
    return patch_find_renames(project, changes);
}

int project_undo(struct project *project)
{
    struct journal journal;
    struct buffer changes = { 0 }, edits = { 0 }, files = { 0 };
    int found = journal_read(project, PROJECT_UNDO, &journal);
    if (found == 0)
        return fail(&project->err, ERR_NOT_FOUND,
                    "There is no apply to undo. Only a sandbox's last one can be undone, once.");
    if (found > 0 && !streq(json_get_string(project->job, "digest", journal.id), journal.id))
        return fail(&project->err, ERR_NOT_FOUND,
                    "Nothing was undone, as there has been another apply since that one. `sandpit "
                    "apply --undo` takes back the last.");
    if (found > 0 && journal.branch)
        return branch_undo(project, &journal);
    write_lock_host(project);
    if (found < 0 || reverse_edits(project, &journal, &changes) < 0 ||
        merge_changes(project, &project->host, &changes, false, &edits) < 0 ||
        reverse_baseline(project, &journal, &files) < 0)
        return -1;
    changes_report(project, &changes);
    return write_to_host(project, &edits, &files, journal.new_head);
}
