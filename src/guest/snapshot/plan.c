/* Theory of operation
 *
 * A plan has steps that remove entries or set their metadata, and a "patch": a tree of only what is
 * to be written afterwards, with the directories that lead to any change.
 *
 * For the system, both trees are overlay layers, and hold only what differs from the base system.
 * So an entry that only the sandbox has is not removed but reverted: whatever is below it must show
 * again. That does not work where a shared layer is below it, as those cannot change. The base
 * system's version is then copied from PACKAGES_HIDDEN. Where a shared layer has what is wanted, in
 * the system or the home, reverting shows it again at no cost in disk space. */
#include "guest/snapshot/plan.h"

#include "base/text.h"
#include "guest/snapshot/compare.h"
#include "guest/snapshot/places.h"
#include "guest/tree/scan.h"
#include "os/fd.h"

/* Overwriting a file writes it twice, and watchers are for source files. */
#define MAX_OVERWRITTEN MIB

struct planner {
    struct restore_plan *plan;
    struct buffer path;
    bool overwrites;     /* in this top directory */
    struct node *hidden; /* PACKAGES_HIDDEN, once it has been needed */
};

/* What is at one path. Each may be NULL. */
struct versions {
    struct node *current, *wanted, *shared;
    bool is_layer;
};

static void add_step(struct planner *planner, enum step_kind kind, const struct node *metadata)
{
    journal_add_step(planner->plan, kind, planner->path.data, metadata);
}

static bool has_same_metadata(const struct node *current, const struct node *wanted)
{
    return compare_access(current, wanted) && current->mtime_ns == wanted->mtime_ns;
}

/* A layer's directory through which the lower layers show. */
static bool is_transparent(const struct node *node)
{
    return node_is_directory(node) && !node->is_opaque;
}

/* Returns the patch for one path, or NULL if nothing is to be written there. */
static struct node *plan_entry(struct planner *planner, struct versions at);

/* Returns the children's patches in a copy of `like`, or NULL if nothing below has to change. */
static struct node *plan_children(struct planner *planner, struct versions at,
                                  const struct node *like)
{
    struct node *patch = NULL;
    size_t length = planner->path.length, steps = planner->plan->steps.length;
    struct node_pairs pairs = { .directories = { at.current, at.wanted } };
    for (struct versions child = at; node_next_pair(&pairs, &child.current, &child.wanted);) {
        if (child.current == child.wanted && S_ISREG(child.current->mode) &&
            !child.current->must_replace)
            continue;
        const char *name = (child.current ?: child.wanted)->name;
        child.shared = at.current && at.current->was_opaque ? NULL : node_child(at.shared, name);
        buffer_puts(&planner->path, "/");
        buffer_puts(&planner->path, name);
        struct node *below = plan_entry(planner, child);
        buffer_truncate(&planner->path, length);
        if (below)
            node_set_child(patch = patch ?: node_copy_empty(like), below);
    }
    bool has_steps = planner->plan->steps.length > steps;
    return patch ?: has_steps && at.wanted ? node_copy_empty(like) : NULL;
}

static struct node *plan_directory(struct planner *planner, struct versions at)
{
    struct node *patch = plan_children(planner, at, at.wanted);
    if (!patch && !(at.current && has_same_metadata(at.current, at.wanted)))
        return node_copy_empty(at.wanted);
    if (patch && patch->count > 0 && !at.is_layer)
        add_step(planner, STEP_FINISH_DIRECTORY, at.wanted);
    return patch;
}

/* Some file watchers follow an inode, and would miss every later edit of a file that was replaced.
 * A process that has the file open must not see it change, though. */
static bool can_overwrite(const struct planner *planner, struct versions at)
{
    return at.current && S_ISREG(at.current->mode) && S_ISREG(at.wanted->mode) &&
           !at.current->must_replace && !at.current->has_links && !at.current->is_shared &&
           !at.wanted->link_group && !at.wanted->same_file && at.wanted->size <= MAX_OVERWRITTEN &&
           !at.is_layer && planner->overwrites;
}

static struct node *plan_leaf(struct planner *planner, struct versions at)
{
    if (at.current && !at.current->must_replace && compare_content(at.current, at.wanted)) {
        if (!has_same_metadata(at.current, at.wanted))
            add_step(planner, STEP_SET_METADATA, at.wanted);
        return NULL;
    }
    if (at.shared && !(at.current && at.current->must_replace) && !at.wanted->same_file &&
        has_same_metadata(at.shared, at.wanted) && compare_content(at.shared, at.wanted)) {
        add_step(planner, STEP_REVERT, NULL);
        return NULL;
    }
    if (node_is_directory(at.current))
        add_step(planner, STEP_REMOVE, NULL);
    else if (can_overwrite(planner, at))
        add_step(planner, STEP_OVERWRITE, at.wanted);
    return at.wanted;
}

