/* A restore scans the sandbox's files, loads the snapshot's tree, plans the difference (plan.h),
 * and carries that out (journal.h). Only the listings that differ are fetched, and only the files
 * that are to be written. A snapshot of version 1 is one archive, so it is first unpacked whole. */
#include "guest/snapshot/restore.h"

#include <time.h>

#include "archive/format.h"
#include "archive/unpack.h"
#include "base/text.h"
#include "guest/snapshot/compression.h"
#include "guest/snapshot/fetch.h"
#include "guest/snapshot/in_use.h"
#include "guest/snapshot/other_system.h"
#include "guest/snapshot/places.h"
#include "guest/snapshot/plan.h"
#include "guest/sudo/lost_packages.h"
#include "guest/system/system.h"
#include "guest/tree/listing.h"
#include "guest/tree/scan.h"
#include "guest/tree/write.h"
#include "os/fd.h"

#define UNPACKED "unpacked"

static uint64_t limit_of(const struct restore *restore)
{
    return json_get_count(restore->args, "limit", 0);
}

static int load_archive(const struct restore *restore, struct node **wanted, struct error *err)
{
    struct unpack_options options = { .root = restore->work,
                                      .path = "/" UNPACKED,
                                      .shown_as = "the snapshot at ",
                                      .limit = limit_of(restore),
                                      .exact = true };
    FILE *in = compression_open_reader(restore->tunnel);
    json_auto_t *report = unpack_stream(in, &options);
    if (!compression_is_complete(in))
        return fail(err, ERR_UNAVAILABLE, SNAPSHOT_DAMAGED);
    struct node *tree;
    if (report_check(report, err) < 0 || scan_tree(&(struct scan_spec){ .directory = restore->work,
                                                                        .name = UNPACKED,
                                                                        .depth = DEPTH_OF_PATCH },
                                                   &tree, err) < 0)
        return -1;
    *wanted = node_new("snapshot", S_IFDIR | 0755);
    for (const char *const *top = (const char *[]){ TOP_WORKSPACE, TOP_HOME, NULL }; *top; top++) {
        scan_link_groups(node_child(tree, *top));
        node_put(*wanted, *top, node_child(tree, *top), NULL);
    }
    return 0;
}

static int verify_chunks(const struct node *tree, struct error *err)
{
    auto_buffer struct buffer contents = { 0 };
    tree_list_chunks(tree, &contents);
    return fetch_request(&contents, err) < 0 ? -1 : fetch_finish(err);
}

/* Returns the trees whose files are at hand, so that their listings need not be fetched. */
static struct node *find_known(const struct current *current)
{
    struct node *known = node_copy(current->tree, "known");
    const struct node *shared = current_read_shared(places_open_shared(SHARED_WORKSPACE));
    if (node_child(shared, TOP_WORKSPACE))
        node_set_child(known, node_child(shared, TOP_WORKSPACE));
    listing_find_stored(known);
    return known;
}

/* The server asks for `verify` if a pack has been written to since it was saved. */
static int load_packs(const struct current *current, const struct restore *restore,
                      struct node **wanted, struct error *err)
{
    bool verifies = json_get_flag(restore->args, "verify");
    struct node *known = verifies ? NULL : find_known(current);
    struct node *top = reference_parse(json_get_string(restore->args, "top", ""), "snapshot");
    if (!top)
        return fail(err, ERR_UNAVAILABLE, SNAPSHOT_DAMAGED);
    if (fetch_tree(top, known, verifies ? NULL : TOP_SHARED, limit_of(restore), err) < 0 ||
        (verifies && verify_chunks(top, err) < 0))
        return -1;
    *wanted = node_copy(top, "snapshot");
    node_remove_child(*wanted, TOP_SHARED);
    return 0;
}

