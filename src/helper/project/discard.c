#include "helper/project/discard.h"

#include "archive/format.h"
#include "base/text.h"

#define MAX_COMPARED (64 * MIB)
#define MAX_LFS_POINTER 1024
#define LFS_POINTER "version https://git-lfs.github.com/spec/"

/* Lines from `start` up to `end`, counted in halves so that the gap between two lines has a place.
 */
struct range {
    int start, end;
};

struct hunk {
    struct range old, new;
};

/* The versions of one file. Each text is empty if the file is absent. */
struct versions {
    struct buffer users;  /* as it last came from the user */
    struct buffer now;    /* on the host, which may also have changes that were applied */
    struct buffer merged; /* as it would become */
};

static struct range range_of(int start, int lines)
{
    return lines > 0 ? (struct range){ 2 * start, 2 * (start + lines - 1) + 1 }
                     : (struct range){ 2 * start + 1, 2 * start + 2 };
}

static int add_hunk(const git_diff_delta *delta, const git_diff_hunk *found, void *hunks)
{
    struct hunk hunk = { range_of(found->old_start, found->old_lines),
                         range_of(found->new_start, found->new_lines) };
    array_add(hunks, hunk);
    return 0;
}

/* Line ends are ignored, since git may convert them at a checkout. */
static struct buffer hunks_between(const struct buffer *old, const struct buffer *new)
{
    struct buffer hunks = { 0 };
    git_diff_options options = { GIT_DIFF_OPTIONS_VERSION,
                                 GIT_DIFF_FORCE_TEXT | GIT_DIFF_IGNORE_WHITESPACE_EOL };
    git_diff_buffers(buffer_text(old), old->length, NULL, buffer_text(new), new->length, NULL,
                     &options, NULL, NULL, add_hunk, NULL, &hunks);
    return hunks;
}

static int by_overlap(const void *key, const void *item)
{
    const struct range *range = key, *other = &((const struct hunk *)item)->old;
    return (range->start >= other->end) - (range->end <= other->start);
}

static bool touches(const struct buffer *hunks, struct range range)
{
    return hunks->length > 0 && bsearch(&range, hunks->data, array_count(hunks, struct hunk),
                                        sizeof(struct hunk), by_overlap);
}

/* Whether some place that the user changed goes back to exactly what git has stored. Changing the
 * user's new lines in any other way is ordinary work. */
static bool reverts_to(const struct buffer *stored, const struct versions *file)
{
    auto_buffer struct buffer by_user = hunks_between(stored, &file->users);
    if (by_user.length == 0)
        return false;
    auto_buffer struct buffer before = hunks_between(stored, &file->now);
    auto_buffer struct buffer after = hunks_between(stored, &file->merged);
    auto_buffer struct buffer by_apply = hunks_between(&file->now, &file->merged);
    array_each (const struct hunk, hunk, &before)
        if (touches(&by_user, hunk->old) && !touches(&after, hunk->old) &&
            (after.length == 0 || touches(&by_apply, hunk->new)))
            return true;
    return false;
}

static bool differ(const struct buffer *a, const struct buffer *b)
{
    auto_buffer struct buffer hunks = hunks_between(a, b);
    return hunks.length > 0;
}

/* One version that git has: in HEAD, or in the index. */
struct stored {
    bool exists;
    git_oid id;
    struct buffer text;
};

static void stored_clear(struct stored *stored)
{
    buffer_clear(&stored->text);
}
#define auto_stored __attribute__((cleanup(stored_clear)))

static struct stored load_stored(const struct host_repo *repo, const git_oid *id)
{
    struct stored stored = { 0 };
    auto_git(blob) *blob = NULL;
    if (!id)
        return stored;
    stored.exists = true;
    stored.id = *id;
    if (git_blob_lookup(&blob, repo->repository, id) == 0 && git_blob_rawsize(blob) <= MAX_COMPARED)
        buffer_append(&stored.text, git_blob_rawcontent(blob), git_blob_rawsize(blob));
    return stored;
}

