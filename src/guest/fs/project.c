#include "guest/fs/project.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "archive/unpack.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "worktree/message.h"
#include "worktree/update.h"

#define BATCH_SIZE 256
#define MAX_THREADS 8

struct item {
    char *text;
    struct file_status status;
};

struct session {
    FILE *in;
    struct worktree tree;
    struct item *items;
    size_t count;
    struct file_status status; /* of the file that is being read */
    struct message message;
    struct error err;
};

/* Listing takes a system call for each file, so several threads share a batch of directories. */
struct batch {
    int root;
    const struct item *items;
    size_t count;
    atomic_size_t next;
    struct buffer replies[BATCH_SIZE];
};

static void add_entry(void *reply, const char *name, const struct file_status *status)
{
    message_append(reply, MESSAGE_ITEM, status, name);
}

static void *list_batch(void *ctx)
{
    struct batch *batch = ctx;
    struct worktree tree = worktree_at(batch->root, true);
    for (size_t i; (i = batch->next++) < batch->count;) {
        struct buffer *reply = &batch->replies[i];
        uint32_t mode = worktree_list(&tree, batch->items[i].text, add_entry, reply);
        message_append(reply, MESSAGE_END, &(struct file_status){ .mode = mode }, "");
    }
    worktree_close(&tree);
    return NULL;
}

static int list_directories(struct session *session)
{
    static struct batch batch;
    cpu_set_t cpus = { 0 };
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (size_t done = 0; done < session->count; done += batch.count) {
        batch.root = session->tree.root;
        batch.items = session->items + done;
        batch.count = MIN(session->count - done, BATCH_SIZE);
        batch.next = 0;
        pthread_t threads[MAX_THREADS];
        size_t wanted = MIN(MIN((size_t)CPU_COUNT(&cpus), MAX_THREADS), batch.count / 8),
               started = 0;
        while (started + 1 < wanted &&
               pthread_create(&threads[started], NULL, list_batch, &batch) == 0)
            started++;
        list_batch(&batch);
        while (started > 0)
            pthread_join(threads[--started], NULL);
        for (struct buffer *reply = batch.replies; reply < batch.replies + batch.count; reply++) {
            fwrite(reply->data, 1, reply->length, stdout);
            buffer_truncate(reply, 0);
        }
    }
    return 0;
}

static int send_chunk(void *ctx, uint64_t offset, const char *bytes, size_t length)
{
    message_send(stdout, MESSAGE_DATA, &((struct session *)ctx)->status, bytes, length);
    return 0;
}

static int read_files(struct session *session)
{
    for (size_t i = 0; i < session->count; i++) {
        if (worktree_read(&session->tree, session->items[i].text, &session->status, send_chunk,
                          session, &session->err) < 0)
            return -1;
        message_send_text(stdout, MESSAGE_END, &session->status, "");
    }
    return 0;
}

static int end_reply(void)
{
    message_send_text(stdout, MESSAGE_END, NULL, "");
    return fflush(stdout);
}

static void send_conflict(void *ctx, size_t index, const char *reason)
{
    message_send_text(stdout, MESSAGE_ITEM, &(struct file_status){ .size = index }, reason);
}

static int receive_content(void *ctx, size_t index, int fd)
{
    struct session *session = ctx;
    struct message *message = &session->message;
    int type;
    while ((type = message_receive(session->in, message, &session->err)) == MESSAGE_DATA)
        if (write_all(fd, message->text, message->header.length) < 0)
            return -1;
    errno = EPIPE;
    return type == MESSAGE_END ? 0 : -1;
}

