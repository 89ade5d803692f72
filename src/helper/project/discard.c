#include "helper/project/discard.h"

#include <ctype.h>

#include "archive/format.h"
#include "base/text.h"
#include "helper/project/sandbox_git.h"

#define MAX_COMPARED (64 * MIB)
/* With no sign that git took the work back, it takes this many lost lines to count. */
#define SUBSTANTIAL_LINES 3

#define REVERTS "it would revert changes that the user has not committed"
#define REVERTS_PULLED \
    "it would revert the user's newer edits, which git in the sandbox takes for uncommitted ones"

/* Comparing two texts */

/* Lines from `start` up to `end`, counted in halves so that the gap between two lines has a place.
 */
struct range {
    int start, end;
};

struct edits {
    struct buffer ranges; /* of the old text, in order */
    struct buffer added;  /* the new lines that are not blank, trimmed */
};

static void edits_clear(struct edits *edits)
{
    buffer_clear(&edits->ranges);
    buffer_clear(&edits->added);
}
#define auto_edits __attribute__((cleanup(edits_clear)))

static int add_hunk(const git_diff_delta *delta, const git_diff_hunk *hunk, void *edits)
{
    int start = 2 * hunk->old_start;
    struct range range = { start + 1, start + 2 };
    if (hunk->old_lines > 0)
        range = (struct range){ start, start + 2 * hunk->old_lines - 1 };
    array_add(&((struct edits *)edits)->ranges, range);
    return 0;
}

static int add_line(const git_diff_delta *delta, const git_diff_hunk *hunk,
                    const git_diff_line *line, void *edits)
{
    auto_free char *text = xstrndup(line->content, line->content_len);
    auto_free char *trimmed = trim_whitespace(text);
    if (line->origin == GIT_DIFF_LINE_ADDITION && *trimmed)
        buffer_printf(&((struct edits *)edits)->added, "%s\n", trimmed);
    return 0;
}

/* Line ends are ignored, since git may convert them at a checkout. */
static struct edits edits_between(const struct buffer *old, const struct buffer *new)
{
    struct edits edits = { 0 };
    git_diff_options options = { GIT_DIFF_OPTIONS_VERSION,
                                 GIT_DIFF_FORCE_TEXT | GIT_DIFF_IGNORE_WHITESPACE_EOL };
    git_diff_buffers(buffer_text(old), old->length, NULL, buffer_text(new), new->length, NULL,
                     &options, NULL, NULL, add_hunk, add_line, &edits);
    return edits;
}

static bool differ(const struct buffer *a, const struct buffer *b)
{
    auto_edits struct edits edits = edits_between(a, b);
    return edits.ranges.length > 0;
}

static int by_overlap(const void *key, const void *item)
{
    const struct range *range = key, *other = item;
    return (range->start >= other->end) - (range->end <= other->start);
}

static bool overlap(const struct edits *a, const struct edits *b)
{
    array_each (const struct range, range, &a->ranges)
        if (b->ranges.length > 0 &&
            bsearch(range, b->ranges.data, array_count(&b->ranges, struct range), sizeof *range,
                    by_overlap))
            return true;
    return false;
}

/* These return the length of the unit that starts here, or 0. A line such as "}" says nothing. */
typedef size_t unit_fn(const char *text);

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] & 0x80)
        length++;
    return length;
}

static size_t line_length(const char *text)
{
    size_t length = strcspn(text, "\n");
    return length > strlen("});") ? length : 0;
}

struct survival {
    size_t total, kept;
};

/* How many of the distinct lines or words of `old` are in `new` too. */
static struct survival survival_of(unit_fn *unit, const struct buffer *old,
                                   const struct buffer *new)
{
    auto_map struct map in_old = { 0 }, in_new = { 0 };
    size_t kept = 0, length;
    for (const char *at = buffer_text(new); *at; at += MAX(length, 1))
        if ((length = unit(at)) > 0)
            map_put(&in_new, at, length, &in_new);
    for (const char *at = buffer_text(old); *at; at += MAX(length, 1)) {
        if ((length = unit(at)) == 0 || map_get(&in_old, at, length))
            continue;
        map_put(&in_old, at, length, &in_old);
        if (map_get(&in_new, at, length))
            kept++;
    }
    return (struct survival){ in_old.count, kept };
}

