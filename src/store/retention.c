#include "store/retention.h"

#include "base/memory.h"
#include "store/store.h"

/* The member of a record: milliseconds, or null for ever. */
#define MEMBER "retention_ms"
/* The most for a sandbox that was killed and has no name. */
#define KILLED_UNNAMED_MS ((uint64_t)3600 * 1000)

static bool is_named(const json_t *record)
{
    return json_get_string(record, "name", NULL);
}

bool retention_store(const struct retention *retention, json_t *record)
{
    const json_t *stored = json_object_get(record, MEMBER);
    if (stored && !retention->is_explicit)
        return false;
    bool is_for_ever = is_named(record) && !retention->is_explicit && !retention->is_for_team;
    json_t *value = is_for_ever ? json_null() : json_integer((json_int_t)retention->ms);
    bool is_changed = !json_equal(stored, value);
    json_object_set_new(record, MEMBER, value);
    return is_changed;
}

/* A record from release 0.1.0 stores no retention. If it has a name, only a team's server may
 * expire it, and then only a team member's. */
static uint64_t unstored_retention(const struct retention *retention, const json_t *record)
{
    bool is_members = !streq(json_get_string(record, "principal", ""), LOCAL_PRINCIPAL);
    if (is_named(record) && !(retention->is_for_team && is_members))
        return KEEP_FOR_EVER;
    return retention->ms;
}

uint64_t retention_of(const struct retention *retention, const json_t *record)
{
    if (json_get_flag(record, "temporary"))
        return 0;

    uint64_t ms;
    if (retention->is_explicit)
        ms = retention->ms;
    else if (json_object_get(record, MEMBER))
        ms = json_get_count(record, MEMBER, KEEP_FOR_EVER);
    else
        ms = unstored_retention(retention, record);

    bool was_killed = streq(json_get_string(record, "ended", ""), "kill");
    return was_killed && !is_named(record) ? MIN(ms, KILLED_UNNAMED_MS) : ms;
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