/* Each file has two items: its path and expected status, then a link's target and the new mode. */
static int update_files(struct session *session)
{
    char id[ID_SIZE];
    id_generate(id, "");
    size_t count = session->count / 2;
    auto_free struct file_update *files = xzalloc((count + 1) * sizeof *files);
    for (size_t i = 0; i < count; i++) {
        const struct item *old = &session->items[2 * i], *new = old + 1;
        files[i] = (struct file_update){ .path = old->text,
                                         .expected = old->status,
                                         .mode = new->status.mode,
                                         .target = new->text };
    }
    struct update update = { &session->tree,  id,     files, count, send_conflict,
                             receive_content, session };
    bool is_clear = update_check(&update);
    end_reply();
    if (!is_clear)
        return 0;
    if (update_stage(&update, &session->err) == 0 && update_commit(&update, &session->err) == 0)
        return end_reply();
    update_discard(&update);
    return -1;
}

/* The items are the command, and the commit that the sandbox started from. */
static int run_git(struct session *session)
{
    static const char script[] =
        "exec 2>/dev/null </dev/null; head=$(git rev-parse -q --verify HEAD) || exit 0; "
        "base=$(git rev-parse -q --verify \"$BASE^{commit}\"); case $COMMAND in " GIT_COMMITS
        ") echo $head; printf '%s\\n' $head ${base:+^$base} | git pack-objects -q --revs "
        "--stdout;; " GIT_OTHER_REFS ") git for-each-ref --no-merged $head "
        "--format='%(objectname) %(refname:short)' refs/heads refs/stash || :;; " GIT_BUNDLE
        ") git bundle create - --branches --glob='refs/stas[h]' ${base:+^$base};; esac";
    if (session->count != 2)
        return message_fail_as_damaged(&session->err);
    setenv("COMMAND", session->items[0].text, true);
    setenv("BASE", session->items[1].text, true);
    /* NOLINTNEXTLINE(cert-env33-c): the command is a constant */
    FILE *git = fchdir(session->tree.root) < 0 ? NULL : popen(script, "re");
    char *chunk = session->message.text;
    for (size_t length; git && (length = fread(chunk, 1, WORKTREE_CHUNK, git)) > 0;)
        message_send(stdout, MESSAGE_DATA, NULL, chunk, length);
    if (!git || pclose(git) != 0)
        return fail(&session->err, ERR_UNAVAILABLE,
                    "git cannot pack the sandbox's commits. Check its repository with git fsck.");
    return end_reply();
}

/* Returns the verb, or -1. */
static int read_request(struct session *session, struct buffer *items)
{
    struct message *message = &session->message;
    int type;
    while ((type = message_receive(session->in, message, &session->err)) == MESSAGE_ITEM) {
        struct item item = { xstrdup(message->text), message->header.status };
        buffer_append(items, &item, sizeof item);
    }
    session->items = (struct item *)items->data;
    session->count = items->length / sizeof *session->items;
    return type;
}

static int answer(struct session *session, int verb, json_t *(*unpack)(const json_t *),
                  const json_t *args)
{
    switch (verb) {
    case MESSAGE_UNPACK: {
        json_auto_t *report = unpack(args);
        return report_check(report, &session->err) < 0 ? -1 : end_reply();
    }
    case MESSAGE_LIST:
        return list_directories(session);
    case MESSAGE_READ:
        return read_files(session);
    case MESSAGE_UPDATE:
        return update_files(session);
    case MESSAGE_GIT:
        return run_git(session);
    default:
        return message_fail_as_damaged(&session->err);
    }
}

void project_serve(const char *directory, FILE *in, json_t *(*unpack)(const json_t *args),
                   const json_t *args)
{
    static struct session session;
    static char buffer[64 * KIB];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    signal(SIGPIPE, SIG_IGN); /* an interrupted update must still remove its temporary files */
    session.in = in;
    session.tree = worktree_at(open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC), true);

    for (int result = 0; result == 0 && fflush(stdout) == 0;) {
        auto_buffer struct buffer items = { 0 };
        int verb = read_request(&session, &items);
        result = verb < 0 ? -1 : answer(&session, verb, unpack, args);
        for (size_t i = 0; i < session.count; i++)
            free(session.items[i].text);
    }
    message_send_error(stdout, &session.err);
    fflush(stdout);
}