/* Checking one change */

/* A version that git has: in a commit, or in the index. */
struct stored {
    bool exists;
    git_oid id;
    uint32_t mode;
};

/* The lines that all the changes add, which are collected when they are first needed. */
struct additions {
    const struct buffer *changes;
    bool are_collected;
    struct map lines;
};

struct check {
    struct project *project;
    const struct change *change;
    struct additions *additions;
    struct host_repo *repo;
    char *path;        /* in that repository */
    struct file users; /* the version that last came from the user */
    struct file host;  /* as it is now */
    struct file_status status;
    struct buffer users_text, host_text, new_text;
};

static void check_clear(struct check *check)
{
    free(check->path);
    buffer_clear(&check->users_text);
    buffer_clear(&check->host_text);
    buffer_clear(&check->new_text);
}

/* `revision` is HEAD or a commit's id. */
static struct stored stored_in(const struct check *check, const char *revision)
{
    static struct map trees;
    auto_free char *name = xasprintf("%s^{tree}", revision);
    auto_free char *key = xasprintf("%s %s", name, check->repo->top);
    git_object *tree = map_get_text(&trees, key);
    auto_git(tree_entry) *entry = NULL;
    if (!tree && git_revparse_single(&tree, check->repo->repository, name) == 0)
        map_put_text(&trees, xstrdup(key), tree);
    if (!tree || git_tree_entry_bypath(&entry, (git_tree *)tree, check->path) < 0 ||
        git_tree_entry_type(entry) != GIT_OBJECT_BLOB)
        return (struct stored){ 0 };
    return (struct stored){ true, *git_tree_entry_id(entry), git_tree_entry_filemode(entry) };
}

static bool is_version(const struct stored *stored, const struct file *file)
{
    return stored->exists == file_exists(file) &&
           (!stored->exists || git_oid_equal(&stored->id, &file->id));
}

static struct buffer text_of(const struct check *check, const struct stored *stored)
{
    struct buffer text = { 0 };
    auto_git(blob) *blob = NULL;
    if (stored->exists && git_blob_lookup(&blob, check->repo->repository, &stored->id) == 0 &&
        git_blob_rawsize(blob) <= MAX_COMPARED)
        buffer_append(&text, git_blob_rawcontent(blob), git_blob_rawsize(blob));
    return text;
}

static int load(struct log *log, const struct file *file, struct buffer *into)
{
    if (!file_exists(file) || file->size <= MAX_COMPARED)
        return log_load(log, file, into);
    buffer_puts(into, git_oid_tostr_s(&file->id));
    return 0;
}

static void on_host_file(void *ctx, size_t index, const struct file *file,
                         const struct file_status *status)
{
    struct check *check = ctx;
    check->host = *file;
    check->status = *status;
}

