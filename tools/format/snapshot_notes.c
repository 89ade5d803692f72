#include "tools/format/snapshot_notes.h"

#include "wire/protocol.h"

/* Why a save has no variables: a clause that follows "as", or NULL. */
static const char *checkpoint_failure(enum checkpoint_outcome outcome)
{
    static const char *const failures[] = {
        [CHECKPOINT_MADE] = NULL,
        [CHECKPOINT_DISABLED] = "the server has --no-standby",
        [CHECKPOINT_BUSY] = "a cell was running",
        [CHECKPOINT_FAILED] = "the interpreter could not be copied",
        [CHECKPOINT_ONLY_COPY] = NULL,
        [CHECKPOINT_BLANK] = NULL,
    };
    return failures[outcome];
}

void snapshot_note_checkpoint(struct call *call, const struct checkpoint_reply *checkpoint)
{
    const char *failure = checkpoint_failure(checkpoint->outcome);
    bool has_only_copy = checkpoint->outcome == CHECKPOINT_ONLY_COPY;
    json_set_flag(call->structured, "variables", !failure && !has_only_copy);
    if (failure || has_only_copy)
        call_note(call, "Python's variables are not in it, as %s.", failure ?: checkpoint->reason);
    if (has_only_copy)
        call_note(call, "A restore here still rolls them back while this is the latest snapshot, "
                        "but they will not reach forks or new sandboxes, or outlast a restart.");
    if (*checkpoint->temporary)
        call_note(call,
                  "Warning: Python has mapped %s, and snapshots leave out /tmp. A sandbox made "
                  "from_snapshot will lack that mapping, or all variables if it is a library. Keep "
                  "such files in " GUEST_WORKSPACE ".",
                  checkpoint->temporary);
}

void snapshot_note_losses(struct call *call, const char *losses)
{
    if (*losses)
        call_note(call, "These did not come back: %.1000s.", losses);
}

void snapshot_note_variables(struct call *call, bool has_variables, const char *reason)
{
    json_set_flag(call->structured, "variables", has_variables);
    if (!has_variables)
        call_note(call, "Python's variables did not come%s%.300s.", *reason ? ", as " : "", reason);
}

void snapshot_note_system(struct call *call, const struct restored_system *system)
{
    if (!system->has_set_aside)
        return;
    call_note(call,
              "%s, so what was installed or changed in %s is in " GUEST_LOGS
              "/" GUEST_SET_ASIDE_SYSTEM " instead.",
              system->is_other_base ? "The snapshot is from another base system"
                                    : "The system is read-only here",
              system->is_other_base ? "its package directories" : "it");
    json_t *names = json_array();
    auto_free char *copy = xstrdup(system->lost_packages);
    for (char *rest = copy, *name; (name = strsep(&rest, " "));)
        if (*name && !streq(name, "..."))
            json_array_append_new(names, json_string(name));
    json_object_set_new(call->structured, "reinstall", names);
    if (*system->lost_packages)
        call_note(call, "To get its packages back, run: sudo apt-get install -y%s",
                  system->lost_packages);
}

void snapshot_note_fill(struct call *call, const struct snapshot_fill_result *fill,
                        enum checkpoint_outcome checkpoint)
{
    snapshot_note_variables(call, fill->has_variables,
                            checkpoint_failure(checkpoint) ?: fill->no_variables);
    snapshot_note_losses(call, fill->losses);
    snapshot_note_system(call, &fill->system);
}
