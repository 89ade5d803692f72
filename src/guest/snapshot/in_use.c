#include "guest/snapshot/in_use.h"

#include <argz.h>
#include <limits.h>
#include <mntent.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/proc/procfs.h"
#include "guest/snapshot/compare.h"
#include "guest/snapshot/places.h"
#include "os/fd.h"
#include "wire/protocol.h"

enum action {
    ACTION_NONE, /* in a mounted host directory, or deleted and not in the snapshot */
    ACTION_KEEP,
    ACTION_REPLACE,
};

/* One for each path that is in use. */
struct decision {
    enum action action;
    char *stored;         /* see places.h */
    struct node *current; /* may be NULL */
    mode_t mode;
    bool is_relinked; /* see keep_with_other_names */
};

struct plan {
    struct node *current, *wanted;
    struct buffer mounts;   /* the paths of the mounts that snapshots leave out, each with a NUL */
    struct open_files uses; /* those of one process are adjacent */
    size_t *decision_of;    /* for each use */
    struct decision *decisions;
    size_t count;
    json_t *by_path, *same_directories; /* caches */
};

/* Mounts */

static bool is_own_mount(const char *path)
{
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++)
        if (streq(path, layer->path))
            return places_has_overlay(layer);
    return streq(path, "/") || streq(path, GUEST_HOME) || streq(path, guest.workspace);
}

/* A second mount at one of the sandbox's own directories is the host's. */
static void find_mounts(struct buffer *mounts)
{
    char strings[2 * PATH_MAX];
    bool has_seen_workspace = false;
    FILE *table = setmntent("/proc/self/mounts", "re");
    for (struct mntent mount; table && getmntent_r(table, &mount, strings, sizeof strings);) {
        bool is_workspace = streq(mount.mnt_dir, guest.workspace);
        if (!is_own_mount(mount.mnt_dir) || (is_workspace && has_seen_workspace))
            buffer_append(mounts, mount.mnt_dir, strlen(mount.mnt_dir) + 1);
        has_seen_workspace |= is_workspace;
    }
    if (table)
        endmntent(table);
}

static void mark_to_stay(struct node *tree, const char *stored)
{
    auto_free char *copy = xstrdup(stored);
    for (char *rest = copy; rest && (tree = node_child(tree, strsep(&rest, "/")));)
        tree->must_stay = true;
}

static void keep_mount_points(struct node *current, const struct buffer *mounts)
{
    for (const char *path = NULL; (path = argz_next(mounts->data, mounts->length, path));) {
        auto_free char *stored = places_stored_path(path);
        if (stored)
            mark_to_stay(current, stored);
    }
}

void in_use_keep_mount_points(struct node *current)
{
    auto_buffer struct buffer mounts = { 0 };
    find_mounts(&mounts);
    keep_mount_points(current, &mounts);
}

/* A mount above the workspace or the home hides nothing of them. */
static bool is_below_mount(const struct plan *plan, const char *path, const char *stored)
{
    size_t top_length = strlen(path) - strlen(strchrnul(stored, '/'));
    const struct buffer *mounts = &plan->mounts;
    for (const char *mount = NULL; (mount = argz_next(mounts->data, mounts->length, mount));)
        if (strlen(mount) >= top_length && path_is_within(path, mount))
            return true;
    return false;
}

/* Deciding */

static bool is_in_system(const char *stored)
{
    return starts_with(stored, TOP_SYSTEM "/");
}

static bool is_unchanged(const struct plan *plan, const char *stored)
{
    return compare_trees(node_find(plan->current, stored), node_find(plan->wanted, stored),
                         is_in_system(stored));
}

static bool is_directory_unchanged(struct plan *plan, const char *stored)
{
    if (!json_object_get(plan->same_directories, stored))
        json_object_set_new_nocheck(plan->same_directories, stored,
                                    json_boolean(is_unchanged(plan, stored)));
    return json_get_flag(plan->same_directories, stored);
}

/* The top directory of "home/db/base/1" is "home/db". A file directly in "home" has none. In the
 * system it is two levels further down, such as /var/lib/postgresql. */