static int load_versions(struct check *check)
{
    struct log *log = &check->project->log;
    if (side_read(&check->project->host, &check->change->old.path, 1, on_host_file, check) < 0 ||
        load(log, &check->users, &check->users_text) < 0 ||
        load(log, &check->host, &check->host_text) < 0)
        return -1;
    return load(log, &check->change->new, &check->new_text);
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

static bool git_has_been_there(struct check *check, const struct stored *stored)
{
    struct project *project = check->project;
    const struct change *change = check->change;
    return sandbox_git_has_stash(project) || host_repo_has_object(check->repo, &change->new.id) ||
           (stored->exists && sandbox_git_has_checked_out(project, change->old.path, &stored->id));
}

static void collect_additions(struct additions *additions, struct log *log)
{
    size_t room = MAX_COMPARED;
    additions->are_collected = true;
    array_each (const struct change, change, additions->changes) {
        auto_buffer struct buffer old = { 0 }, new = { 0 };
        if (!file_exists(&change->new) || change->new.size > room ||
            load(log, &change->old, &old) < 0 || load(log, &change->new, &new) < 0)
            continue;
        room -= change->new.size;
        auto_edits struct edits edits = edits_between(&old, &new);
        struct buffer added = buffer_take(&edits.added); /* the map points into it */
        for (const char *line = buffer_text(&added); *line; line += strcspn(line, "\n") + 1)
            map_put(&additions->lines, line, strcspn(line, "\n"), additions);
    }
}

/* Whether the changes add nine tenths of the user's lines somewhere else. */
static bool have_moved(struct check *check, const struct edits *by_user)
{
    struct survival lines = { 0 };
    if (!check->additions->are_collected)
        collect_additions(check->additions, &check->project->log);
    for (const char *line = buffer_text(&by_user->added); *line; line += strcspn(line, "\n") + 1) {
        size_t length = line_length(line);
        lines.total += length > 0;
        lines.kept += length > 0 && map_get(&check->additions->lines, line, length);
    }
    return lines.total >= SUBSTANTIAL_LINES && lines.kept * 10 >= lines.total * 9;
}

/* Whether the new version has lost what the user made of a stored one. */
static bool loses_edits(struct check *check, const struct stored *stored)
{
    auto_buffer struct buffer text = text_of(check, stored);
    auto_edits struct edits by_user = edits_between(&text, &check->users_text);
    auto_edits struct edits by_sandbox = edits_between(&text, &check->new_text);
    if (by_user.ranges.length == 0)
        return false;
    struct survival lines = survival_of(line_length, &by_user.added, &by_sandbox.added);
    struct survival words = survival_of(word_length, &by_user.added, &by_sandbox.added);
    if (lines.kept > 0)
        return false;
    bool are_gone = !overlap(&by_user, &by_sandbox) ||
                    (lines.total >= SUBSTANTIAL_LINES && words.kept * 4 < words.total) ||
                    (words.kept * 3 < words.total * 2 && git_has_been_there(check, stored));
    return are_gone && !have_moved(check, &by_user);
}

static bool may_be_deleted(struct check *check, const struct buffer *committed)
{
    auto_edits struct edits by_user = edits_between(committed, &check->users_text);
    return !memchr(buffer_text(&check->users_text), '\0', check->users_text.length) &&
           have_moved(check, &by_user);
}

static const char *check_uncommitted(struct check *check, const struct stored *head)
{
    const struct file *new = &check->change->new;
    auto_buffer struct buffer text = text_of(check, head);
    if (!file_exists(&check->users))
        return !file_exists(&check->host) && !differ(&text, &check->new_text)
                   ? "it would bring back a file whose deletion the user has not committed"
                   : NULL;
    if (!file_exists(&check->host) ||
        (head->exists && (!differ(&text, &check->users_text) || !differ(&text, &check->host_text))))
        return NULL;

    git_index *index = host_repo_index(check->repo);
    const git_index_entry *indexed = git_index_get_bypath(index, check->path, 0);
    bool is_being_merged = !indexed && git_index_find(NULL, index, check->path) == 0;
    if (is_being_merged || is_clean(indexed, head, &check->status))
        return NULL;
    if (!file_exists(new))
        return may_be_deleted(check, &text)
                   ? NULL
                   : "it would delete work that the user has not committed";
    if (loses_edits(check, head))
        return REVERTS;
    return indexed && loses_edits(check, &(struct stored){ true, indexed->id }) ? REVERTS : NULL;
}

/* A pull leaves the sandbox's HEAD as it was, so git there takes back even committed edits. */
static const char *check_pulled(struct check *check, const struct stored *copied)
{
    const struct file *new = &check->change->new;
    auto_buffer struct buffer text = text_of(check, copied);
    if (!copied->exists || !file_exists(new))
        return !copied->exists && !file_exists(new) && sandbox_git_has_stash(check->project)
                   ? REVERTS_PULLED
                   : NULL;
    if (!file_exists(&check->users))
        return differ(&text, &check->new_text) ? NULL : REVERTS_PULLED;
    return git_has_been_there(check, copied) && loses_edits(check, copied) ? REVERTS_PULLED : NULL;
}

static bool reverts_mode(const struct check *check, const struct stored *head)
{
    const struct file *new = &check->change->new;
    return head->exists && file_exists(&check->users) && check->users.mode != head->mode &&
           new->mode == head->mode &&is_version(head, new) &&
           host_flag(check->repo, "core.filemode", true);
}

/* The sandbox lacks filters, so git there checks out a Git LFS pointer, or the ciphertext. */
static bool is_unfiltered(struct project *project, const struct change *change)
{
    auto_free char *path = NULL;
    struct host_repo *repo = rules_repo_of(&project->rules, change->new.path, &path);
    return file_exists(&change->new) && change->new.size > 0 &&
           host_repo_has_object(repo, &change->new.id) &&
           !(file_exists(&change->old) && host_repo_has_object(repo, &change->old.id)) &&
           host_repo_has_attribute(repo, path, "filter");
}

/* What the sandbox itself has applied, it may take back, though not by stashing it. */
static struct file users_version(struct project *project, const struct file *old)
{
    const struct baseline_entry *entry = baseline_find(&project->baseline, old->path);
    if (!entry || !entry->file->is_applied || sandbox_git_has_stash(project))
        return *old;
    return entry->users ? *entry->users : (struct file){ old->path };
}

/* Goes on to check against the file that HEAD has at this path, if it has one. */
static bool follow_rename(struct check *check, const char *path)
{
    struct check other = { 0 };
    other.repo = rules_repo_of(&check->project->rules, path, &other.path);
    bool is_there = other.repo == check->repo && stored_in(&other, "HEAD").exists;
    free(is_there ? check->path : other.path);
    if (is_there)
        check->path = other.path;
    return is_there;
}

/* Until a rename is committed, HEAD has the file under its earlier name. Returns whether the change
 * takes back a rename that the user made. */
static bool find_in_head(struct check *check)
{
    const struct change *change = check->change;
    const struct baseline_entry *entry = baseline_find(&check->project->baseline, change->old.path);
    const char *origin = entry ? entry->origin : NULL;
    if (stored_in(check, "HEAD").exists || (origin && follow_rename(check, origin)))
        return false;
    return change_is_rename(change) && follow_rename(check, change->new.path) && !origin &&
           file_exists(&check->users);
}

/* Returns the reason for a conflict, or NULL. */
static const char *check_change(struct project *project, const struct change *change,
                                struct additions *additions)
{
    __attribute__((cleanup(check_clear))) struct check check = { project, change, additions };
    if (is_unfiltered(project, change))
        return "it is what git stores, such as a Git LFS pointer, and not the content; git in the "
               "sandbox checks that out, as it lacks the filter";
    check.repo = rules_repo_of(&project->rules, change->old.path, &check.path);
    if (!check.repo || !check.repo->repository)
        return NULL;
    check.users = users_version(project, &change->old);
    if (file_exists(&check.users) != file_exists(&change->old))
        return NULL;
    if (find_in_head(&check))
        return load_versions(&check) == 0 && file_exists(&check.host)
                   ? "it would take back a rename that the user has not committed"
                   : NULL;

    const char *commit = json_get_string(project->job, "commit", NULL);
    struct stored head = stored_in(&check, "HEAD");
    struct stored copied = commit && check.repo == rules_repo_at(&project->rules, "")
                               ? stored_in(&check, commit)
                               : head;
    bool may_be_uncommitted = !is_version(&head, &check.users);
    bool may_be_pulled = !is_version(&copied, &check.users) &&
                         (copied.exists != head.exists || !git_oid_equal(&copied.id, &head.id));
    if (!may_be_uncommitted && !may_be_pulled && !reverts_mode(&check, &head))
        return NULL;
    if (load_versions(&check) < 0 ||
        (!change_is_rename(change) && file_equal(&check.host, &change->new)))
        return NULL;
    if (reverts_mode(&check, &head))
        return REVERTS;
    const char *reason = may_be_uncommitted ? check_uncommitted(&check, &head) : NULL;
    return reason || !may_be_pulled ? reason : check_pulled(&check, &copied);
}

void discard_find(struct project *project, const struct buffer *changes)
{
    struct additions additions = { changes };
    array_each (struct change, change, changes) {
        const char *reason = check_change(project, change, &additions);
        if (reason)
            path_list_add(&project->conflicts, change->new.path, reason);
        change->has_conflict = reason;
    }
}
