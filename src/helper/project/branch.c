/* Turns a sandbox's work into a new branch of the host's repository.
 *
 * The sandbox's objects are never copied in. They are indexed in a scratch directory, and each
 * commit is then built again from what it changed. That checks every path, and puts the commits of
 * a subdirectory back in their place. An ordinary commit comes out with the same id.
 *
 * A last commit brings each path that the work has touched to the version that a diff stands for.
 * So the branch's tip has nothing that the diff hides, and none of the user's own uncommitted files
 * that the sandbox left alone. */
#include "helper/project/branch.h"

#include <git2/sys/repository.h>

#include "archive/git_layout.h"
#include "archive/remove.h"
#include "helper/project/changes.h"
#include "helper/project/sandbox_git.h"
#include "os/fd.h"
#include "worktree/project_layout.h"

#define MAX_COMMITS 10000
#define OBJECT_COST (4 * KIB) /* each is a file */
#define INCOMING "incoming"   /* in the project directory, which is the current one */

/* A commit in the sandbox, and its counterpart on the host. Both are zero for "no commit". */
struct mapped {
    git_oid theirs, ours;
};

struct branching {
    struct project *project;
    struct host_repo *repo;
    git_repository *incoming; /* the sandbox's new objects, over the host's */
    char *prefix;
    struct mapped base;
    struct map commits; /* of struct mapped, by the sandbox's id */
    struct map touched; /* the paths for the last commit */
    struct buffer touched_list;
    uint64_t count, bytes;
};

static int fail_to(struct branching *branching, const char *what)
{
    if (branching->project->err.code)
        return -1;
    return fail(&branching->project->err, ERR_UNAVAILABLE,
                "No branch was made. Cannot %s: %.400s. An apply without a branch may still work.",
                what, git_last_message());
}

/* Receiving */

struct receiving {
    git_indexer *indexer;
    git_indexer_progress progress;
    git_oid *head;
};

static int receive_chunk(void *ctx, uint64_t offset, const char *bytes, size_t length)
{
    struct receiving *receiving = ctx;
    size_t skipped = offset == 0 ? HEX_SIZE + 1 : 0;
    if (length <= skipped || (skipped && git_oid_fromstr(receiving->head, bytes) < 0))
        return -1;
    return git_indexer_append(receiving->indexer, bytes + skipped, length - skipped,
                              &receiving->progress);
}

static int receive_pack(struct project *project, git_indexer *indexer, git_oid *head)
{
    struct receiving receiving = { indexer, .head = head };
    if (sandbox_git_run(project, GIT_COMMITS, receive_chunk, &receiving) < 0)
        return -1;
    return receiving.progress.total_objects > 0 ? git_indexer_commit(indexer, &receiving.progress)
                                                : 0;
}

static int receive_commits(struct branching *branching, git_oid *head)
{
    struct project *project = branching->project;
    auto_free char *objects = path_join(branching->repo->common_dir, "objects");
    git_indexer *indexer;
    git_odb *odb;
    tree_remove(project->dir, INCOMING, NULL);
    mkdirat(project->dir, INCOMING, 0700);
    mkdirat(project->dir, INCOMING "/pack", 0700);
    if (git_indexer_new(&indexer, INCOMING "/pack", 0, NULL, NULL) < 0 ||
        receive_pack(project, indexer, head) < 0 || git_odb_open(&odb, INCOMING) < 0 ||
        git_odb_add_disk_alternate(odb, objects) < 0 ||
        git_repository_wrap_odb(&branching->incoming, odb) < 0)
        return fail_to(branching, "read the sandbox's commits");
    return 0;
}

/* Building trees */

static void touch(struct branching *branching, const char *path)
{
    if (map_get_text(&branching->touched, path))
        return;
    char *copy = xstrdup(path);
    map_put_text(&branching->touched, copy, copy);
    array_add(&branching->touched_list, copy);
}

