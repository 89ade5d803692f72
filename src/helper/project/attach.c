/* Copies a project into a new sandbox, and records the first baseline. Each file is read once, so
 * the baseline has exactly what the sandbox got, even if the user is editing. */
#include "archive/format.h"
#include "base/text.h"
#include "helper/git/git_dir.h"
#include "helper/project/scan.h"
#include "wire/helper_control.h"
#include "worktree/project_layout.h"

struct attaching {
    struct project *project;
    struct packer packer;
    struct scan scan;
    struct buffer files; /* of struct file: the baseline */
    uint64_t count;      /* of all the files that were sent */
    struct path_list notices;
    struct buffer directory; /* that the packer is in, with a slash at the end */

    /* The file that is being sent */
    const struct found *found;
    struct file_status status;
    struct file file;
    bool is_secret;
};

static void note_limits(struct attaching *attaching, const char *path, const struct git_dir *dir)
{
    const char *shown = *path ? path : ".";
    if (*dir->prefix)
        path_list_add(&attaching->notices, shown,
                      "it is a subdirectory, so its repository has one commit and no history");
    else if (dir->is_partial)
        path_list_add(&attaching->notices, shown,
                      "it is a partial clone, so only the latest commit came");
    if (dir->has_filters)
        path_list_add(
            &attaching->notices, shown,
            "git lacks the host's filters, such as Git LFS, so do not stash, check out or "
            "commit the files that have one");
    if (dir->repo->index_is_from_head)
        path_list_add(&attaching->notices, shown,
                      "libgit2 cannot read its index, so staged changes appear as unstaged");
}

static void report_commit(json_t *report, const struct git_dir *dir)
{
    if (!git_oid_is_zero(&dir->commit))
        json_set_string(report, "commit", git_oid_tostr_s(&dir->commit));
    if (!git_oid_is_zero(&dir->sandbox_commit))
        json_set_string(report, "sandbox_commit", git_oid_tostr_s(&dir->sandbox_commit));
    if (dir->branch)
        json_set_string(report, "branch", dir->branch);
}

/* Sends a .git for the project itself, and for each directory that is the top of a repository. */
static int send_repository(struct attaching *attaching, const char *path)
{
    struct rules *rules = &attaching->project->rules;
    struct host_repo *repo = rules_repo_at(rules, path);
    auto_free char *absolute = path_join(rules->root, path);
    if (!repo || (*path && !streq(repo->top, absolute)))
        return 0;
    if (!repo->repository) {
        auto_free char *notice = xasprintf(
            "its history did not come, nor tracked files that are ignored: %s", repo->problem);
        path_list_add(&attaching->notices, *path ? path : ".", notice);
        return 0;
    }
    auto_free char *prefix = *path ? xstrdup("") : rules_prefix(rules);
    struct git_dir dir = { repo, prefix };
    if (git_dir_send(&dir, &attaching->packer) < 0)
        return -1;
    note_limits(attaching, path, &dir);
    if (!*path)
        report_commit(attaching->project->report, &dir);
    return 0;
}

static void leave_directories(struct attaching *attaching, const char *next)
{
    struct buffer *directory = &attaching->directory;
    while (!starts_with(next, buffer_text(directory))) {
        const char *slash = memrchr(directory->data, '/', directory->length - 1);
        buffer_truncate(directory, slash ? (size_t)(slash + 1 - directory->data) : 0);
        pack_up(&attaching->packer);
    }
}

static int send_directory(struct attaching *attaching, const struct found *found)
{
    auto_free char *path = xstrndup(found->path, strlen(found->path) - 1);
    buffer_puts(&attaching->directory, found->path + attaching->directory.length);
    if (pack_directory(&attaching->packer, basename(path), 0755) < 0)
        return -1;
    return send_repository(attaching, path);
}

static int send_chunk(void *ctx, uint64_t offset, const char *bytes, size_t length)
{
    struct attaching *attaching = ctx;
    const struct file_status *status = &attaching->status;
    const char *path = attaching->found->path;
    if (offset == 0 && rules_is_secret(&attaching->project->rules, path, bytes, length)) {
        attaching->is_secret = true;
        return -1;
    }
    attaching->file.size = status->size;
    if (!attaching->found->is_build_output &&
        log_add(&attaching->project->log, &attaching->file, offset, bytes, length) < 0)
        return -1;
    if (status->mode == MODE_LINK)
        return pack_link(&attaching->packer, basename(path), bytes, length);
    if (offset == 0)
        pack_file_start(&attaching->packer, basename(path), status->mode, status->mtime_ns);
    if (pack_file_add(&attaching->packer, bytes, length) < 0)
        return -1;
    return offset + length == status->size ? pack_file_end(&attaching->packer) : 0;
}