static bool is_top_directory_unchanged(struct plan *plan, const char *stored)
{
    const char *end = strchr(stored, '/'), *last = strrchr(stored, '/');
    if (end == last)
        return true;
    for (int levels = is_in_system(stored) ? 3 : 1; levels > 0 && end != last; levels--)
        end = strchr(end + 1, '/');
    auto_free char *top = xstrndup(stored, (size_t)(end - stored));
    return is_directory_unchanged(plan, top);
}

static void set_same_file(struct node *node, uint64_t link_group, const struct node *file)
{
    if (node->link_group == link_group)
        node->same_file = file;
    for (uint32_t i = 0; S_ISDIR(node->mode) && i < node->count; i++)
        set_same_file(node->children[i], link_group, file);
}

static void set_same_file_for(const struct plan *plan, const char *stored, const struct node *file)
{
    struct node *wanted = node_find(plan->wanted, stored);
    wanted->same_file = file;
    if (wanted->link_group)
        set_same_file(plan->wanted, wanted->link_group, file);
}

/* A file that has only gained or lost names can stay, and get the snapshot's names. Links cannot
 * cross mounts, and one inode can stand for only one of the snapshot's files. */
static bool keep_with_other_names(const struct plan *plan, const struct decision *decision)
{
    struct node *current = decision->current, *wanted = node_find(plan->wanted, decision->stored);
    if (!current || !wanted || !S_ISREG(current->mode) || current->is_shared || wanted->same_file ||
        !compare_access(current, wanted) || !compare_bytes(current, wanted))
        return false;
    for (const struct decision *other = plan->decisions; other < plan->decisions + plan->count;
         other++)
        if (other->is_relinked && other->current->inode == current->inode)
            return false;
    auto_free char *top = xstrndup(decision->stored, strcspn(decision->stored, "/"));
    auto_fd int dir = places_open_top(top);
    if (wanted->link_group && places_is_separate_mount(dir))
        return false;
    set_same_file_for(plan, decision->stored, current);
    return true;
}

static struct decision decide(const struct plan *plan, const struct open_file *use)
{
    struct decision decision = { ACTION_NONE, places_stored_path(use->path), .mode = use->mode };
    const char *stored = decision.stored;
    if (!stored || is_below_mount(plan, use->path, stored))
        return decision;
    decision.current = node_find(plan->current, stored);
    const struct node *wanted = node_find(plan->wanted, stored);
    if (use->is_deleted) {
        /* An upgrade leaves old programs with deleted libraries, which a restore need not change.
         */
        bool comes_back = wanted && !(is_in_system(stored) && is_unchanged(plan, stored));
        decision.action = comes_back ? ACTION_REPLACE : ACTION_NONE;
    } else if (decision.current || wanted) {
        /* A directory can always stay. If the snapshot lacks it, it is removed, and uses of it
         * fail. A socket needs its directory. */
        auto_free char *parent = path_parent(stored);
        bool has_place = !S_ISSOCK(use->mode) || is_in_system(stored) ||
                         node_is_directory(node_find(plan->wanted, parent));
        bool can_stay = S_ISDIR(use->mode) || (has_place && is_unchanged(plan, stored));
        decision.is_relinked = !can_stay && keep_with_other_names(plan, &decision);
        decision.action = can_stay || decision.is_relinked ? ACTION_KEEP : ACTION_REPLACE;
    }
    return decision;
}

static void decide_each_path(struct plan *plan)
{
    for (size_t i = 0; i < plan->uses.count; i++) {
        const struct open_file *use = &plan->uses.items[i];
        auto_free char *key = xasprintf("%d%s", use->is_deleted, use->path);
        size_t index = json_get_count(plan->by_path, key, plan->count);
        if (index == plan->count) {
            json_object_set_new_nocheck(plan->by_path, key, json_integer((json_int_t)index));
            plan->decisions[index] = decide(plan, use);
            plan->count++;
        }
        plan->decision_of[i] = index;
        struct decision *decision = &plan->decisions[index];
        if (decision->action == ACTION_KEEP && use->is_read_write && S_ISREG(use->mode) &&
            !is_top_directory_unchanged(plan, decision->stored))
            decision->action = ACTION_REPLACE;
    }
}

/* The names of a hard-linked file are replaced together. Returns true if that changed any decision.
 */
