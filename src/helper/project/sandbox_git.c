#include "helper/project/sandbox_git.h"

#include "base/text.h"
#include "os/fd.h"
#include "worktree/project_layout.h"

#define MAX_INDEX (256 * MIB)
#define MAX_REFS_TEXT (16 * MIB)

static void keep_file(void *ctx, size_t index, const struct file *file,
                      const struct file_status *status)
{
    *(struct file *)ctx = *file;
}

static struct file read_file(struct project *project, const char *path)
{
    struct file file = { 0 };
    side_read(&project->sandbox, &path, 1, keep_file, &file);
    return file;
}

bool sandbox_git_has_stash(struct project *project)
{
    static struct file stash;
    if (!stash.path)
        stash = read_file(project, ".git/refs/stash");
    return file_exists(&stash);
}

/* The index that the sandbox got has no inode numbers, and git adds one whenever it does either. */
bool sandbox_git_has_checked_out(struct project *project, const char *path, const git_oid *blob)
{
    static struct file file;
    static git_index *index;
    auto_buffer struct buffer bytes = { 0 };
    if (!file.path) {
        file = read_file(project, ".git/index");
        if (file.size <= MAX_INDEX && log_load(&project->log, &file, &bytes) == 0)
            index = host_index_parse(&bytes);
    }
    const git_index_entry *entry = index ? git_index_get_bypath(index, path, 0) : NULL;
    return entry && entry->ino != 0 && git_oid_equal(&entry->id, blob);
}

int sandbox_git_run(struct project *project, const char *command, worktree_sink *sink, void *ctx)
{
    struct side *sandbox = &project->sandbox;
    const struct message *reply;
    int type;
    message_send_text(sandbox->out, MESSAGE_ITEM, NULL, command);
    message_send_text(sandbox->out, MESSAGE_ITEM, NULL,
                      json_get_string(project->job, "sandbox_commit", ""));
    side_send_verb(sandbox, MESSAGE_GIT);
    for (uint64_t offset = 0; (type = side_receive(sandbox, &reply)) == MESSAGE_DATA;
         offset += reply->header.length) {
        if (reply->header.length == 0 || offset > project->log.limit)
            return message_fail_as_damaged(&project->err);
        if (sink(ctx, offset, reply->text, reply->header.length) < 0)
            return -1;
    }
    if (type == MESSAGE_END)
        return 0;
    return type < 0 ? -1 : message_fail_as_damaged(&project->err);
}

static int add_to_text(void *text, uint64_t offset, const char *bytes, size_t length)
{
    buffer_append(text, bytes, offset < MAX_REFS_TEXT ? length : 0);
    return 0;
}

static int write_to_file(void *fd, uint64_t offset, const char *bytes, size_t length)
{
    return write_all(*(int *)fd, bytes, length);
}

static int keep_bundle(struct project *project)
{
    auto_fd int fd = openat(project->dir, PROJECT_BUNDLE,
                            O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd >= 0 && sandbox_git_run(project, GIT_BUNDLE, write_to_file, &fd) == 0 && fsync(fd) == 0)
        return 0;
    if (project->err.code)
        return -1;
    return fail(&project->err, error_code_for_errno(errno), "Cannot keep its commits: %m.");
}

int sandbox_git_report_other_work(struct project *project)
{
    const struct host_repo *repo = rules_repo_at(&project->rules, "");
    const char *base = json_get_string(project->job, "sandbox_commit", "");
    auto_buffer struct buffer text = { 0 };
    struct path_list names = { 0 };
    if (sandbox_git_run(project, GIT_OTHER_REFS, add_to_text, &text) < 0)
        return -1;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        git_oid id;
        if (strlen(line) > HEX_SIZE + 1 && git_oid_fromstr(&id, line) == 0 &&
            git_oid_streq(&id, base) != 0 && !host_repo_has_object(repo, &id))
            path_list_add(&names, line + HEX_SIZE + 1, NULL);
    }
    bool keeps_bundle = names.count > 0 && json_get_flag(project->job, "keeps_bundle");
    path_list_report(&names, project->report, "other_refs");
    return keeps_bundle ? keep_bundle(project) : 0;
}