/* Ordinary directories */

static struct node *plan_plain(struct planner *planner, struct versions at)
{
    if (at.wanted && S_ISSOCK(at.wanted->mode))
        at.wanted = NULL;
    if (node_is_directory(at.shared) && node_is_directory(at.wanted) &&
        !node_is_directory(at.current)) {
        add_step(planner, STEP_REVERT, NULL);
        at.current = at.shared;
    }
    if (!at.current)
        return at.wanted && !S_ISDIR(at.wanted->mode) ? plan_leaf(planner, at) : at.wanted;
    if (at.current->must_stay && S_ISDIR(at.current->mode) && !node_is_directory(at.wanted))
        at.wanted = node_copy_empty(at.current);
    if (!at.wanted) {
        if (!at.current->must_stay)
            add_step(planner, STEP_REMOVE, NULL);
        return NULL;
    }
    if (!S_ISDIR(at.wanted->mode))
        return plan_leaf(planner, at);
    if (S_ISDIR(at.current->mode))
        return plan_directory(planner, at);
    add_step(planner, STEP_REMOVE, NULL);
    return at.wanted;
}

/* Layers */

static struct node *find_hidden(struct planner *planner)
{
    struct error ignored;
    if (!planner->hidden)
        scan_tree(&(struct scan_spec){ .directory = places_open_shared(SHARED_PACKAGES),
                                       .name = PACKAGES_HIDDEN },
                  &planner->hidden, &ignored);
    return node_find(planner->hidden, planner->path.data + strlen(TOP_SYSTEM "/"));
}

/* The base system's version must show again, with anything that is wanted on top. */
static struct node *plan_revert(struct planner *planner, struct versions at)
{
    struct node *hidden = at.shared ? find_hidden(planner) : NULL;
    if (at.shared && !(is_transparent(at.shared) && node_is_directory(hidden))) {
        if (!node_is_whiteout(at.current))
            add_step(planner, STEP_REMOVE, NULL);
        return node_flatten(node_merge(hidden, at.wanted));
    }
    if (is_transparent(at.current)) {
        struct node *patch = plan_children(planner, at, at.current);
        if (!at.shared)
            add_step(planner, STEP_REVERT_IF_EMPTY, NULL);
        return patch;
    }
    add_step(planner, STEP_REVERT, NULL);
    at.current = at.shared;
    return plan_entry(planner, at);
}

static struct node *plan_layer(struct planner *planner, struct versions at)
{
    if (at.wanted && S_ISSOCK(at.wanted->mode))
        at.wanted = NULL;
    if (!at.wanted && (!at.current || (at.current->must_stay && !S_ISDIR(at.current->mode))))
        return NULL;
    if (!at.wanted || (is_transparent(at.wanted) && at.current && !is_transparent(at.current)))
        return plan_revert(planner, at);
    if (is_transparent(at.wanted))
        return plan_directory(planner, at);
    if (!S_ISDIR(at.wanted->mode) && !node_is_whiteout(at.wanted))
        return plan_leaf(planner, at);

    if (node_is_whiteout(at.current) && node_is_whiteout(at.wanted))
        return NULL;
    if (at.current && at.current->is_opaque && at.wanted->is_opaque)
        return plan_directory(planner,
                              (struct versions){ .current = at.current, .wanted = at.wanted });
    add_step(planner, STEP_REMOVE, NULL);
    return node_flatten(at.wanted);
}

static struct node *plan_entry(struct planner *planner, struct versions at)
{
    return at.is_layer ? plan_layer(planner, at) : plan_plain(planner, at);
}

void plan_restore(const struct current *current, struct node *wanted, struct restore_plan *plan)
{
    struct planner planner = { .plan = plan };
    *plan = (struct restore_plan){ .patch = node_copy_empty(wanted) };
    for (uint32_t i = 0; i < wanted->count; i++) {
        struct node *top = wanted->children[i];
        struct versions at = { .current = node_child(current->tree, top->name), .wanted = top };
        if (!node_is_directory(at.current) || !node_is_directory(top))
            continue;
        at.is_layer = streq(top->name, TOP_SYSTEM);
        bool is_home = streq(top->name, TOP_HOME);
        at.shared = at.is_layer ? current->shared_system : is_home ? current->shared_home : NULL;
        planner.overwrites = is_home || streq(top->name, TOP_WORKSPACE);
        buffer_truncate(&planner.path, 0);
        buffer_puts(&planner.path, top->name);
        /* A launch may change the root directory's mtime, which is not worth a sync. */
        struct node *patch =
            at.is_layer ? plan_children(&planner, at, at.current) : plan_directory(&planner, at);
        if (patch)
            node_set_child(plan->patch, patch);
    }
    buffer_clear(&planner.path);
}
