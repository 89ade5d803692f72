#include "helper/project/write.h"

#include <poll.h>
#include <sys/file.h>

#include "os/sync.h"
#include "wire/helper_control.h"
#include "worktree/project_layout.h"
#include "worktree/update.h"

#define JOURNAL_VERSION 1
#define MAX_JOURNAL (64 * KIB)

/* The journal */

static int fail_to_record(struct project *project)
{
    return fail(&project->err, error_code_for_errno(errno),
                "Cannot write the project's records in the state directory: %m. Make room there.");
}

int journal_read(struct project *project, const char *name, struct journal *out)
{
    auto_buffer struct buffer text = { 0 };
    if (read_file_at(project->dir, name, MAX_JOURNAL, &text) < 0 && errno == ENOENT)
        return 0;
    json_t *record = json_parse_object(buffer_text(&text), text.length);
    if (json_get_count(record, "version", 0) != JOURNAL_VERSION)
        return fail(&project->err, ERR_UNAVAILABLE,
                    "The record of the last apply is damaged, or is from a newer sandpit.");
    *out = (struct journal){ .before = json_get_count(record, "before", 0),
                             .after = json_get_count(record, "after", 0),
                             .old_head = json_get_count(record, "old_head", 0),
                             .new_head = json_get_count(record, "new_head", 0),
                             .undone = json_get_count(record, "undone", 0),
                             .branch = json_get_string(record, "branch", NULL),
                             .commit = json_get_string(record, "commit", "") };
    snprintf(out->id, sizeof out->id, "%s", json_get_string(record, "id", ""));
    return 1;
}

int journal_write(struct project *project, const char *name, const struct journal *journal)
{
    json_auto_t *record =
        json_pack("{s:i, s:s, s:s*, s:s*}", "version", JOURNAL_VERSION, "id", journal->id, "branch",
                  journal->branch, "commit", journal->commit);
    json_set_count(record, "undone", journal->undone);
    json_set_count(record, "before", journal->before);
    json_set_count(record, "after", journal->after);
    json_set_count(record, "old_head", journal->old_head);
    json_set_count(record, "new_head", journal->new_head);
    auto_fd int fd =
        openat(project->dir, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || json_dumpfd(record, fd, JSON_COMPACT) < 0 || fsync(fd) < 0 ||
        renameat(project->dir, "draft", project->dir, name) < 0 ||
        sync_directory(project->dir, ".") < 0)
        return fail_to_record(project);
    return 0;
}

/* A restore may have moved the baseline since the journal was written, and that stands. */
static int move_head(struct project *project, uint64_t from, uint64_t to)
{
    uint64_t head;
    if (!project_head_read(project->dir, &head) || (head ?: project->log.first_table) != from)
        return 0;
    return project_head_write(project->dir, to) < 0 ? fail_to_record(project) : 0;
}

/* If a power cut loses these steps, recovery repeats them. */
static int complete(struct project *project, const struct journal *journal)
{
    if ((journal->undone && log_mark_undone(&project->log, journal->undone) < 0) ||
        move_head(project, journal->old_head, journal->new_head) < 0)
        return -1;
    if (renameat(project->dir, PROJECT_JOURNAL, project->dir, PROJECT_UNDO) < 0)
        return fail_to_record(project);
    if (journal->undone)
        unlinkat(project->dir, PROJECT_UNDO, 0);
    return 0;
}

/* Updates */

struct writing {
    struct project *project;
    const struct edit *edits;
    struct update update;
    int fd;
};

static void on_conflict(void *ctx, size_t index, const char *reason)
{
    struct writing *writing = ctx;
    path_list_add(&writing->project->conflicts, writing->edits[index].new.path, reason);
}

static int write_chunk(void *ctx, uint64_t offset, const char *bytes, size_t length)
{
    return write_all(((struct writing *)ctx)->fd, bytes, length);
}

static int write_content(void *ctx, size_t index, int fd)
{
    struct writing *writing = ctx;
    writing->fd = fd;
    errno = EIO;
    return log_read(&writing->project->log, &writing->edits[index].new, write_chunk, writing);
}

