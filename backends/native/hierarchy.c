#include "backends/native/hierarchy.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* A group of version 2 that has controllers for children may hold no process itself. */
#define SERVER_LEAF "server"

static const char *const names[CONTROLLERS] = { "memory", "pids", "cpu", "freezer" };

int cgroup_write(const char *group, const char *name, const char *value)
{
    auto_free char *path = xasprintf("%s/%s", group, name);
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

/* Lines are "ID:CONTROLLERS:PATH". A NULL controller stands for version 2. */
static char *own_group(const char *memberships, const char *controller)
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

/* Lines are "ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS". */
static char *directory_of(const char *mounts, const char *controller, const char *group)
{
    auto_free char *copy = xstrdup(mounts);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        const char *details = strstr(line, controller ? " - cgroup " : " - cgroup2 ");
        if (!details || (controller && !has_word(strrchr(details, ' '), controller)))
            continue;
        const char *fields[5];
        for (size_t i = 0; i < ARRAY_LEN(fields); i++)
            fields[i] = strsep(&line, " ") ?: "";
        if (path_is_within(group, fields[3]) && !strstr(group, "/.."))
            return xasprintf("%s/%s", fields[4], group + strlen(fields[3]));
    }
    return NULL;
}

static char *writable_group(const char *memberships, const char *mounts, const char *controller)
{
    auto_free char *group = own_group(memberships, controller);
    auto_free char *directory = group ? directory_of(mounts, controller, group) : NULL;
    return directory && access(directory, W_OK) == 0 ? path_normalize(directory) : NULL;
}

static void read_from(const char *group, const char *name, struct buffer *into)
{
    auto_free char *path = xasprintf("%s/%s", group, name);
    read_file_at(AT_FDCWD, path, 16 * MIB, into);
}

void hierarchies_find(struct hierarchies *found)
{
    auto_buffer struct buffer memberships = { 0 }, mounts = { 0 }, offered = { 0 };
    read_from("/proc/self", "cgroup", &memberships);
    read_from("/proc/self", "mountinfo", &mounts);
    auto_free char *unified = writable_group(buffer_text(&memberships), buffer_text(&mounts), NULL);
    if (unified)
        read_from(unified, "cgroup.controllers", &offered);

    for (size_t i = 0; i < CONTROLLERS; i++) {
        /* Every group of version 2 can freeze, but that alone is not worth joining one. */
        bool in_unified =
            has_word(buffer_text(&offered), i == CONTROLLER_FREEZER ? "pids" : names[i]);
        found->of[i].unified = in_unified;
        found->of[i].parent =
            in_unified && unified
                ? xstrdup(unified)
                : writable_group(buffer_text(&memberships), buffer_text(&mounts), names[i]);
    }
}

/* A group that holds other processes, such as an editor's, is not ours to arrange. */
static bool vacate(const char *group)
{
    auto_free char *type = xasprintf("%s/cgroup.type", group);
    if (access(type, F_OK) < 0) /* the root of all, to which the rule does not apply */
        return true;
    auto_buffer struct buffer members = { 0 };
    auto_free char *alone = xasprintf("%d\n", getpid());
    auto_free char *leaf = xasprintf("%s/" SERVER_LEAF, group);
    read_from(group, "cgroup.procs", &members);
    return streq(buffer_text(&members), alone) && make_directories(leaf, 0755) == 0 &&
           cgroup_write(leaf, "cgroup.procs", "0") == 0;
}

void hierarchies_enable(struct hierarchies *found)
{
    bool tried = false, vacant = false;
    for (struct hierarchy *each = found->of; each < found->of + CONTROLLERS; each++) {
        if (!each->unified || !each->parent)
            continue;
        vacant = tried ? vacant : vacate(each->parent);
        tried = true;
        auto_free char *change = xasprintf("+%s", names[each - found->of]);
        if (vacant && (each == &found->of[CONTROLLER_FREEZER] ||
                       cgroup_write(each->parent, "cgroup.subtree_control", change) == 0))
            continue;
        free(each->parent);
        each->parent = NULL;
    }
}

void hierarchies_clear(struct hierarchies *found)
{
    for (size_t i = 0; i < CONTROLLERS; i++)
        free(found->of[i].parent);
}