/* The sandbox has only what a filter made, so committing that could store a secret unencrypted, or
 * a large file outside Git LFS. */
static void check_path(struct branching *branching, const char *path, const char *in_repo)
{
    struct project *project = branching->project;
    auto_free char *copy = xstrdup(path), *unused = NULL;
    const char *reason = NULL;
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));)
        if (git_is_dot_git(name) || !*name || streq(name, ".") || streq(name, ".."))
            reason = "git would not check out a file of that name";
    if (!reason && rules_repo_of(&project->rules, path, &unused) != branching->repo)
        reason = "it is in a submodule, which a branch of this repository cannot change";
    if (!reason && (host_repo_has_attribute(branching->repo, in_repo, "filter") ||
                    host_repo_has_attribute(branching->repo, in_repo, "working-tree-encoding")))
        reason = "git stores it through a filter, such as Git LFS, or in another encoding";
    if (reason && !map_get_text(&branching->touched, path))
        path_list_add(&project->conflicts, path, reason);
}

static int tree_of(git_repository *repository, const git_oid *id, git_tree **tree)
{
    auto_git(commit) *commit = NULL;
    if (git_oid_is_zero(id))
        return 0;
    return git_commit_lookup(&commit, repository, id) < 0 ? -1 : git_commit_tree(tree, commit);
}

/* Removals come first, since a file may take the place of a directory. */
static int update_tree(git_repository *repository, git_tree **tree, const struct buffer *updates)
{
    static const git_tree_update_t order[] = { GIT_TREE_UPDATE_REMOVE, GIT_TREE_UPDATE_UPSERT };
    for (size_t i = 0; i < ARRAY_LEN(order); i++) {
        auto_buffer struct buffer some = { 0 };
        array_each (const git_tree_update, update, updates)
            if (update->action == order[i])
                array_add(&some, *update);
        auto_git(tree) *old = *tree;
        git_oid id;
        *tree = NULL;
        if (git_tree_create_updated(&id, repository, old, array_count(&some, git_tree_update),
                                    (const git_tree_update *)some.data) < 0 ||
            git_tree_lookup(tree, repository, &id) < 0)
            return -1;
    }
    return 0;
}

/* A small pack can stand for any amount, so what is written to the host is counted. */
static int count_bytes(struct branching *branching, uint64_t bytes)
{
    branching->bytes += bytes;
    if (branching->bytes > branching->project->log.limit)
        return fail(&branching->project->err, ERR_LIMIT,
                    "No branch was made, as the commits exceed the sandbox's disk limit. Squash "
                    "them first.");
    return 0;
}

static int copy_blob(struct branching *branching, const git_oid *id)
{
    auto_git(blob) *blob = NULL;
    git_oid written;
    if (git_blob_lookup(&blob, branching->incoming, id) < 0 ||
        count_bytes(branching, git_blob_rawsize(blob)) < 0)
        return -1;
    return git_blob_create_from_buffer(&written, branching->repo->repository,
                                       git_blob_rawcontent(blob), git_blob_rawsize(blob));
}

static int add_delta(struct branching *branching, const git_diff_delta *delta,
                     struct buffer *updates)
{
    const git_diff_file *file = &delta->new_file;
    bool is_deleted = delta->status == GIT_DELTA_DELETED;
    git_tree_update update = { is_deleted ? GIT_TREE_UPDATE_REMOVE : GIT_TREE_UPDATE_UPSERT,
                               file->id, file->mode,
                               xasprintf("%s%s", branching->prefix, file->path) };
    check_path(branching, file->path, update.path);
    touch(branching, file->path);
    array_add(updates, update);
    if (file->mode == GIT_FILEMODE_COMMIT || delta->old_file.mode == GIT_FILEMODE_COMMIT)
        path_list_add(&branching->project->conflicts, file->path,
                      "it is a submodule's commit, which no diff shows; the user can set that");
    if (count_bytes(branching, OBJECT_COST + strlen(update.path)) < 0)
        return -1;
    if (is_deleted || branching->project->conflicts.count > 0)
        return 0;
    return copy_blob(branching, &file->id);
}