static git_tree_entry *entry_in_head(const struct host_repo *repo, const char *path)
{
    static const struct host_repo *cached_for;
    static git_tree *tree;
    if (cached_for != repo) {
        auto_git(commit) *head = host_repo_head(repo);
        git_tree_free(tree);
        tree = NULL;
        if (head)
            git_commit_tree(&tree, head);
        cached_for = repo;
    }
    git_tree_entry *entry = NULL;
    if (tree)
        git_tree_entry_bypath(&entry, tree, path);
    return entry;
}

/* A filter such as Git LFS makes a file differ from its blob. The index shows that it is clean. */
static bool is_clean(const git_index_entry *indexed, const struct stored *head,
                     const struct file_status *status)
{
    return indexed && head->exists && git_oid_equal(&indexed->id, &head->id) &&
           indexed->file_size == (uint32_t)status->size &&
           (uint64_t)indexed->mtime.seconds * NS_PER_S + indexed->mtime.nanoseconds ==
               status->mtime_ns;
}

static int load_versions(struct log *log, const struct file *users, const struct edit *edit,
                         struct versions *out)
{
    const struct file *files[] = { users, &edit->old, &edit->new };
    struct buffer *texts[] = { &out->users, &out->now, &out->merged };
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        if (files[i]->size > MAX_COMPARED)
            buffer_puts(texts[i], git_oid_tostr_s(&files[i]->id));
        else if (log_load(log, files[i], texts[i]) < 0)
            return -1;
    }
    return 0;
}

static void versions_clear(struct versions *file)
{
    buffer_clear(&file->users);
    buffer_clear(&file->now);
    buffer_clear(&file->merged);
}

static const char *check_content(struct host_repo *repo, const char *path, const struct edit *edit,
                                 const struct stored *head, const struct versions *file)
{
    static const char reverts[] = "it would revert changes that the user has not committed";
    if (!file_exists(&edit->old))
        return head->exists && !differ(&head->text, &file->merged)
                   ? "it would bring back a file whose deletion the user has not committed"
                   : NULL;
    if (head->exists && (!differ(&head->text, &file->users) || !differ(&head->text, &file->now)))
        return NULL;
    const git_index_entry *indexed = git_index_get_bypath(host_repo_index(repo), path, 0);
    if (is_clean(indexed, head, &edit->status))
        return NULL;
    if (!file_exists(&edit->new))
        return "it would delete work that the user has not committed";
    if (head->exists && reverts_to(&head->text, file))
        return reverts;
    if (!indexed || (head->exists && git_oid_equal(&indexed->id, &head->id)))
        return NULL;
    auto_stored struct stored staged = load_stored(repo, &indexed->id);
    return reverts_to(&staged.text, file) ? reverts : NULL;
}

static bool is_lfs_pointer(struct log *log, const struct file *file)
{
    auto_buffer struct buffer text = { 0 };
    return file->size < MAX_LFS_POINTER && log_load(log, file, &text) == 0 &&
           starts_with(text.data, LFS_POINTER);
}

const char *discard_check(struct project *project, const struct edit *edit)
{
    if (file_exists(&edit->old) && is_lfs_pointer(&project->log, &edit->new) &&
        !is_lfs_pointer(&project->log, &edit->old))
        return "it would replace the content with a Git LFS pointer, as git does in the sandbox";

    auto_free char *path = NULL;
    struct host_repo *repo = rules_repo_of(&project->rules, edit->old.path, &path);
    const struct baseline_entry *entry = baseline_find(&project->baseline, edit->old.path);
    struct file users = entry && entry->users ? *entry->users : (struct file){ 0 };
    /* What the sandbox itself once applied, it may take back. */
    bool is_own = entry && entry->was_applied && file_exists(&users) != file_exists(&edit->old);
    if (!repo || !repo->repository || edit->is_moved || is_own)
        return NULL;

    auto_git(tree_entry) *committed = entry_in_head(repo, path);
    const git_oid *id = committed ? git_tree_entry_id(committed) : NULL;
    if (file_exists(&edit->old)
            ? id && (git_oid_equal(id, &edit->old.id) || git_oid_equal(id, &users.id))
            : !id)
        return NULL;

    __attribute__((cleanup(versions_clear))) struct versions file = { 0 };
    auto_stored struct stored head = load_stored(repo, id);
    if (load_versions(&project->log, &users, edit, &file) < 0)
        return NULL;
    return check_content(repo, path, edit, &head, &file);
}
