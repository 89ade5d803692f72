/* The jobs on a project. This file opens what they need and confines the process; project/ does the
 * work.
 *
 * Git's configuration and a linked worktree's repository can be anywhere, so reads are narrowed
 * only after they have been found. That comes before anything is read from the sandbox. */
#include "helper/project/project.h"

#include <sys/file.h>

#include "archive/unpack.h"
#include "helper/git/config_paths.h"
#include "helper/git/history.h"
#include "helper/jail.h"
#include "helper/jobs.h"
#include "helper/project/write.h"
#include "os/confine.h"
#include "os/fd.h"
#include "wire/helper_control.h"
#include "worktree/project_layout.h"

#define PROJECT_MEMORY (8192 * MIB)

enum {
    READS_HOST = 1 << 0, /* so the project's directory must exist */
    WRITES_FILES = 1 << 1,
    WRITES_REPOSITORY = 1 << 2,
};

static int do_nothing(struct project *project)
{
    return 0;
}

static const struct action {
    const char *name;
    int (*run)(struct project *project);
    unsigned flags;
} actions[] = {
    { "attach", project_attach, READS_HOST },
    { "diff", project_diff, 0 },
    { "pull", project_pull, READS_HOST },
    { "apply", project_apply, READS_HOST | WRITES_FILES },
    { "branch", project_branch, READS_HOST | WRITES_REPOSITORY },
    { "undo", project_undo, READS_HOST | WRITES_FILES | WRITES_REPOSITORY },
    { "recover", do_nothing, 0 }, /* every action starts with that */
};

static bool is_in_any(const char *path, const json_t *directories)
{
    for (size_t i = 0; i < json_array_size(directories); i++)
        if (path_is_within(path, json_string_value(json_array_get(directories, i))))
            return true;
    return false;
}

static bool overlaps_writable_share(const json_t *job, const char *path)
{
    const json_t *shares = json_object_get(job, "writable_shares");
    for (size_t i = 0; i < json_array_size(shares); i++)
        if (path_is_within(json_string_value(json_array_get(shares, i)), path))
            return true;
    return is_in_any(path, shares);
}

/* Through a writable mount, code can plant a .git that points at any repository of the user's. So
 * in a writable share, a .git gets access beyond the shares only if its target names it in return.
 */
static void allow_repository(struct project *project, json_t *readable)
{
    struct host_repo *repo = rules_repo_at(&project->rules, "");
    if (!repo || !repo->repository)
        return;
    bool is_trusted = !is_in_any(repo->top, json_object_get(project->job, "writable_shares"));
    bool is_shared = is_in_any(repo->git_dir, json_object_get(project->job, "shares"));
    if (is_trusted || (!is_shared && host_repo_links_back(repo))) {
        json_array_append_new(readable, json_string_nocheck(repo->git_dir));
        json_array_append_new(readable, json_string_nocheck(repo->common_dir));
        json_auto_t *objects = history_object_directories(repo);
        json_array_extend(readable, objects);
    } else if (!landlock_usable_version()) {
        host_repo_give_up(repo, "in a writable share that needs Landlock, which this kernel lacks");
    } else if (!is_shared ||
               !is_in_any(repo->common_dir, json_object_get(project->job, "shares"))) {
        host_repo_give_up(repo, "its .git leads out of the shared folders");
    }
}

/* A directory that its repository ignores is no part of that repository. */
static int check_attachable(struct project *project)
{
    struct rules *rules = &project->rules;
    if (rules_ignore_root(rules)) {
        if (json_get_flag(project->job, "must_not_be_ignored"))
            return fail(&project->err, ERR_DENIED,
                        "git on the host ignores %.300s, and --project grants only what git does "
                        "not ignore. The operator can name it with its own --project.",
                        rules->root);
        rules_init(rules, rules->root, rules->root, rules->state_dir);
        json_set_flag(project->report, "is_plain", true);
    }
    if (json_get_flag(project->job, "needs_repository") && !rules_repo_at(rules, ""))
        return fail(&project->err, ERR_NOT_FOUND,
                    "The repository around it ignores it. If the user wants it copied in, pass it "
                    "as create_sandbox's project.");
    return 0;
}