static bool replace_other_links(struct plan *plan)
{
    bool changed = false;
    const struct decision *end = plan->decisions + plan->count;
    for (struct decision *one = plan->decisions; one < end; one++) {
        if (one->action != ACTION_KEEP || !one->current || !one->current->link_group)
            continue;
        for (const struct decision *other = plan->decisions; other < end; other++) {
            if (other->action == ACTION_REPLACE && other->current &&
                other->current->link_group == one->current->link_group) {
                one->action = ACTION_REPLACE;
                changed = true;
            }
        }
    }
    return changed;
}

static void mark_group_to_replace(struct node *node, uint64_t link_group)
{
    node->must_replace |= node->link_group == link_group;
    for (uint32_t i = 0; S_ISDIR(node->mode) && i < node->count; i++)
        mark_group_to_replace(node->children[i], link_group);
}

static void mark(const struct plan *plan, const struct decision *decision)
{
    struct node *node = decision->current;
    if (!node)
        return;
    if (decision->action == ACTION_KEEP && S_ISSOCK(node->mode))
        node->must_stay = true;
    if (decision->action == ACTION_REPLACE && decision->is_relinked)
        set_same_file_for(plan, decision->stored, NULL);
    if (decision->action != ACTION_REPLACE || node->must_replace)
        return;
    node->must_replace = true;
    if (node->link_group)
        mark_group_to_replace(plan->current, node->link_group);
}

/* Returns the decision for a read-write regular file among uses [first, end) that has `action`, or
 * NULL. */
static struct decision *find_read_write(const struct plan *plan, size_t first, size_t end,
                                        enum action action)
{
    for (size_t i = first; i < end; i++) {
        struct decision *decision = &plan->decisions[plan->decision_of[i]];
        if (plan->uses.items[i].is_read_write && S_ISREG(decision->mode) &&
            decision->action == action)
            return decision;
    }
    return NULL;
}

/* A process's read-write files are replaced together. Otherwise SQLite, on closing, would write a
 * replaced log into a database that was kept. Returns true if that changed any decision. */
static bool replace_companions(struct plan *plan)
{
    bool changed = false;
    for (size_t first = 0, end = 0; first < plan->uses.count; first = end) {
        while (end < plan->uses.count && plan->uses.items[end].pid == plan->uses.items[first].pid)
            end++;
        if (!find_read_write(plan, first, end, ACTION_REPLACE))
            continue;
        for (struct decision *kept; (kept = find_read_write(plan, first, end, ACTION_KEEP));) {
            kept->action = ACTION_REPLACE;
            changed = true;
        }
    }
    return changed;
}

static bool is_affected(struct plan *plan, const struct open_file *use,
                        const struct decision *decision)
{
    if (use->kind == OPEN_DATA_DIRECTORY && decision->action == ACTION_KEEP)
        return !is_directory_unchanged(plan, decision->stored);
    return use->kind == OPEN_UNKNOWN || decision->action == ACTION_REPLACE;
}

static void find_uses(pid_t pid, void *list)
{
    if (pid != getppid())
        open_files_find(pid, list);
}

void in_use_decide(struct node *current, struct node *wanted, struct open_files *replaced)
{
    json_auto_t *by_path = json_object(), *same_directories = json_object();
    struct plan plan = { .current = current,
                         .wanted = wanted,
                         .by_path = by_path,
                         .same_directories = same_directories };
    find_mounts(&plan.mounts);
    keep_mount_points(current, &plan.mounts);
    struct node *system = node_child(wanted, TOP_SYSTEM);
    if (system && !compare_trees(node_child(current, TOP_SYSTEM), system, true))
        open_files_include_system();
    procfs_for_each(find_uses, &plan.uses);
    auto_free size_t *decision_of = xmalloc((plan.uses.count + 1) * sizeof *decision_of);
    auto_free struct decision *decisions = xmalloc((plan.uses.count + 1) * sizeof *decisions);
    plan.decision_of = decision_of;
    plan.decisions = decisions;

    decide_each_path(&plan);
    while (replace_companions(&plan) || replace_other_links(&plan))
        ;
    for (size_t i = 0; i < plan.uses.count; i++)
        if (is_affected(&plan, &plan.uses.items[i], &decisions[decision_of[i]]))
            open_files_add(replaced, &plan.uses.items[i]);
    for (const struct decision *each = decisions; each < decisions + plan.count; each++) {
        mark(&plan, each);
        free(each->stored);
    }
    open_files_clear(&plan.uses);
    buffer_clear(&plan.mounts);
}