static int prepare(struct writing *writing, struct project *project, const struct buffer *edits,
                   const char *id)
{
    size_t count = array_count(edits, struct edit);
    struct file_update *files = xzalloc((count + 1) * sizeof *files);
    *writing = (struct writing){ project,
                                 (const struct edit *)edits->data,
                                 { &project->host.tree, id, files, count, on_conflict,
                                   write_content, writing } };
    array_each (const struct edit, edit, edits) {
        struct buffer target = { 0 };
        if (edit->new.mode == MODE_LINK && log_load(&project->log, &edit->new, &target) < 0)
            return -1;
        *files++ = (struct file_update){ edit->new.path, edit->status, edit->new.mode,
                                         buffer_text(&target), edit->new.permissions };
    }
    return 0;
}

int write_check_conflicts(struct project *project)
{
    uint64_t count = project->conflicts.count;
    if (project->err.code || count == 0)
        return project->err.code ? -1 : 0;
    return fail(&project->err, ERR_CONFLICT, "Nothing was changed, as %ju %s.", (uintmax_t)count,
                count == 1 ? "file has a conflict" : "files have conflicts");
}

static int write_baseline(struct project *project, const struct buffer *files, uint64_t *head)
{
    struct table table = { project->baseline.head, (struct file *)files->data,
                           array_count(files, struct file) };
    return log_write_table(&project->log, &table, head);
}

/* The host */

void write_lock_host(struct project *project)
{
    flock(project->host.tree.root, LOCK_EX);
}

static int write_versions(struct project *project, const struct buffer *edits, bool new,
                          uint64_t *offset)
{
    auto_buffer struct buffer files = { 0 };
    array_each (const struct edit, edit, edits)
        array_add(&files, *(new ? &edit->new : &edit->old));
    struct table table = { 0, (struct file *)files.data, array_count(&files, struct file) };
    return log_write_table(&project->log, &table, offset);
}

static int check_not_cancelled(struct project *project)
{
    if (poll(&(struct pollfd){ .fd = HELPER_CONTROL_FD }, 1, 0) > 0)
        return fail(&project->err, ERR_UNAVAILABLE, "The apply was cancelled.");
    return 0;
}

int write_to_host(struct project *project, const struct buffer *edits, const struct buffer *files,
                  uint64_t undone)
{
    struct journal journal = { .old_head = project->baseline.head, .undone = undone };
    struct writing writing;
    id_generate(journal.id, "");
    json_set_string(project->report, "apply_id", journal.id);
    if (prepare(&writing, project, edits, journal.id) < 0)
        return -1;
    update_check(&writing.update);
    if (write_check_conflicts(project) < 0 || log_begin(&project->log) < 0 ||
        write_versions(project, edits, false, &journal.before) < 0 ||
        write_versions(project, edits, true, &journal.after) < 0 ||
        write_baseline(project, files, &journal.new_head) < 0 || log_commit(&project->log) < 0 ||
        journal_write(project, PROJECT_JOURNAL, &journal) < 0)
        return -1;
    if (update_stage(&writing.update, &project->err) == 0 && check_not_cancelled(project) == 0 &&
        update_commit(&writing.update, &project->err) == 0)
        return complete(project, &journal);

    struct error cause = project->err;
    project->err.code = 0;
    if (write_recover(project) < 0)
        return -1;
    return fail(&project->err, cause.code, "%.900s Nothing was changed.", cause.message);
}

struct recovery {
    struct table before, after;
    struct buffer edits; /* that take back what was written */
    size_t unwritten;
};

/* A file that matches neither version has been edited since, and is left alone. */
static void on_read(void *ctx, size_t index, const struct file *file,
                    const struct file_status *status)
{
    struct recovery *recovery = ctx;
    struct edit edit = { *file, recovery->before.files[index], *status };
    if (file_equal(file, &recovery->after.files[index]))
        array_add(&recovery->edits, edit);
    else
        recovery->unwritten++;
}