/* The sandbox's view of a host commit's tree. */
static int project_tree(struct branching *branching, const git_tree *whole, git_tree **out)
{
    auto_git(tree_entry) *entry = NULL;
    if (!whole ||
        (*branching->prefix && git_tree_entry_bypath(&entry, whole, branching->prefix) < 0))
        return 0;
    return git_tree_lookup(out, branching->incoming,
                           entry ? git_tree_entry_id(entry) : git_tree_id(whole));
}

/* Builds on the host the tree of a commit in the sandbox, from the tree of its first parent. */
static int rebuild_tree(struct branching *branching, const git_commit *commit, git_tree **tree)
{
    auto_git(tree) *old = NULL;
    auto_git(tree) *new = NULL;
    auto_git(diff) *diff = NULL;
    auto_buffer struct buffer updates = { 0 };
    if (project_tree(branching, *tree, &old) < 0 || git_commit_tree(&new, commit) < 0 ||
        git_diff_tree_to_tree(&diff, branching->incoming, old, new, NULL) < 0)
        return -1;
    for (size_t i = 0; i < git_diff_num_deltas(diff); i++)
        if (add_delta(branching, git_diff_get_delta(diff, i), &updates) < 0)
            return -1;
    if (write_check_conflicts(branching->project) < 0)
        return -1;
    return update_tree(branching->repo->repository, tree, &updates);
}

/* Building commits */

static const struct mapped *remember(struct branching *branching, git_oid theirs, git_oid ours)
{
    struct mapped *mapped = xmalloc(sizeof *mapped);
    *mapped = (struct mapped){ theirs, ours };
    map_put(&branching->commits, &mapped->theirs, OID_SIZE, mapped);
    return mapped;
}

static int create_commit(struct branching *branching, const git_signature *author,
                         const git_signature *committer, const char *encoding, const char *message,
                         const git_tree *tree, const struct buffer *parent_ids, git_oid *id)
{
    git_repository *repository = branching->repo->repository;
    auto_buffer struct buffer parents = { 0 };
    array_each (const git_oid, parent_id, parent_ids) {
        git_commit *parent;
        if (git_oid_is_zero(parent_id))
            continue;
        if (git_commit_lookup(&parent, repository, parent_id) < 0)
            return -1;
        buffer_append(&parents, &parent, sizeof(void *));
    }
    branching->count++;
    if (count_bytes(branching, OBJECT_COST + strlen(message) + strlen(author->name) +
                                   strlen(author->email) + strlen(committer->name) +
                                   strlen(committer->email) +
                                   git_tree_entrycount(tree) * HEX_SIZE) < 0)
        return -1;
    return git_commit_create(id, repository, NULL, author, committer, encoding, message, tree,
                             parents.length / sizeof(void *), (void *)parents.data);
}

/* A commit without a parent, as after `git commit --amend` in a subdirectory, goes on the base. */
static int rebuild_commit(struct branching *branching, const git_commit *commit)
{
    auto_buffer struct buffer parents = { 0 };
    for (unsigned i = 0; i < git_commit_parentcount(commit); i++) {
        const struct mapped *parent =
            map_get(&branching->commits, git_commit_parent_id(commit, i), OID_SIZE);
        array_add(&parents, parent->ours);
    }
    if (parents.length == 0)
        array_add(&parents, branching->base.ours);

    auto_git(tree) *tree = NULL;
    git_oid id;
    if (tree_of(branching->repo->repository, (const git_oid *)parents.data, &tree) < 0 ||
        rebuild_tree(branching, commit, &tree) < 0 ||
        create_commit(branching, git_commit_author(commit), git_commit_committer(commit),
                      git_commit_message_encoding(commit), git_commit_message_raw(commit), tree,
                      &parents, &id) < 0)
        return -1;
    remember(branching, *git_commit_id(commit), id);
    return 0;
}

