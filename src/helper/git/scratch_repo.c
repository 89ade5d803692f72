#include "helper/git/scratch_repo.h"

#include "archive/format.h"
#include "base/memory.h"
#include "base/text.h"
#include "helper/git/network.h"
#include "os/fd.h"
#include "wire/helper_control.h"

#define MAX_BRANCHES_NAMED 12
#define HEADS "refs/heads/"

int git_fail(struct error *err, const char *what)
{
    const git_error *last = git_error_last();
    bool exhausted = last && last->klass == GIT_ERROR_NOMEMORY;
    return fail(
        err, exhausted ? ERR_LIMIT : ERR_UNAVAILABLE,
        "Cannot %s: %.300s. The repository is damaged, unsafe or too large; try another ref.", what,
        git_last_message());
}

void scratch_repo_clear(struct scratch_repo *repo)
{
    git_commit_free(repo->commit);
    git_repository_free(repo->repository);
    git_repository_free(repo->local);
    free(repo->branch);
    free(repo->borrowed_objects);
}

/* Copies the file that marks where a shallow source's history ends. */
static int copy_shallow_list(const struct scratch_repo *repo, struct error *err)
{
    auto_free char *theirs = xasprintf("%sshallow", git_repository_commondir(repo->local));
    auto_free char *ours = xasprintf("%sshallow", git_repository_path(repo->repository));
    auto_buffer struct buffer shallow = { 0 };
    auto_fd int fd =
        read_file_at(AT_FDCWD, theirs, 16 * MIB, &shallow) < 0 ? -1 : creat(ours, 0644);
    return fd >= 0 && write_all(fd, shallow.data, shallow.length) < 0
               ? fail(err, ERR_LIMIT, "Cannot write %s: %m.", ours)
               : 0;
}

/* Like `git clone` of a local path, reuses the source's objects instead of repacking them. */
static int open_local(struct scratch_repo *repo, struct error *err)
{
    const char *path = repo->source->url;
    if (git_repository_open_ext(&repo->local, path, GIT_REPOSITORY_OPEN_NO_SEARCH, NULL) < 0)
        return fail(err, ERR_NOT_FOUND,
                    "%.300s is not the top of a git repository, or its .git is outside the shared "
                    "folders. To bring in a plain folder, use copy_files.",
                    path);

    auto_free char *objects = xasprintf("%sobjects", git_repository_commondir(repo->local));
    auto_free char *alternates = xasprintf("%s/info/alternates", objects);
    auto_git(odb) *odb = NULL;
    if (access(alternates, F_OK) == 0)
        return 0;
    if (git_repository_odb(&odb, repo->repository) < 0 ||
        git_odb_add_disk_alternate(odb, objects) < 0)
        return git_fail(err, "read the repository");
    repo->borrowed_objects = path_resolve(objects);
    return copy_shallow_list(repo, err);
}

size_t scratch_repo_count_uncommitted(const struct scratch_repo *repo)
{
    git_status_options options = GIT_STATUS_OPTIONS_INIT;
    options.flags = GIT_STATUS_OPT_INCLUDE_UNTRACKED | GIT_STATUS_OPT_EXCLUDE_SUBMODULES;
    auto_git(status_list) *changes = NULL;
    return repo->local && git_status_list_new(&changes, repo->local, &options) == 0
               ? git_status_list_entrycount(changes)
               : 0;
}

static int on_progress(const git_indexer_progress *progress, void *payload)
{
    const struct scratch_repo *repo = payload;
    helper_control_progress("Fetching %s: %u of %u objects, %zu KiB", repo->source->url,
                            progress->indexed_objects, progress->total_objects,
                            progress->received_bytes / KIB);
    return progress->received_bytes > repo->room ? GIT_EUSER : 0;
}

static int fail_as_missing(const struct scratch_repo *repo, git_remote *remote, struct error *err)
{
    const git_remote_head **heads;
    size_t count = 0, named = 0;
    auto_buffer struct buffer branches = { 0 };
    git_remote_ls(&heads, &count, remote);
    for (size_t i = 0; i < count && named < MAX_BRANCHES_NAMED; i++)
        if (starts_with(heads[i]->name, HEADS))
            buffer_printf(&branches, "%s%.40s", named++ ? ", " : "",
                          heads[i]->name + strlen(HEADS));
    return fail(
        err, ERR_NOT_FOUND,
        "%.200s has no branch, tag or commit '%.100s'. Pass another ref; its branches include: %s.",
        repo->source->url, repo->ref ?: "HEAD", buffer_text(&branches));
}

static const git_remote_head *find_head(git_remote *remote, const char *prefix, const char *name)
{
    const git_remote_head **heads;
    size_t count = 0;
    git_remote_ls(&heads, &count, remote);
    for (size_t i = 0; i < count; i++)
        if (starts_with(heads[i]->name, prefix) &&
            (!name || streq(heads[i]->name + strlen(prefix), name)))
            return heads[i];
    return NULL;
}

/* What to fetch. The ref is resolved before anything is downloaded. */
struct fetch_target {
    char *revision; /* an object id, possibly abbreviated */
    char *refspec;  /* for a ref that is neither a branch nor a tag */
};

static void fetch_target_clear(struct fetch_target *target)
{
    free(target->revision);
    free(target->refspec);
}

