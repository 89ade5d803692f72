/* envd's Filesystem service. */
#include <sys/stat.h>

#include "e2b/file_action.h"
#include "e2b/handlers.h"
#include "e2b/record.h"

#define KEEPALIVE_MS 15000
#define MAX_LISTING (48 * MIB)
#define MAX_WATCHERS 256
#define MAX_EVENTS 10000

/* Entries */

struct query {
    struct file_action action;
    struct buffer entries; /* as JSON, with commas */
};

static json_t *describe_entry(const json_t *line)
{
    const char *path = json_get_string(line, "path", ""),
               *target = json_get_string(line, "target", NULL);
    mode_t mode = (mode_t)json_get_count(line, "mode", 0);
    char permissions[] = "-rwxrwxrwx";
    for (size_t i = 1; permissions[i]; i++)
        if (!(mode & 01000U >> i))
            permissions[i] = '-';
    if (target || S_ISDIR(mode))
        permissions[0] = target ? 'L' : 'd';
    const char *type = S_ISDIR(mode)   ? "FILE_TYPE_DIRECTORY"
                       : S_ISLNK(mode) ? "FILE_TYPE_SYMLINK"
                                       : "FILE_TYPE_FILE";
    auto_free char *modified = time_format(json_get_count(line, "mtime_ms", 0));
    return json_pack("{s:s, s:s, s:s, s:I, s:i, s:s, s:s, s:s, s:s, s:s*, s:b}", "name",
                     basename(path), "path", path, "type", type, "size",
                     (json_int_t)json_get_count(line, "size", 0), "mode", mode & 0777,
                     "permissions", permissions, "owner", json_get_string(line, "owner", ""),
                     "group", json_get_string(line, "group", ""), "modifiedTime", modified,
                     "symlinkTarget", target, "isSymlink", target != NULL);
}

static void on_entry(struct file_action *action, const json_t *line)
{
    struct buffer *entries = &container_of(action, struct query, action)->entries;
    json_auto_t *entry = describe_entry(line);
    buffer_puts(entries, entries->length > 0 ? "," : "");
    json_append_dump(entries, entry);
    if (entries->length > MAX_LISTING)
        file_action_abort(action,
                          &(struct error){ ERR_INVALID_ARGUMENT,
                                           "The listing has over 48 MiB. Lower its depth." });
}

static void on_answered(struct file_action *action, const struct error *err)
{
    struct e2b_call *call = action->call;
    auto_buffer struct buffer entries = container_of(action, struct query, action)->entries,
                              text = { 0 };
    if (err) {
        e2b_fail(call, err);
        return;
    }
    if (call->route->serve == e2b_list_directory)
        buffer_printf(&text, "{\"entries\":[%s]}", buffer_text(&entries));
    else
        buffer_printf(&text, entries.length > 0 ? "{\"entry\":%s}" : "{%s}", buffer_text(&entries));
    e2b_write(call, &text);
    e2b_finish(call);
}

static void query(struct e2b_call *call, json_t *args)
{
    static const struct file_action_events events = { .line = on_entry, .ended = on_answered };
    file_action_start(e2b_set_state(call, sizeof(struct query), NULL), call, args, &events);
}

static json_t *args_for(const struct e2b_call *call, const char *action)
{
    return file_action_args(call, action, json_get_string(call->body, "path", ""));
}

void e2b_stat(struct e2b_call *call)
{
    query(call, args_for(call, "stat"));
}

void e2b_list_directory(struct e2b_call *call)
{
    json_t *args = args_for(call, "list");
    json_set_count(args, "depth", json_get_count(call->body, "depth", 0) ?: 1);
    query(call, args);
}

void e2b_make_directory(struct e2b_call *call)
{
    query(call, args_for(call, "make_directory"));
}

/* An empty path would mean the whole home. */
static bool require_path(struct e2b_call *call, const char *name)
{
    if (*json_get_string(call->body, name, ""))
        return true;
    e2b_fail_with(call, ERR_INVALID_ARGUMENT, "The %s is empty.", name);
    return false;
}

void e2b_move(struct e2b_call *call)
{
    if (!require_path(call, "source") || !require_path(call, "destination"))
        return;
    json_t *args = file_action_args(call, "move", json_get_string(call->body, "source", ""));
    auto_free char *destination =
        record_resolve(call->metadata, json_get_string(call->body, "destination", ""));
    json_set_string(args, "destination", destination);
    query(call, args);
}

void e2b_remove(struct e2b_call *call)
{
    if (require_path(call, "path"))
        query(call, args_for(call, "remove"));
}

/* Watching, by a stream */

