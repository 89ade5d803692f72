/* Theory of operation
 *
 * A part is extracted once, when the first child needs it. That takes a sandbox, because the files
 * need the right owners, and the host never parses a snapshot. It is an extra one that runs no
 * code, and its files are published only after its last process has gone. So nothing can change a
 * part that children use.
 *
 * A part's key is the place of its listing in the packs, which determines all of its content. So
 * snapshots with the same packages use the same part, and no sandbox can choose what another gets.
 */
#include "sandbox/shared_parts.h"

#include <inttypes.h>

#include "archive/restore_layout.h"
#include "archive/system_layers.h"
#include "base/hash.h"
#include "os/fd.h"
#include "os/file_copy.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"
#include "sandbox/files/archive.h"
#include "sandbox/files/snapshot_transfer.h"
#include "sandbox/files/transfer.h"
#include "sandbox/image_select.h"
#include "sandbox/launch.h"
#include "sandbox/start.h"
#include "store/shared_parts.h"

struct child {
    struct sandbox *box;
    struct snapshot *snapshot;
    json_t *keys; /* {PART: KEY} */
    STAILQ_ENTRY(child) link;
};

struct extraction {
    struct snapshot *snapshot;
    json_t *keys; /* of the parts that were missing */
    struct sandbox *box;
    struct sandbox_hook stopped;
    struct {
        char id[ID_SIZE];
        int lock;
    } staged[SHARED_PARTS];
    STAILQ_HEAD(, child) children;
    LIST_ENTRY(extraction) link;
};

static LIST_HEAD(, extraction) extractions;

/* Choosing the parts */

