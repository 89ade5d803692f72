#include "helper/project/merge.h"

#include "base/text.h"
#include "helper/project/changes.h"

#define MAX_MERGED (64 * MIB)
#define BINARY_SEARCH_BYTES 8000 /* as in git */

/* One file */

static int merge_text(struct log *log, const struct file *const versions[static 3],
                      struct file *merged, const char **conflict)
{
    struct buffer texts[3] = { 0 };
    git_merge_file_input inputs[3];
    int status = 0;
    for (size_t i = 0; i < 3 && status == 0 && !*conflict; i++) {
        if (versions[i]->size > MAX_MERGED)
            *conflict = "both sides changed it, and it is too large to merge";
        else if ((status = log_load(log, versions[i], &texts[i])) == 0 &&
                 memchr(texts[i].data, '\0', MIN(texts[i].length, BINARY_SEARCH_BYTES)))
            *conflict = "both sides changed it, and it is binary";
        inputs[i] =
            (git_merge_file_input){ GIT_MERGE_FILE_INPUT_VERSION, texts[i].data, texts[i].length };
    }
    git_merge_file_result result = { 0 };
    if (status == 0 && !*conflict) {
        if (git_merge_file(&result, &inputs[0], &inputs[1], &inputs[2], NULL) < 0 ||
            !result.automergeable) {
            *conflict = "both sides changed the same lines";
        } else {
            merged->size = result.len;
            status = log_add(log, merged, 0, result.ptr, result.len);
        }
    }
    git_merge_file_result_free(&result);
    for (size_t i = 0; i < 3; i++)
        buffer_clear(&texts[i]);
    return status;
}

static const char *conflict_of_kinds(const struct file *base, const struct file *ours,
                                     const struct file *theirs)
{
    if (!file_exists(base))
        return "both sides added it, and differently";
    if (!file_exists(ours) || !file_exists(theirs))
        return "one side changed it, and the other deleted it";
    if (base->mode == MODE_LINK || ours->mode == MODE_LINK || theirs->mode == MODE_LINK)
        return "both sides changed it, and it is a symlink";
    return NULL;
}

int merge_file(struct log *log, const struct file *base, const struct file *ours,
               const struct file *theirs, struct file *merged, const char **conflict)
{
    *conflict = NULL;
    *merged = file_equal(base, ours) ? *theirs : *ours;
    merged->path = ours->path;
    if (file_equal(base, ours) || file_equal(base, theirs) || file_equal(ours, theirs) ||
        (*conflict = conflict_of_kinds(base, ours, theirs)))
        return 0;

    if (git_oid_equal(&base->id, &ours->id))
        *merged = *theirs;
    merged->path = ours->path;
    merged->mode = ours->mode == base->mode ? theirs->mode : ours->mode;
    if (git_oid_equal(&base->id, &ours->id) || git_oid_equal(&base->id, &theirs->id) ||
        git_oid_equal(&ours->id, &theirs->id))
        return 0;
    return merge_text(log, (const struct file *const[]){ base, ours, theirs }, merged, conflict);
}

/* A set of changes */

struct merging {
    struct project *project;
    struct side *target;
    struct map by_path;
    struct buffer edits;  /* of struct edit * */
    struct buffer unread; /* of the paths of the last of those */
    struct map renames;   /* the target's own, from the old path to the new */
};

static void want(struct merging *merging, const char *path)
{
    if (map_get_text(&merging->by_path, path))
        return;
    struct edit *edit = xzalloc(sizeof *edit);
    map_put_text(&merging->by_path, path, edit);
    buffer_append(&merging->edits, &edit, sizeof(void *));
    array_add(&merging->unread, path);
}

static void on_read(void *ctx, size_t index, const struct file *file,
                    const struct file_status *status)
{
    struct edit *edit = map_get_text(&((struct merging *)ctx)->by_path, file->path);
    *edit = (struct edit){ *file, *file, *status };
}

