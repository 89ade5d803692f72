#include "backends/native/cgroup/cgroup_root.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* A v2 cgroup that enables controllers for its children may not contain processes, so the server
 * moves into this child. */
#define SERVER_LEAF "server"

static const char *const names[CONTROLLER_COUNT] = { "memory", "pids", "cpu", "freezer" };

int cgroup_write(const char *cgroup, const char *name, const char *value)
{
    auto_free char *path = xasprintf("%s/%s", cgroup, name);
    return write_setting(path, value);
}

static bool has_word(const char *list, const char *word)
{
    auto_free char *copy = xstrdup(list);
    for (char *rest = copy, *each; (each = strsep(&rest, ", \n"));)
        if (streq(each, word))
            return true;
    return false;
}

/* Parses /proc/self/cgroup, whose lines are "ID:CONTROLLERS:PATH". A NULL controller means v2. */
static char *own_cgroup(const char *memberships, const char *controller)
{
    auto_free char *copy = xstrdup(memberships);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *list = strsep(&line, ":");
        if (line && (controller ? has_word(list, controller) : !*list))
            return xstrdup(line);
    }
    return NULL;
}

/* Parses mountinfo, whose lines are "ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS". */
static char *directory_of(const char *mounts, const char *controller, const char *cgroup)
{
    auto_free char *copy = xstrdup(mounts);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        const char *details = strstr(line, controller ? " - cgroup " : " - cgroup2 ");
        if (!details || (controller && !has_word(strrchr(details, ' '), controller)))
            continue;
        const char *fields[5];
        for (size_t i = 0; i < ARRAY_LEN(fields); i++)
            fields[i] = strsep(&line, " ") ?: "";
        if (path_is_within(cgroup, fields[3]) && !strstr(cgroup, "/.."))
            return xasprintf("%s/%s", fields[4], cgroup + strlen(fields[3]));
    }
    return NULL;
}

static char *writable_cgroup(const char *memberships, const char *mounts, const char *controller)
{
    auto_free char *cgroup = own_cgroup(memberships, controller);
    auto_free char *directory = cgroup ? directory_of(mounts, controller, cgroup) : NULL;
    return directory && access(directory, W_OK) == 0 ? path_normalize(directory) : NULL;
}

static void read_from(const char *cgroup, const char *name, struct buffer *into)
{
    auto_free char *path = xasprintf("%s/%s", cgroup, name);
    read_file_at(AT_FDCWD, path, 16 * MIB, into);
}

void cgroup_roots_find(struct cgroup_roots *found)
{
    auto_buffer struct buffer memberships = { 0 }, mounts = { 0 }, offered = { 0 };
    read_from("/proc/self", "cgroup", &memberships);
    read_from("/proc/self", "mountinfo", &mounts);
    auto_free char *unified =
        writable_cgroup(buffer_text(&memberships), buffer_text(&mounts), NULL);
    if (unified)
        read_from(unified, "cgroup.controllers", &offered);

    for (size_t i = 0; i < CONTROLLER_COUNT; i++) {
        /* Every v2 cgroup can freeze, but freezing alone does not justify joining one. */
        bool in_unified =
            has_word(buffer_text(&offered), i == CONTROLLER_FREEZER ? "pids" : names[i]);
        found->of[i].unified = in_unified;
        found->of[i].parent =
            in_unified && unified
                ? xstrdup(unified)
                : writable_cgroup(buffer_text(&memberships), buffer_text(&mounts), names[i]);
    }
}

/* Fails if the cgroup has other processes, such as an editor's, which we must not move. */
static bool move_server_to_leaf(const char *cgroup)
{
    auto_free char *type = xasprintf("%s/cgroup.type", cgroup);
    if (access(type, F_OK) < 0) /* the root cgroup is exempt from the rule */
        return true;
    auto_buffer struct buffer members = { 0 };
    auto_free char *alone = xasprintf("%d\n", getpid());
    auto_free char *leaf = xasprintf("%s/" SERVER_LEAF, cgroup);
    read_from(cgroup, "cgroup.procs", &members);
    return streq(buffer_text(&members), alone) && make_directories(leaf, 0755) == 0 &&
           cgroup_write(leaf, "cgroup.procs", "0") == 0;
}

void cgroup_roots_enable(struct cgroup_roots *found)
{
    bool tried = false, is_empty = false;
    for (struct cgroup_root *each = found->of; each < found->of + CONTROLLER_COUNT; each++) {
        if (!each->unified || !each->parent)
            continue;
        is_empty = tried ? is_empty : move_server_to_leaf(each->parent);
        tried = true;
        auto_free char *change = xasprintf("+%s", names[each - found->of]);
        if (is_empty && (each == &found->of[CONTROLLER_FREEZER] ||
                         cgroup_write(each->parent, "cgroup.subtree_control", change) == 0))
            continue;
        free(each->parent);
        each->parent = NULL;
    }
}

void cgroup_roots_clear(struct cgroup_roots *found)
{
    for (size_t i = 0; i < CONTROLLER_COUNT; i++)
        free(found->of[i].parent);
}