static bool is_mapped(struct branching *branching, const git_oid *id)
{
    auto_git(commit) *commit = NULL;
    if (map_get(&branching->commits, id, OID_SIZE))
        return true;
    return !*branching->prefix &&
           git_commit_lookup(&commit, branching->repo->repository, id) == 0 &&
           remember(branching, *id, *id);
}

/* Rebuilds parents before their children. */
static int rebuild_history(struct branching *branching, const git_oid *head)
{
    auto_buffer struct buffer stack = { 0 };
    array_add(&stack, *head);
    while (stack.length > 0) {
        size_t length = stack.length;
        git_oid id = *(git_oid *)(stack.data + length - sizeof id);
        auto_git(commit) *commit = NULL;
        if (!is_mapped(branching, &id) && git_commit_lookup(&commit, branching->incoming, &id) < 0)
            return -1;
        for (unsigned i = 0; commit && i < git_commit_parentcount(commit); i++)
            if (!is_mapped(branching, git_commit_parent_id(commit, i)))
                array_add(&stack, *git_commit_parent_id(commit, i));
        if (branching->count + array_count(&stack, git_oid) > MAX_COMMITS)
            return fail(&branching->project->err, ERR_LIMIT,
                        "No branch was made, as there are over %d new commits. Squash them first.",
                        MAX_COMMITS);
        if (stack.length > length)
            continue;
        if (commit && rebuild_commit(branching, commit) < 0)
            return -1;
        buffer_truncate(&stack, length - sizeof id);
    }
    return 0;
}

/* The last commit */

static int store_file(struct branching *branching, const struct file *file, const char *in_repo,
                      git_oid *id)
{
    git_repository *repository = branching->repo->repository;
    auto_buffer struct buffer text = { 0 };
    auto_git(filter_list) *filters = NULL;
    auto_git_buf converted = { 0 };
    if (log_load(&branching->project->log, file, &text) < 0 ||
        (file->mode != MODE_LINK &&
         git_filter_list_load(&filters, repository, NULL, in_repo, GIT_FILTER_TO_ODB,
                              GIT_FILTER_ALLOW_UNSAFE) < 0))
        return -1;
    if (!filters)
        return git_blob_create_from_buffer(id, repository, text.data, text.length);
    if (git_filter_list_apply_to_buffer(&converted, filters, text.data, text.length) < 0)
        return -1;
    return git_blob_create_from_buffer(id, repository, converted.ptr, converted.size);
}

static git_tree_entry *file_in(const git_tree *tree, const char *path)
{
    git_tree_entry *entry = NULL;
    if (!tree || git_tree_entry_bypath(&entry, tree, path) < 0 ||
        git_tree_entry_type(entry) != GIT_OBJECT_TREE)
        return entry;
    git_tree_entry_free(entry);
    return NULL;
}

/* `file` is NULL for a path that a diff does not cover, which goes back to what the base has. */
static int add_final_version(struct branching *branching, const char *path, const struct file *file,
                             const git_tree *base, const git_tree *tip, struct buffer *updates)
{
    git_tree_update update = { GIT_TREE_UPDATE_REMOVE,
                               .path = xasprintf("%s%s", branching->prefix, path) };
    auto_git(tree_entry) *in_base = file_in(base, update.path);
    auto_git(tree_entry) *in_tip = file_in(tip, update.path);
    if (file && file_exists(file)) {
        update.action = GIT_TREE_UPDATE_UPSERT;
        update.filemode = file->mode;
        if (file->mode != MODE_LINK && !host_flag(branching->repo, "core.filemode", true))
            update.filemode =
                in_tip && git_tree_entry_filemode(in_tip) == GIT_FILEMODE_BLOB_EXECUTABLE
                    ? GIT_FILEMODE_BLOB_EXECUTABLE
                    : GIT_FILEMODE_BLOB;
        if (store_file(branching, file, update.path, &update.id) < 0)
            return -1;
    } else if (!file && in_base) {
        update = (git_tree_update){ GIT_TREE_UPDATE_UPSERT, *git_tree_entry_id(in_base),
                                    git_tree_entry_filemode(in_base), update.path };
    }
    if (update.action == GIT_TREE_UPDATE_UPSERT || in_tip)
        array_add(updates, update);
    return 0;
}