static int send_file(struct attaching *attaching, const struct found *found)
{
    struct project *project = attaching->project;
    attaching->found = found;
    attaching->file = (struct file){ .path = found->path };
    attaching->is_secret = false;
    int result = worktree_read(&project->host.tree, found->path, &attaching->status, send_chunk,
                               attaching, &project->err);
    if (attaching->is_secret || attaching->status.mode == MODE_UNREADABLE) {
        path_list_add(&attaching->scan.left_out, found->path,
                      attaching->is_secret ? LEFT_OUT_CREDENTIAL : LEFT_OUT_UNREADABLE);
        return 0;
    }
    if (result < 0 || !mode_has_content(attaching->status.mode))
        return result;
    attaching->file.mode = attaching->status.mode;
    if (!found->is_build_output)
        array_add(&attaching->files, attaching->file);
    helper_control_progress("Copying the project: %ju files", (uintmax_t)++attaching->count);
    return 0;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct found *)a)->path, ((const struct found *)b)->path);
}

/* Sorted by path, each directory is followed by all that is in it. */
static int send_tree(struct attaching *attaching)
{
    struct buffer *all = &attaching->scan.found;
    if (all->length > 0)
        qsort(all->data, array_count(all, struct found), sizeof(struct found), by_path);
    if (pack_directory(&attaching->packer, "", 0755) < 0 || send_repository(attaching, "") < 0)
        return -1;
    array_each (const struct found, found, all) {
        leave_directories(attaching, found->path);
        if ((found->status.mode == MODE_DIRECTORY ? send_directory : send_file)(attaching, found) <
            0)
            return -1;
    }
    leave_directories(attaching, "");
    return pack_up(&attaching->packer);
}

static int check_size(const struct attaching *attaching)
{
    uint64_t total = 0, limit = attaching->project->log.limit;
    array_each (const struct found, found, &attaching->scan.found)
        total += TREE_ENTRY_COST + (mode_has_content(found->status.mode) ? found->status.size : 0);
    if (total > limit)
        return fail(&attaching->project->err, ERR_LIMIT,
                    "Its files take %ju MB. " TREE_LIMIT_MESSAGE, (uintmax_t)(total / MIB),
                    (int)(limit / MIB));
    return 0;
}

/* After a failure the guest removes what it has unpacked, and its reply says that it has. */
static int copy(struct attaching *attaching)
{
    struct project *project = attaching->project;
    struct packer *packer = &attaching->packer;
    const struct message *reply;
    side_send_verb(&project->sandbox, MESSAGE_UNPACK);
    *packer = (struct packer){ project->sandbox.out, project->log.limit, project->log.limit };
    if (send_tree(attaching) < 0 && !packer->err.code)
        packer->err = project->err;
    bool was_cut_off = ferror(packer->out);
    pack_flush(packer);
    int type = side_receive(&project->sandbox, &reply);
    if (packer->err.code && !was_cut_off)
        project->err = packer->err;
    else if (type >= 0 && type != MESSAGE_END)
        message_fail_as_damaged(&project->err);
    return project->err.code ? -1 : 0;
}

/* No code has run yet, so each file in the sandbox is known to match the baseline. A file that did
 * not arrive must not be in the baseline, or it would count as deleted. */
static int record_baseline(struct attaching *attaching)
{
    struct project *project = attaching->project;
    struct table table = { 0, (void *)attaching->files.data,
                           array_count(&attaching->files, struct file) };
    struct stamps stamps;
    struct scan scan = { &project->sandbox, &stamps, .needs_every_file = true };
    baseline_from_table(&project->baseline, &table);
    stamps_load(&stamps, &project->baseline, project->dir, PROJECT_SANDBOX_STAMPS);
    if (scan_run(project, &scan) < 0)
        return -1;
    array_each (const struct found, found, &scan.found)
        if (found->entry && found->status.size == found->entry->file->size &&
            found->status.mode == found->entry->file->mode)
            stamps_set(&stamps, found->entry, &found->status);
    array_each (struct baseline_entry *, entry, &scan.deleted) {
        table.files[*entry - project->baseline.entries].mode = MODE_ABSENT;
        path_list_add(&attaching->scan.left_out, (*entry)->file->path,
                      "a mount is in its place, or the sandbox cannot write it");
    }
    stamps_save(&stamps, project->dir, PROJECT_SANDBOX_STAMPS);
    return log_write_first_table(&project->log, &table);
}

int project_attach(struct project *project)
{
    static struct attaching attaching;
    attaching = (struct attaching){ project, .scan = { &project->host, .finds_everything = true } };
    if (scan_run(project, &attaching.scan) < 0 || check_size(&attaching) < 0 ||
        copy(&attaching) < 0)
        return -1;
    json_set_flag(project->report, "is_copied", true);
    if (record_baseline(&attaching) < 0)
        return -1;
    json_set_count(project->report, "files", attaching.count);
    path_list_report(&attaching.scan.left_out, project->report, "left_out");
    path_list_report(&attaching.notices, project->report, "notices");
    return 0;
}