static const git_remote_head *find_ref(git_remote *remote, const char *ref)
{
    if (!ref || streq(ref, "HEAD")) {
        git_buf name = { 0 };
        bool known = git_remote_default_branch(&name, remote) == 0;
        const git_remote_head *head = find_head(remote, "", known ? name.ptr : "HEAD");
        git_buf_dispose(&name);
        return head;
    }
    const git_remote_head *head =
        find_head(remote, HEADS, ref) ?: find_head(remote, "refs/tags/", ref);
    head = head ?: find_head(remote, starts_with(ref, "refs/") ? "" : "refs/", ref);
    return head
               ?: starts_with(ref, "origin/") ? find_head(remote, HEADS, strchr(ref, '/') + 1)
                                              : NULL;
}

/* Finds a commit that is the tip of some other ref than a branch or tag, such as a pull request. */
static const git_remote_head *find_unlisted_tip(git_remote *remote, const char *id)
{
    const git_remote_head **heads;
    size_t count = 0;
    git_remote_ls(&heads, &count, remote);
    for (size_t i = 0; i < count; i++)
        if (starts_with(heads[i]->name, "refs/") && !starts_with(heads[i]->name, HEADS) &&
            !starts_with(heads[i]->name, "refs/tags/") &&
            strncasecmp(git_oid_tostr_s(&heads[i]->oid), id, strlen(id)) == 0)
            return heads[i];
    return NULL;
}

static int resolve_ref(struct scratch_repo *repo, git_remote *remote, struct fetch_target *target,
                       struct error *err)
{
    const char *ref = repo->ref;
    if (!find_head(remote, "refs/", NULL))
        return fail(err, ERR_NOT_FOUND,
                    "%.300s is empty: it has no commits. Create a sandbox without repo, and run "
                    "git init there.",
                    repo->source->url);

    const git_remote_head *head = find_ref(remote, ref);
    if (!head &&
        (!ref || strlen(ref) < GIT_OID_MINPREFIXLEN || ref[strspn(ref, "0123456789abcdefABCDEF")]))
        return fail_as_missing(repo, remote, err);
    head = head ?: find_unlisted_tip(remote, ref);
    target->revision = xstrdup(head ? git_oid_tostr_s(&head->oid) : ref);
    if (head && starts_with(head->name, HEADS))
        repo->branch = xstrdup(head->name + strlen(HEADS));
    else if (head && !starts_with(head->name, "refs/tags/"))
        target->refspec = xstrdup(head->name);
    return 0;
}

static int download(struct scratch_repo *repo, git_remote *remote, struct fetch_target *target,
                    struct error *err)
{
    git_fetch_options options = GIT_FETCH_OPTIONS_INIT;
    options.callbacks.credentials = network_credentials;
    options.callbacks.transfer_progress = on_progress;
    options.callbacks.payload = repo;
    options.download_tags = GIT_REMOTE_DOWNLOAD_TAGS_ALL;
    options.update_fetchhead = 0;
    options.follow_redirects = GIT_REMOTE_REDIRECT_NONE;
    git_remote_connect_options connecting = GIT_REMOTE_CONNECT_OPTIONS_INIT;
    connecting.callbacks = options.callbacks;
    connecting.follow_redirects = options.follow_redirects;

    network_select(repo->source);
    if (git_remote_connect_ext(remote, GIT_DIRECTION_FETCH, &connecting) < 0)
        return network_fail(err);
    if (resolve_ref(repo, remote, target, err) < 0)
        return -1;

    char *refspecs[] = { "+" HEADS "*:refs/remotes/origin/*", target->refspec };
    int result = git_remote_fetch(remote, &(git_strarray){ refspecs, target->refspec ? 2 : 1 },
                                  &options, "clone");
    if (result < 0 && git_remote_stats(remote)->received_bytes > repo->room)
        return fail(err, ERR_LIMIT, TREE_LIMIT_MESSAGE, (int)(repo->limit / MIB));
    return result < 0 ? network_fail(err) : 0;
}

static int set_head(struct scratch_repo *repo)
{
    if (!repo->branch)
        return git_repository_set_head_detached(repo->repository, git_commit_id(repo->commit));

    auto_free char *upstream = xasprintf("origin/%s", repo->branch);
    auto_free char *name = xasprintf(HEADS "%s", repo->branch);
    auto_git(reference) *branch = NULL;
    if (git_reference_create(&branch, repo->repository, name, git_commit_id(repo->commit), 1,
                             "clone") < 0 ||
        git_branch_set_upstream(branch, upstream) < 0)
        return -1;
    return git_repository_set_head(repo->repository, name);
}

int scratch_repo_create(struct scratch_repo *repo, struct error *err)
{
    auto_git(remote) *remote = NULL;
    git_repository_init_options options = GIT_REPOSITORY_INIT_OPTIONS_INIT;
    options.flags = GIT_REPOSITORY_INIT_MKDIR;
    if (git_repository_init_ext(&repo->repository, repo->directory, &options) < 0 ||
        git_remote_create(&remote, repo->repository, "origin", repo->source->url) < 0)
        return git_fail(err, "make a repository");

    __attribute__((cleanup(fetch_target_clear))) struct fetch_target target = { 0 };
    if ((repo->source->local && open_local(repo, err) < 0) ||
        download(repo, remote, &target, err) < 0)
        return -1;

    auto_git(object) *object = NULL;
    if (git_revparse_single(&object, repo->repository, target.revision) < 0 ||
        git_object_peel((git_object **)&repo->commit, object, GIT_OBJECT_COMMIT) < 0)
        return fail_as_missing(repo, remote, err);
    return set_head(repo) < 0 ? git_fail(err, "set HEAD") : 0;
}