static int confine(struct project *project, const struct action *action, unsigned flags)
{
    static struct config_paths git_paths;
    const json_t *job = project->job;
    const char *path = json_get_string(job, "path", ""), *top = json_get_string(job, "top", "");
    struct stat owner = { .st_uid = geteuid(), .st_gid = getegid() };
    int root = project->host.tree.root;
    fstat(root, &owner);
    if (geteuid() == 0 && fchown(project->dir, owner.st_uid, owner.st_gid) < 0)
        return fail(&project->err, ERR_UNAVAILABLE, "Cannot prepare the state directory: %m.");
    jail_limit_memory(PROJECT_MEMORY);
    if (host_git_init(&project->err) < 0)
        return -1;
    rules_init(&project->rules, path, top, json_get_string(job, "state_dir", ""));
    if (action->run == project_attach && check_attachable(project) < 0)
        return -1;
    if (action->run == project_apply) {
        config_paths_init(&git_paths, config_paths_homes(owner.st_uid));
        config_paths_add_enclosing(&git_paths, path);
        project->git_paths = &git_paths;
    }

    json_auto_t *readable = jail_shares(job);
    json_array_append_new(readable, json_string_nocheck(project->rules.top));
    allow_repository(project, readable);
    project->rules.distrusts_nested =
        !landlock_usable_version() && overlaps_writable_share(job, path);
    host_git_forget_paths();
    const struct host_repo *repo = rules_repo_at(&project->rules, "");
    int writable[3] = { project->dir };
    size_t count = 1;
    if (flags & WRITES_FILES)
        writable[count++] = root;
    if (flags & WRITES_REPOSITORY && repo && repo->repository)
        writable[count++] = open(repo->common_dir, O_PATH | O_CLOEXEC);
    if (jail_restrict_files(readable, writable, count, &project->err) < 0)
        return -1;
    return jail_drop_privileges(&owner, &project->err);
}

static FILE *open_tunnel(const char *mode)
{
    FILE *stream = fdopen(HELPER_TUNNEL_FD, mode);
    if (!stream || setvbuf(stream, xmalloc(64 * KIB), _IOFBF, 64 * KIB) != 0)
        abort(); /* out of memory */
    return stream;
}

/* The lock keeps out a helper that has outlived its server. */
static int open_project(struct project *project, unsigned *flags)
{
    const char *path = json_get_string(project->job, "path", "");
    project->dir = open(json_get_string(project->job, "directory", ""),
                        O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (project->dir < 0 || flock(project->dir, LOCK_EX) < 0 || fchdir(project->dir) < 0)
        return fail(&project->err, ERR_UNAVAILABLE,
                    "Cannot open the project's baseline in the state directory: %m. The sandbox's "
                    "files are untouched; get them with copy_files.");
    if (faccessat(project->dir, PROJECT_JOURNAL, F_OK, 0) == 0)
        *flags |= READS_HOST | WRITES_FILES;

    int root = open_without_links(path, O_RDONLY | O_DIRECTORY);
    if (root < 0 && *flags & READS_HOST)
        return fail(
            &project->err, error_code_for_errno(errno),
            "Cannot open the project %.300s on the host: %m. If it has moved, move it back, "
            "or take the patch from `sandpit diff` to its new place.",
            path);
    project->host = (struct side){ true, worktree_at(root, false), .log = &project->log };
    project->sandbox =
        (struct side){ .in = open_tunnel("r"), .out = open_tunnel("w"), .log = &project->log };
    return 0;
}

static int load_baseline(struct project *project)
{
    uint64_t head;
    if (write_recover(project) < 0)
        return -1;
    if (!project_head_read(project->dir, &head))
        return fail(&project->err, ERR_UNAVAILABLE,
                    "A restore was interrupted, so the files may not be this project's. Restore a "
                    "snapshot again, or get the files with copy_files.");
    return baseline_load(&project->baseline, &project->log, head);
}

static int run(struct project *project, const struct action *action)
{
    bool is_new = action->run == project_attach;
    unsigned flags = action->flags;
    if (open_project(project, &flags) < 0 ||
        log_open(&project->log, project->dir, is_new, json_get_count(project->job, "limit", 0),
                 &project->err) < 0 ||
        confine(project, action, flags) < 0 || (!is_new && load_baseline(project) < 0) ||
        action->run(project) < 0)
        return -1;
    if (json_get_flag(project->job, "keeps_bundle") && fdatasync(project->output) < 0)
        return fail(&project->err, ERR_UNAVAILABLE, "Cannot write the patch: %m.");
    return 0;
}

json_t *project_job(const json_t *job, int output)
{
    static struct project project;
    project = (struct project){ .job = job, .output = output, .report = json_object() };
    const struct action *action = actions;
    while (action < actions + ARRAY_LEN(actions) - 1 &&
           !streq(action->name, json_get_string(job, "action", "")))
        action++;
    if (run(&project, action) < 0)
        json_object_update_new(project.report, report_of_error(&project.err));
    path_list_report(&project.conflicts, project.report, "conflicts");
    return json_pack("{s:o}", "written", project.report);
}