/* Maps each path that the sandbox has changed, now or in an earlier apply, to its version. */
static void find_work(struct branching *branching, const struct buffer *files, struct map *work)
{
    const struct baseline *baseline = &branching->project->baseline;
    auto_buffer struct buffer paths = { 0 };
    for (size_t i = 0; i < baseline->count; i++)
        if (baseline->entries[i].was_applied && !baseline->entries[i].is_replaced)
            array_add(&paths, baseline->entries[i].file->path);
    array_each (struct file, file, files) {
        map_put_text(work, file->path, file);
        array_add(&paths, file->path);
    }
    array_each (const char *, path, &paths) {
        auto_free char *in_repo = xasprintf("%s%s", branching->prefix, *path);
        check_path(branching, *path, in_repo);
        touch(branching, *path);
    }
}

/* HEAD may also have been moved to commits that the host has already. */
static int touch_differences(struct branching *branching, git_tree *base, git_tree *tip)
{
    auto_git(diff) *diff = NULL;
    if ((base || tip) &&
        git_diff_tree_to_tree(&diff, branching->repo->repository, base, tip, NULL) < 0)
        return -1;
    for (size_t i = 0; diff && i < git_diff_num_deltas(diff); i++)
        touch(branching, git_diff_get_delta(diff, i)->new_file.path + strlen(branching->prefix));
    return 0;
}

static int commit_the_rest(struct branching *branching, const struct map *work, git_oid *tip)
{
    git_repository *repository = branching->repo->repository;
    auto_git(tree) *base = NULL;
    auto_git(tree) *tree = NULL;
    auto_buffer struct buffer updates = { 0 }, parents = { 0 };
    if (tree_of(repository, &branching->base.ours, &base) < 0 ||
        tree_of(repository, tip, &tree) < 0 || touch_differences(branching, base, tree) < 0)
        return -1;
    array_each (const char *, path, &branching->touched_list) {
        const struct baseline_entry *entry = baseline_find(&branching->project->baseline, *path);
        const struct file *file = map_get_text(work, *path) ?: entry ? entry->file : NULL;
        if (add_final_version(branching, *path, file, base, tree, &updates) < 0)
            return -1;
    }
    git_oid before = tree ? *git_tree_id(tree) : (git_oid){ 0 };
    if (updates.length > 0 && update_tree(repository, &tree, &updates) < 0)
        return -1;
    if (!tree || git_oid_equal(&before, git_tree_id(tree)))
        return 0;

    git_signature *user;
    array_add(&parents, *tip);
    if (git_signature_now(&user, host_setting(branching->repo, "user.name") ?: "sandpit",
                          host_setting(branching->repo, "user.email") ?: "sandpit@localhost") < 0)
        return -1;
    return create_commit(branching, user, user, NULL, "Uncommitted work from the sandbox\n", tree,
                         &parents, tip);
}

/* The branch */

static int open_repository(struct project *project, struct host_repo **repo)
{
    *repo = rules_repo_at(&project->rules, "");
    if (*repo && (*repo)->repository && host_repo_index(*repo))
        return 0;
    return fail(&project->err, ERR_INVALID_ARGUMENT,
                "A branch needs a git repository, and %.300s %s%.300s. Apply without a branch.",
                project->rules.root, *repo ? "cannot be read as one: " : "is not in one",
                *repo ? (*repo)->problem : "");
}

