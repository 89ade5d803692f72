/* The `watch` action, which reports the changes in a directory until its tunnel closes. */
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/inotify.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/fs/action.h"
#include "os/fd.h"

static const struct {
    uint32_t mask;
    const char *name;
} changes[] = {
    { IN_CREATE | IN_MOVED_TO, "create" }, { IN_MODIFY, "write" }, { IN_DELETE, "remove" },
    { IN_MOVED_FROM, "rename" },           { IN_ATTRIB, "chmod" },
};

struct watcher {
    json_t *args;
    int fd;
    json_t *prefixes; /* {WATCH DESCRIPTOR: what begins the names in that directory} */
    bool has_started;
};

static void report(const char *change, const char *name)
{
    action_send(json_pack("{s:s, s:o}", "change", change, "name", json_from_text(name)));
}

/* What is made in a new directory before it is watched has no event, so it is reported here. The
 * depth is bounded by PATH_MAX. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_directory(struct watcher *watcher, const char *prefix)
{
    uint32_t mask = IN_ONLYDIR;
    for (size_t i = 0; i < ARRAY_LEN(changes); i++)
        mask |= changes[i].mask;
    auto_free char *path = xasprintf("%s/%s", json_get_string(watcher->args, "path", ""), prefix);
    int descriptor = inotify_add_watch(watcher->fd, path, mask);
    if (descriptor < 0 && (!*prefix || errno != ENOENT))
        action_fail(watcher->args, "watch", path);
    auto_free char *key = xasprintf("%d", descriptor);
    json_object_set_new(watcher->prefixes, key, json_string_nocheck(prefix));

    auto_dir DIR *listing = json_get_flag(watcher->args, "recursive") ? opendir(path) : NULL;
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        auto_free char *name = xasprintf("%s%s", prefix, entry->d_name),
                       *inner = xasprintf("%s/", name);
        if (watcher->has_started)
            report("create", name);
        if (entry->d_type == DT_DIR)
            add_directory(watcher, inner);
    }
}

static void handle(struct watcher *watcher, const struct inotify_event *event)
{
    auto_free char *key = xasprintf("%d", event->wd);
    errno = EOVERFLOW;
    if (event->mask & IN_Q_OVERFLOW)
        action_fail(watcher->args, "keep up with the changes in",
                    json_get_string(watcher->args, "path", ""));
    if (event->mask & IN_IGNORED)
        json_object_del(watcher->prefixes, key);
    if (event->len == 0)
        return;
    auto_free char *name =
        xasprintf("%s%s", json_get_string(watcher->prefixes, key, ""), event->name);
    auto_free char *inner = xasprintf("%s/", name);
    for (size_t i = 0; i < ARRAY_LEN(changes); i++)
        if (event->mask & changes[i].mask)
            report(changes[i].name, name);
    if (event->mask & IN_ISDIR && event->mask & changes[0].mask &&
        json_get_flag(watcher->args, "recursive"))
        add_directory(watcher, inner);
}

void action_watch(json_t *args)
{
    static char events[64 * KIB] __attribute__((aligned(__alignof__(struct inotify_event))));
    struct watcher watcher = { args, inotify_init1(IN_CLOEXEC), json_object(), false };
    if (watcher.fd < 0)
        action_fail(args, "watch", json_get_string(args, "path", ""));
    add_directory(&watcher, "");
    watcher.has_started = true;
    json_set_flag(args, "is_under_sudo", true); /* starting again would lose events */
    action_send(json_pack("{s:b}", "started", true));
    struct pollfd watched[] = { { watcher.fd, POLLIN, 0 }, { STDIN_FILENO, POLLIN, 0 } };
    while (fflush(stdout) == 0 && poll(watched, ARRAY_LEN(watched), -1) > 0 &&
           !watched[1].revents) {
        ssize_t length = read(watcher.fd, events, sizeof events);
        for (const char *at = events; at < events + MAX(length, 0);) {
            const struct inotify_event *event = (const void *)at;
            handle(&watcher, event);
            at += sizeof *event + event->len;
        }
    }
}