static json_t *describe_change(const json_t *line)
{
    static const char *const changes[] = { "create", "write", "remove", "rename", "chmod" };
    static const char *const types[] = { "CREATE", "WRITE", "REMOVE",
                                         "RENAME", "CHMOD", "UNSPECIFIED" };
    return json_pack("{s:s, s:s+}", "name", json_get_string(line, "name", ""), "type",
                     "EVENT_TYPE_",
                     types[json_get_choice(line, "change", changes, ARRAY_LEN(changes))]);
}

static json_t *watch_args(const struct e2b_call *call)
{
    json_t *args = args_for(call, "watch");
    json_set_flag(args, "recursive", json_get_flag(call->body, "recursive"));
    return args;
}

static void on_change(struct file_action *action, const json_t *line)
{
    if (json_get_flag(line, "started")) {
        e2b_send(action->call, json_pack("{s:{}}", "start"));
        e2b_start_ticks(action->call, KEEPALIVE_MS);
    } else {
        e2b_send(action->call, json_pack("{s:o}", "filesystem", describe_change(line)));
    }
}

static void on_watch_ended(struct file_action *action, const struct error *err)
{
    e2b_fail(action->call, err ?: &error_cancelled);
}

static void on_tick(struct e2b_call *call)
{
    e2b_send(call, json_pack("{s:{}}", "keepalive"));
}

void e2b_watch(struct e2b_call *call)
{
    static const struct file_action_events events = { .line = on_change, .ended = on_watch_ended };
    static const struct e2b_hooks hooks = { .writable = file_action_resume, .tick = on_tick };
    file_action_start(e2b_set_state(call, sizeof(struct file_action), &hooks), call,
                      watch_args(call), &events);
}

/* Watching, by polls. A watcher takes over the operation of the call that made it. */

struct watcher {
    struct file_action action;
    char id[ID_SIZE], sandbox[ID_SIZE];
    const struct principal *principal;
    json_t *events;
    LIST_ENTRY(watcher) link;
};

static void on_watcher_line(struct file_action *action, const json_t *line)
{
    struct watcher *watcher = container_of(action, struct watcher, action);
    struct e2b_call *call = action->call;
    if (call) {
        action->call = NULL;
        call->op = NULL;
        e2b_reply(call, 200, json_pack("{s:s}", "watcherId", watcher->id));
    } else if (json_array_size(watcher->events) < MAX_EVENTS) {
        json_array_append_new(watcher->events, describe_change(line));
    } else {
        file_action_abort(action, &error_cancelled);
    }
}

static void on_watcher_ended(struct file_action *action, const struct error *err)
{
    auto_free struct watcher *watcher = container_of(action, struct watcher, action);
    LIST_REMOVE(watcher, link);
    json_decref(watcher->events);
    if (action->call) {
        on_watch_ended(action, err);
        return;
    }
    operation_finish(action->op, NULL, 0);
    operation_free(action->op);
}

void e2b_create_watcher(struct e2b_call *call)
{
    static const struct file_action_events events = { .line = on_watcher_line,
                                                      .ended = on_watcher_ended };
    size_t count = 0;
    struct watcher *watcher;
    LIST_FOREACH (watcher, &call->e2b->watchers, link)
        count += watcher->principal == call->principal;
    if (count >= MAX_WATCHERS) {
        e2b_fail_with(call, ERR_LIMIT, "You have %d watchers. Stop one.", MAX_WATCHERS);
        return;
    }
    watcher = xmalloc(sizeof *watcher);
    *watcher = (struct watcher){ .principal = call->principal, .events = json_array() };
    id_generate(watcher->id, "w-");
    memcpy(watcher->sandbox, call->id, ID_SIZE);
    LIST_INSERT_HEAD(&call->e2b->watchers, watcher, link);
    file_action_start(&watcher->action, call, watch_args(call), &events);
}

/* Fails the call if there is none. */
static struct watcher *select_watcher(struct e2b_call *call)
{
    struct watcher *watcher;
    LIST_FOREACH (watcher, &call->e2b->watchers, link)
        if (streq(watcher->sandbox, call->id) &&
            streq(watcher->id, json_get_string(call->body, "watcherId", "")))
            return watcher;
    e2b_fail_with(call, ERR_NOT_FOUND,
                  "There is no such watcher. One ends when %d events wait for a poll.", MAX_EVENTS);
    return NULL;
}

void e2b_poll_watcher(struct e2b_call *call)
{
    struct watcher *watcher = select_watcher(call);
    if (!watcher)
        return;
    e2b_reply(call, 200, json_pack("{s:o}", "events", watcher->events));
    watcher->events = json_array();
}

void e2b_remove_watcher(struct e2b_call *call)
{
    struct watcher *watcher = select_watcher(call);
    if (!watcher)
        return;
    file_action_abort(&watcher->action, &error_cancelled);
    e2b_on_done(call, NULL);
}