static int check_name(struct branching *branching, const char *name, const char *ref)
{
    struct project *project = branching->project;
    int is_valid = 0;
    git_oid id;
    if (git_branch_name_is_valid(&is_valid, name) < 0 || !is_valid)
        return fail(&project->err, ERR_INVALID_ARGUMENT,
                    "'%.200s' cannot be the name of a branch. Choose one like fix-login.", name);
    auto_git(reference) *head = NULL;
    bool is_current = git_reference_lookup(&head, branching->repo->repository, "HEAD") == 0 &&
                      streq(git_reference_symbolic_target(head) ?: "", ref);
    if (is_current || git_reference_name_to_id(&id, branching->repo->repository, ref) == 0)
        return fail(&project->err, ERR_CONFLICT,
                    "The host has a branch '%.200s' already. Choose a new name.", name);
    return 0;
}

static int build(struct branching *branching, const struct buffer *changes, git_oid *tip)
{
    struct buffer files = { 0 };
    struct map work = { 0 };
    git_oid head = branching->base.theirs;
    changes_to_files(changes, true, &files);
    find_work(branching, &files, &work);
    remember(branching, branching->base.theirs, branching->base.ours);
    if (write_check_conflicts(branching->project) < 0 || receive_commits(branching, &head) < 0)
        return -1;
    if (rebuild_history(branching, &head) < 0)
        return fail_to(branching, "rebuild the sandbox's commits");
    *tip = ((const struct mapped *)map_get(&branching->commits, &head, OID_SIZE))->ours;
    return commit_the_rest(branching, &work, tip) < 0 ? fail_to(branching, "commit the changes")
                                                      : 0;
}

int project_branch(struct project *project)
{
    const char *name = json_get_string(project->job, "branch", "");
    auto_free char *ref = xasprintf("refs/heads/%s", name);
    struct branching branching = { project, .prefix = rules_prefix(&project->rules) };
    struct buffer changes = { 0 };
    git_oid tip;
    git_oid_fromstrp(&branching.base.ours, json_get_string(project->job, "commit", "0"));
    git_oid_fromstrp(&branching.base.theirs, json_get_string(project->job, "sandbox_commit", "0"));
    if (open_repository(project, &branching.repo) < 0 || check_name(&branching, name, ref) < 0 ||
        changes_select(project, &project->sandbox, &changes) < 0 ||
        sandbox_git_report_other_work(project) < 0)
        return -1;
    int result = build(&branching, &changes, &tip);
    tree_remove(project->dir, INCOMING, NULL);
    if (result < 0 || git_oid_equal(&tip, &branching.base.ours))
        return result;

    auto_git(reference) *created = NULL;
    if (git_reference_create(&created, branching.repo->repository, ref, &tip, false,
                             "branch: Created by sandpit") < 0)
        return fail_to(&branching, "create the branch");
    json_set_string(project->report, "branch", name);
    json_set_string(project->report, "commit", git_oid_tostr_s(&tip));
    json_set_count(project->report, "commits", branching.count);
    return journal_write(project, PROJECT_UNDO,
                         &(struct journal){ .branch = name, .commit = git_oid_tostr_s(&tip) });
}

int branch_undo(struct project *project, const struct journal *journal)
{
    struct host_repo *repo;
    auto_git(reference) *branch = NULL;
    if (open_repository(project, &repo) < 0)
        return -1;
    if (git_branch_lookup(&branch, repo->repository, journal->branch, GIT_BRANCH_LOCAL) == 0 &&
        (!git_reference_target(branch) ||
         git_oid_streq(git_reference_target(branch), journal->commit) != 0 ||
         git_branch_is_checked_out(branch) != 0 || git_reference_delete(branch) < 0))
        return fail(&project->err, ERR_CONFLICT,
                    "The last apply made the branch '%.200s', which has moved or is checked out. "
                    "Delete it with git if you no longer want it.",
                    journal->branch);
    json_set_string(project->report, "branch", journal->branch);
    unlinkat(project->dir, PROJECT_UNDO, 0);
    return 0;
}