static bool can_reflink(const struct store *store)
{
    static enum {
        UNKNOWN,
        YES,
        NO
    } answer;
    if (answer == UNKNOWN) {
        auto_fd int from = openat(store->root, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
        auto_fd int to = openat(store->root, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
        answer = file_reflink(from, to) == 0 ? YES : NO;
    }
    return answer == YES;
}

static const char *reference_to(const struct snapshot *snapshot, enum shared_part part)
{
    if (part == SHARED_WORKSPACE && !can_reflink(snapshot->store))
        return NULL;
    return json_get_string(snapshot->manifest, shared_part_names[part], NULL);
}

bool shared_parts_exist_in(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < SHARED_PARTS; i++)
        if (reference_to(snapshot, (enum shared_part)i))
            return true;
    return false;
}

static bool has_writable_mount(const struct launch_spec *spec)
{
    for (size_t i = 0; i < spec->mount_count; i++)
        if (spec->mounts[i].writable)
            return true;
    return false;
}

/* What is extracted also depends on the base system and on the ids that the sandbox has. One with a
 * writable mount has fewer, and could not change the packages' files. */
static json_t *keys_for(const struct sandbox *box, const struct snapshot *snapshot)
{
    const struct manager *manager = box->manager;
    const char *image = image_select(manager, box->backend, box->metadata, true);
    auto_free char *variant = xasprintf("%d %s", manager->host.no_subids, image ?: "");
    json_t *keys = json_object();
    for (size_t i = 0; box->backend->capabilities.shares_parts && i < SHARED_PARTS; i++) {
        const char *reference = reference_to(snapshot, (enum shared_part)i);
        if (!reference || (i == SHARED_PACKAGES && has_writable_mount(&box->spec)))
            continue;
        auto_free char *key = xasprintf("%s-%s-%" PRIx64, shared_part_names[i], reference,
                                        hash_bytes(variant, strlen(variant)));
        json_set_string(keys, shared_part_names[i], key);
    }
    return keys;
}

/* Moves the parts that exist from `keys` to the sandbox's metadata. The snapshot refers to them
 * too, so that they are there for its next child. */
static void take_parts(struct child *child)
{
    struct sandbox *box = child->box;
    const struct snapshot *snapshot = child->snapshot;
    for (size_t i = 0; sandbox_is_live(box) && i < SHARED_PARTS; i++) {
        const char *name = shared_part_names[i], *key = json_get_string(child->keys, name, NULL);
        if (!key || shared_part_use(snapshot->store, snapshot->principal, key, snapshot->fd) < 0 ||
            (i != SHARED_WORKSPACE &&
             shared_part_use(snapshot->store, snapshot->principal, key, box->dir.dir) < 0))
            continue;
        box->metadata->shared_parts = box->metadata->shared_parts ?: json_object();
        json_set_string(box->metadata->shared_parts, name, key);
        json_object_del(child->keys, name);
    }
}

static void launch(struct child *child)
{
    struct sandbox *box = child->box;
    box->metadata->awaits_shared_parts = false;
    launch_start(box);
    sandbox_release(box);
    snapshot_unref(child->snapshot);
    json_decref(child->keys);
    free(child);
}

/* Extracting */

static void on_stopped(struct sandbox_hook *hook, struct sandbox *box)
{
    auto_free struct extraction *extraction = container_of(hook, struct extraction, stopped);
    const struct snapshot *snapshot = extraction->snapshot;
    LIST_REMOVE(extraction, link);
    for (size_t i = 0; i < SHARED_PARTS; i++)
        if (extraction->staged[i].lock >= 0)
            shared_part_publish(snapshot->store, snapshot->principal, extraction->staged[i].id,
                                json_get_string(extraction->keys, shared_part_names[i], ""));
    for (struct child *child; (child = STAILQ_FIRST(&extraction->children));) {
        STAILQ_REMOVE_HEAD(&extraction->children, link);
        take_parts(child);
        launch(child);
    }
    for (size_t i = 0; i < SHARED_PARTS; i++)
        closep(&extraction->staged[i].lock);
    snapshot_unref(extraction->snapshot);
    json_decref(extraction->keys);
}

static void stage_parts(struct extraction *extraction)
{
    const struct snapshot *snapshot = extraction->snapshot;
    auto_fd int files = open(extraction->box->spec.files, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd int drafts = openat(files, SHARED_DRAFTS, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    for (size_t i = 0; i < SHARED_PARTS; i++) {
        id_generate(extraction->staged[i].id, "");
        if (json_object_get(extraction->keys, shared_part_names[i]))
            extraction->staged[i].lock =
                shared_part_stage(snapshot->store, snapshot->principal, extraction->staged[i].id,
                                  drafts, shared_part_names[i]);
    }
}

/* The sandbox is held, but `extraction` is gone once that has stopped. */
static struct extraction *extraction_in(const struct sandbox *box)
{
    struct extraction *extraction;
    LIST_FOREACH (extraction, &extractions, link)
        if (extraction->box == box && sandbox_is_live(box))
            break;
    return extraction;
}

static void on_extracted(void *ctx, json_t *report, json_t *clone, const struct error *err)
{
    struct sandbox *box = ctx;
    struct extraction *extraction = extraction_in(box);
    if (extraction && err)
        log_line("cannot share a snapshot's files, so each child gets a copy: %s", err->message);
    else if (extraction)
        stage_parts(extraction);
    if (extraction)
        sandbox_stop(box, STOP_DELETE);
    sandbox_release(box);
}

static void on_ready(void *ctx, const struct error *err)
{
    struct sandbox *box = ctx;
    const struct extraction *extraction = extraction_in(box);
    if (!extraction || err) {
        on_extracted(box, NULL, NULL, err);
        return;
    }
    json_t *args = snapshot_transfer_args(box);
    json_set_count(args, "limit", archive_limit(box->manager));
    for (size_t i = 0; i < SHARED_PARTS; i++)
        if (json_object_get(extraction->keys, shared_part_names[i]))
            json_set_string(args, shared_part_names[i],
                            reference_to(extraction->snapshot, (enum shared_part)i));
    transfer_start(box, &(struct transfer_spec){ .job = json_pack("{s:s}", "kind", "packs"),
                                                 .op = "extract",
                                                 .args = args,
                                                 .file = extraction->snapshot->fd,
                                                 .done = on_extracted,
                                                 .ctx = box });
}

static struct extraction *start_extraction(const struct child *child)
{
    struct manager *manager = child->box->manager;
    const struct backend *backend = child->box->backend;
    struct sandbox_dir dir;
    if (store_create_warm(&manager->store, &dir, &(struct error){ 0 }) < 0)
        return NULL;
    metadata_set(&dir.metadata->image, child->box->metadata->image);

    struct extraction *extraction = xmalloc(sizeof *extraction);
    *extraction = (struct extraction){ .snapshot = snapshot_ref(child->snapshot),
                                       .keys = json_copy(child->keys) };
    for (size_t i = 0; i < SHARED_PARTS; i++)
        extraction->staged[i].lock = -1;
    STAILQ_INIT(&extraction->children);
    LIST_INSERT_HEAD(&extractions, extraction, link);

    struct sandbox *box = extraction->box = sandbox_start_internal(manager, backend, &dir);
    sandbox_add_hook(box, HOOK_STOPPED, &extraction->stopped, on_stopped);
    sandbox_hold(box);
    sandbox_when_ready(box, on_ready, box);
    return extraction;
}

static struct extraction *find_extraction(const struct child *child)
{
    struct extraction *extraction;
    LIST_FOREACH (extraction, &extractions, link)
        if (streq(extraction->snapshot->principal, child->snapshot->principal) &&
            json_equal(extraction->keys, child->keys))
            break;
    return extraction;
}

void shared_parts_provide(struct sandbox *box, struct snapshot *snapshot)
{
    struct child *child = xmalloc(sizeof *child);
    *child = (struct child){ .box = box,
                             .snapshot = snapshot_ref(snapshot),
                             .keys = keys_for(box, snapshot) };
    sandbox_hold(box);
    take_parts(child);
    struct extraction *extraction = json_object_size(child->keys) == 0 || !sandbox_is_live(box)
                                        ? NULL
                                        : find_extraction(child) ?: start_extraction(child);
    if (extraction)
        STAILQ_INSERT_TAIL(&extraction->children, child, link);
    else
        launch(child);
}