/* Only a few entries of the logs are the snapshot's, so the directory is not. */
static void fit_logs(struct current *current, struct node *wanted, bool is_new)
{
    const struct node *stored = node_child(wanted, TOP_LOGS);
    struct node *logs = node_child(current->tree, TOP_LOGS);
    logs->mtime_ns = (int64_t)time(NULL) * NS_PER_S;
    node_set_child(wanted, node_copy_empty(logs));
    node_put(wanted, CHECKPOINT_DIRECTORY, node_child(stored, basename(CHECKPOINT_DIRECTORY)),
             NULL);
    /* An old snapshot leaves the system alone, and so the list of its packages. */
    node_put(wanted, PACKAGE_LIST, node_child(stored ?: logs, basename(PACKAGE_LIST)), NULL);

    auto_fd int shared = is_new ? places_open_shared(SHARED_CHECKPOINT) : -1;
    if (shared >= 0)
        node_put(wanted, CHECKPOINT_DIRECTORY "/" CHECKPOINT_IMAGE, NULL, NULL);
}

static int commit(const struct restore *restore, const struct restore_plan *plan,
                  const struct open_files *replaced, struct error *err)
{
    bool is_empty = plan->patch->count == 0 && plan->steps.length == 0;
    if (open_files_write(restore->replaced, replaced) < 0)
        error_set(err, ERR_UNAVAILABLE, "Cannot list the files in use: %m. Nothing was restored.");
    else if (is_empty || journal_begin(restore->work, plan, err) == 0)
        return journal_finish(restore->work, err);
    /* Nothing was replaced, so stop no process. */
    if (ftruncate(restore->replaced, 0) < 0)
        log_line("cannot clear the list of files in use: %m");
    return -1;
}

static int apply(struct current *current, const struct restore *restore, struct node *wanted,
                 struct system_fit *fit, struct error *err)
{
    bool is_new = restore->replaced < 0;
    __attribute__((cleanup(open_files_clear))) struct open_files replaced = { 0 };
    objects_mark_used(wanted); /* so that the index keeps them */
    const struct node *listings = node_find(wanted, SYSTEM_LISTINGS);
    fit_logs(current, wanted, is_new);
    *fit = other_system_fit(current, wanted);
    if (!fit->has_new_mirror)
        node_put(current->tree, SYSTEM_SAVED, NULL, NULL);
    else if (!fit->is_other_base)
        node_put(wanted, SYSTEM_LISTINGS, listings, NULL);
    if (is_new)
        in_use_keep_mount_points(current->tree);
    else
        in_use_decide(current->tree, wanted, &replaced);

    struct restore_plan plan;
    plan_restore(current, wanted, &plan);
    /* What the shared layers provide takes none of the sandbox's space. */
    bool shares = current->shared_home || current->shared_system;
    int result;
    if (node_disk_size(shares ? plan.patch : wanted) > limit_of(restore))
        result = fail(err, ERR_LIMIT, TREE_LIMIT_MESSAGE, (int)(limit_of(restore) / MIB));
    else
        result =
            is_new ? journal_apply_directly(&plan, err) : commit(restore, &plan, &replaced, err);
    buffer_clear(&plan.steps);
    return result;
}

json_t *restore_snapshot(struct current *current, const struct restore *restore)
{
    struct error err;
    struct node *wanted = NULL;
    struct system_fit fit = { 0 };
    bool has_packs = json_object_get(restore->args, "top");
    if (has_packs)
        fetch_open(restore->tunnel);
    bool failed = (!has_packs && load_archive(restore, &wanted, &err) < 0) ||
                  current_scan(current, &err) < 0 ||
                  (has_packs && load_packs(current, restore, &wanted, &err) < 0) ||
                  apply(current, restore, wanted, &fit, &err) < 0;
    if (has_packs)
        fetch_close();

    json_t *report = failed ? report_of_error(&err) : json_object();
    json_set_flag(report, "damaged", fetch_found_damage());
    json_set_flag(report, "other_base", fit.is_other_base);
    json_set_flag(report, "set_aside", fit.has_set_aside);
    json_set_flag(report, "new_mirror", fit.has_new_mirror);
    if (!failed && fit.has_set_aside)
        json_object_set_new(report, "lost_packages", lost_packages());
    return report;
}