static int read_wanted(struct merging *merging)
{
    auto_buffer struct buffer paths = buffer_take(&merging->unread);
    return side_read(merging->target, (const char *const *)paths.data, array_count(&paths, char *),
                     on_read, merging);
}

static struct edit *edit_at(const struct merging *merging, const char *path)
{
    return map_get_text(&merging->by_path, path);
}

/* Finding the target's renames takes a scan of it, so that waits until a file is missing there. */
static int find_renames(struct merging *merging, const struct buffer *changes)
{
    bool any_is_missing = false;
    array_each (const struct change, change, changes)
        any_is_missing |=
            file_exists(&change->old) && !file_exists(&edit_at(merging, change->old.path)->old);
    if (!any_is_missing)
        return 0;

    auto_buffer struct buffer own = { 0 };
    if (changes_find(merging->project, merging->target, false, &own) < 0)
        return -1;
    array_each (const struct change, change, &own) {
        if (!change_is_rename(change) || !edit_at(merging, change->old.path))
            continue;
        map_put_text(&merging->renames, change->old.path, (void *)change->new.path);
        want(merging, change->new.path);
    }
    return read_wanted(merging);
}

static const char *conflict_of_place(const struct edit *edit)
{
    if (edit->status.mode == MODE_UNREADABLE)
        return "it cannot be read";
    if (edit->status.mode == MODE_MOUNTED)
        return "a host directory is mounted there";
    return edit->status.mode == MODE_SPECIAL ? "a FIFO, a socket or a device has that name" : NULL;
}

/* `from` is where the target has the file now, and `to` is where it is to be. */
static int merge_into(struct log *log, const struct change *change, struct edit *from,
                      struct edit *to, const char **conflict)
{
    struct file merged;
    if ((*conflict = conflict_of_place(from) ?: conflict_of_place(to)))
        return 0;
    if (merge_file(log, &change->old, &from->new, &change->new, &merged, conflict) < 0)
        return -1;
    if (!*conflict && to != from && file_exists(&to->new) && !file_equal(&to->new, &merged))
        *conflict = "one side renamed a file to it, and the other added it";
    if (*conflict)
        return 0;
    from->new = (struct file){ from->old.path };
    to->new = merged;
    to->new.path = to->old.path;
    to->new.permissions = file_exists(&from->old) ? from->old.permissions : change->new.permissions;
    return 0;
}

static int merge_change(struct merging *merging, const struct change *change, const char **conflict)
{
    const char *renamed = map_get_text(&merging->renames, change->old.path);
    struct edit *from = edit_at(merging, renamed ?: change->old.path);
    struct edit *to = change_is_rename(change) ? edit_at(merging, change->new.path) : from;
    if (renamed && (to != from || !file_exists(&change->new))) {
        *conflict = to != from ? "both sides renamed it, and differently"
                               : "one side renamed it, and the other deleted it";
        return 0;
    }
    if (to != from && !file_exists(&from->new)) {
        if (!file_exists(&to->new)) {
            *conflict = "one side renamed it, and the other deleted it";
            return 0;
        }
        from = to; /* the target has renamed it likewise, and changed it past recognition */
    }
    return merge_into(&merging->project->log, change, from, to, conflict);
}

int merge_changes(struct project *project, struct side *target, const struct buffer *changes,
                  bool follows_renames, struct buffer *edits)
{
    struct merging merging = { project, target };
    array_each (const struct change, change, changes) {
        want(&merging, change->old.path);
        want(&merging, change->new.path);
    }
    if (read_wanted(&merging) < 0 || (follows_renames && find_renames(&merging, changes) < 0))
        return -1;
    array_each (struct change, change, changes) {
        const char *conflict = NULL;
        if (change->has_conflict)
            continue;
        if (merge_change(&merging, change, &conflict) < 0)
            return -1;
        if (conflict)
            path_list_add(&project->conflicts, change->new.path, conflict);
        change->has_conflict = conflict;
    }
    array_each (struct edit *, edit, &merging.edits)
        if (!file_equal(&(*edit)->old, &(*edit)->new))
            array_add(edits, **edit);
    return 0;
}