static int find_written(struct project *project, const struct journal *journal,
                        struct recovery *recovery)
{
    if (log_read_table(&project->log, journal->before, &recovery->before) < 0 ||
        log_read_table(&project->log, journal->after, &recovery->after) < 0)
        return -1;
    size_t count = MIN(recovery->before.count, recovery->after.count);
    auto_free const char **paths = xmalloc((count + 1) * sizeof(char *));
    auto_free struct file_update *files = xzalloc((count + 1) * sizeof *files);
    for (size_t i = 0; i < count; i++)
        paths[i] = files[i].path = recovery->after.files[i].path;
    update_discard(&(struct update){ &project->host.tree, journal->id, files, count });
    return side_read(&project->host, paths, count, on_read, recovery);
}

/* The rollback has a journal's id too, so its own temporary files are found after another kill. */
int write_recover(struct project *project)
{
    struct journal journal;
    struct recovery recovery = { 0 };
    int found = journal_read(project, PROJECT_JOURNAL, &journal);
    if (found <= 0)
        return found;
    write_lock_host(project);
    if (find_written(project, &journal, &recovery) < 0)
        return -1;
    if (recovery.unwritten == 0)
        return complete(project, &journal);

    struct writing writing;
    if (prepare(&writing, project, &recovery.edits, journal.id) < 0)
        return -1;
    update_discard(&writing.update);
    struct error why = { ERR_CONFLICT, "Something else is now in the place of one of its files." };
    if (!update_check(&writing.update) || update_stage(&writing.update, &why) < 0 ||
        update_commit(&writing.update, &why) < 0) {
        update_discard(&writing.update);
        return fail(
            &project->err, why.code,
            "An apply was interrupted, and cannot be rolled back yet. %.800s Mend that, and "
            "try again.",
            why.message);
    }
    if (move_head(project, journal.new_head, journal.old_head) < 0)
        return -1;
    return unlinkat(project->dir, PROJECT_JOURNAL, 0) < 0 ? fail_to_record(project) : 0;
}

/* The sandbox */

static int send_chunk(void *out, uint64_t offset, const char *bytes, size_t length)
{
    message_send(out, MESSAGE_DATA, NULL, bytes, length);
    return 0;
}

static int await_end(struct writing *writing)
{
    struct project *project = writing->project;
    const struct message *reply;
    int type;
    for (size_t left = writing->update.count;
         (type = side_receive(&project->sandbox, &reply)) == MESSAGE_ITEM && left > 0 &&
         reply->header.status.size < writing->update.count;
         left--)
        on_conflict(writing, reply->header.status.size, reply->text);
    if (type >= 0 && type != MESSAGE_END)
        message_fail_as_damaged(&project->err);
    return write_check_conflicts(project);
}

static int update_sandbox(struct writing *writing)
{
    struct project *project = writing->project;
    FILE *out = project->sandbox.out;
    for (size_t i = 0; i < writing->update.count; i++) {
        const struct file_update *file = &writing->update.files[i];
        message_send_text(out, MESSAGE_ITEM, &file->expected, file->path);
        message_send_text(out, MESSAGE_ITEM, &(struct file_status){ .mode = file->mode },
                          file->target);
    }
    side_send_verb(&project->sandbox, MESSAGE_UPDATE);
    if (await_end(writing) < 0)
        return -1;
    for (size_t i = 0; i < writing->update.count; i++) {
        if (!mode_is_regular(writing->edits[i].new.mode))
            continue;
        if (log_read(&project->log, &writing->edits[i].new, send_chunk, out) < 0)
            return -1;
        message_send_text(out, MESSAGE_END, NULL, "");
    }
    fflush(out);
    return await_end(writing);
}

int write_to_sandbox(struct project *project, const struct buffer *edits,
                     const struct buffer *files)
{
    struct writing writing;
    uint64_t head;
    if (write_check_conflicts(project) < 0 || prepare(&writing, project, edits, "") < 0 ||
        log_begin(&project->log) < 0 || write_baseline(project, files, &head) < 0 ||
        log_commit(&project->log) < 0 || update_sandbox(&writing) < 0)
        return -1;
    return move_head(project, project->baseline.head, head);
}
