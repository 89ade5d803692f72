#include "store/retention.h"

#include "base/memory.h"
#include "store/store.h"

/* The most for a sandbox that was killed and has no name. */
#define KILLED_UNNAMED_MS ((uint64_t)3600 * 1000)

bool retention_assign(const struct retention *retention, struct sandbox_metadata *metadata)
{
    if (metadata->has_retention && !retention->is_explicit)
        return false;
    bool is_for_ever = metadata->name && !retention->is_explicit && !retention->is_for_team;
    uint64_t ms = is_for_ever ? KEEP_FOR_EVER : retention->ms;
    bool is_changed = !metadata->has_retention || metadata->retention_ms != ms;
    metadata->has_retention = true;
    metadata->retention_ms = ms;
    return is_changed;
}

/* A record from release 0.1.0 stores no retention. If it has a name, only a team's server may
 * expire it, and then only a team member's. */
static uint64_t unstored_retention(const struct retention *retention,
                                   const struct sandbox_metadata *metadata)
{
    bool is_members = !metadata_is_owned_by(metadata, LOCAL_PRINCIPAL);
    if (metadata->name && !(retention->is_for_team && is_members))
        return KEEP_FOR_EVER;
    return retention->ms;
}

uint64_t retention_of(const struct retention *retention, const struct sandbox_metadata *metadata)
{
    if (metadata->is_temporary)
        return 0;

    uint64_t ms;
    if (retention->is_explicit)
        ms = retention->ms;
    else if (metadata->has_retention)
        ms = metadata->retention_ms;
    else
        ms = unstored_retention(retention, metadata);
    return metadata->ended == ENDED_BY_KILL && !metadata->name ? MIN(ms, KILLED_UNNAMED_MS) : ms;
}

char *retention_format(uint64_t ms)
{
    if (ms == KEEP_FOR_EVER)
        return xstrdup("until it is deleted");
    auto_free char *duration = duration_format(ms / 1000);
    return xasprintf("for %s", duration);
}

json_t *retention_to_json(uint64_t ms)
{
    return ms == KEEP_FOR_EVER ? json_null() : json_seconds(ms);
}
