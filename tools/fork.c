/* fork: makes new sandboxes that continue from the present state of one. */
#include "api/fork.h"

#include "tools/format/snapshot_notes.h"
#include "tools/table.h"

static void on_forked(void *ctx, const struct fork_result *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        result_fail(call, err);
        return;
    }
    json_t *ids = json_array();
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < result->count; i++) {
        json_array_append_new(ids, json_string(result->ids[i]));
        append_to_list(&list, result->ids[i]);
    }
    json_object_set_new(call->structured, "sandboxes", ids);
    snapshot_note_fill(call, &result->fill, result->checkpoint);
    for (size_t i = 0; i < result->mount_count; i++)
        if (result->mounts[i].writable)
            call_note(call, "They do not have the writable host folder %s.",
                      result->mounts[i].path);
    result_succeed(
        call, NULL,
        "Forked sandbox %s into %s. Pass one as sandbox_id. Each has its files, packages%s, "
        "but none of its other processes.",
        result->parent, list.data, result->fill.has_variables ? " and variables" : " and shell");
}

void tool_fork(struct call *call)
{
    api_fork(call_operation(call), MAX(call_count(call, "count"), 1), on_forked, call);
}
