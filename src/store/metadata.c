#include "store/metadata.h"

#include "base/memory.h"
#include "base/text.h"

#define MAX_USER_ACTIONS 12

enum type {
    STRING,
    COUNT,
    NUMBER,
    FLAG,
    VALUE, /* any JSON */
};

#define AT(member) offsetof(struct sandbox_metadata, member)

/* The members that map directly. Each is left out of the JSON when it is NULL, 0 or false. */
static const struct member {
    const char *key;
    enum type type;
    size_t offset;
} members[] = {
    { "principal", STRING, AT(principal) },
    { "name", STRING, AT(name) },
    { "backend", STRING, AT(backend) },
    { "created_at", COUNT, AT(created_at) },
    { "image", STRING, AT(image) },
    { "gpu", STRING, AT(gpu) },
    { "idle_timeout_ms", COUNT, AT(idle_timeout_ms) },
    { "memory_mb", COUNT, AT(memory_mb) },
    { "disk_mb", COUNT, AT(disk_mb) },
    { "cpus", NUMBER, AT(cpus) },
    { "env", VALUE, AT(env) },
    { "mounts", VALUE, AT(mounts) },
    { "allow_hosts", VALUE, AT(allow_hosts) },
    { "labels", VALUE, AT(labels) },
    { "deadline_ms", COUNT, AT(deadline_ms) },
    { "pauses_at_deadline", FLAG, AT(pauses_at_deadline) },
    { "e2b", VALUE, AT(e2b) },
    { "granted_hosts", VALUE, AT(granted_hosts) },
    { "ports", VALUE, AT(ports) },
    { "project", STRING, AT(project.host_path) },
    { "project_top", STRING, AT(project.top) },
    { "project_branch", STRING, AT(project.branch) },
    { "project_commit", STRING, AT(project.commit) },
    { "project_sandbox_commit", STRING, AT(project.sandbox_commit) },
    { "project_files", COUNT, AT(project.files) },
    { "patch_is_kept", FLAG, AT(patch_is_kept) },
    { "temporary", FLAG, AT(is_temporary) },
    { "left_empty", FLAG, AT(left_empty) },
    { "snapshot", STRING, AT(snapshot) },
    { "recent_snapshots", VALUE, AT(recent_snapshots) },
    { "shared_parts", VALUE, AT(shared_parts) },
    { "disk_bytes", COUNT, AT(disk_bytes) },
    { "last_server", COUNT, AT(last_server) },
    { "user_actions", VALUE, AT(user_actions) },
    { "stopped_for", STRING, AT(stopped_for) },
    { "files_expired", FLAG, AT(files_expired) },
    { "masks_shown", VALUE, AT(masks_shown) },
    { "repositories", VALUE, AT(repositories) },
};

static const char *const converted_keys[] = { "version", "retention_ms", "ended", "usage" };

struct sandbox_metadata *metadata_new(void)
{
    struct sandbox_metadata *metadata = xzalloc(sizeof *metadata);
    metadata->references = 1;
    return metadata;
}

struct sandbox_metadata *metadata_ref(struct sandbox_metadata *metadata)
{
    metadata->references++;
    return metadata;
}

void metadata_unref(struct sandbox_metadata *metadata)
{
    if (!metadata || --metadata->references > 0)
        return;
    for (size_t i = 0; i < ARRAY_LEN(members); i++) {
        void *field = (char *)metadata + members[i].offset;
        if (members[i].type == STRING)
            free(*(char **)field);
        else if (members[i].type == VALUE)
            json_decref(*(json_t **)field);
    }
    json_decref(metadata->unknown);
    free(metadata);
}

void metadata_set(char **member, const char *value)
{
    char *copy = value ? xstrdup(value) : NULL;
    free(*member);
    *member = copy;
}

void metadata_add_user_action(struct sandbox_metadata *metadata, const char *sentence)
{
    json_t *actions = metadata->user_actions = metadata->user_actions ?: json_array();
    size_t count = json_array_size(actions);
    if (streq(json_string_value(json_array_get(actions, count - 1)) ?: "", sentence))
        return;
    if (count >= MAX_USER_ACTIONS) {
        json_array_remove(actions, 0);
        json_array_set_new(actions, 0, json_string("The user did more before these."));
    }
    json_array_append_new(actions, json_from_text(sentence));
}

void metadata_copy_project(struct sandbox_metadata *to, const struct sandbox_metadata *from)
{
    metadata_set(&to->project.host_path, from->project.host_path);
    metadata_set(&to->project.top, from->project.top);
    metadata_set(&to->project.branch, from->project.branch);
    metadata_set(&to->project.commit, from->project.commit);
    metadata_set(&to->project.sandbox_commit, from->project.sandbox_commit);
    to->project.files = from->project.files;
}

json_t *metadata_project_to_json(const struct sandbox_metadata *metadata)
{
    return metadata_to_json(&(struct sandbox_metadata){ .project = metadata->project });
}

bool metadata_is_owned_by(const struct sandbox_metadata *metadata, const char *principal)
{
    return metadata->principal && streq(metadata->principal, principal);
}

static void read_member(const struct member *member, const json_t *record, void *field)
{
    switch (member->type) {
    case STRING:
        metadata_set(field, json_get_string(record, member->key, NULL));
        break;
    case COUNT:
        *(uint64_t *)field = json_get_count(record, member->key, 0);
        break;
    case NUMBER:
        *(double *)field = json_get_number(record, member->key, 0);
        break;
    case FLAG:
        *(bool *)field = json_get_flag(record, member->key);
        break;
    case VALUE:
        *(json_t **)field = json_incref(json_object_get(record, member->key));
        break;
    }
}

/* NULL if the member is to be left out. */
static json_t *write_member(const struct member *member, const void *field)
{
    switch (member->type) {
    case STRING:
        return *(char *const *)field ? json_from_text(*(char *const *)field) : NULL;
    case COUNT:
        return *(const uint64_t *)field ? json_integer((json_int_t)(*(const uint64_t *)field))
                                        : NULL;
    case NUMBER:
        return *(const double *)field > 0 ? json_real(*(const double *)field) : NULL;
    case FLAG:
        return *(const bool *)field ? json_true() : NULL;
    case VALUE:
        return json_incref(*(json_t *const *)field);
    }
    return NULL;
}

struct sandbox_metadata *metadata_from_json(json_t *record)
{
    struct sandbox_metadata *metadata = metadata_new();
    metadata->unknown = json_copy(record);
    for (size_t i = 0; i < ARRAY_LEN(members); i++) {
        read_member(&members[i], record, (char *)metadata + members[i].offset);
        json_object_del(metadata->unknown, members[i].key);
    }
    for (size_t i = 0; i < ARRAY_LEN(converted_keys); i++)
        json_object_del(metadata->unknown, converted_keys[i]);

    metadata->has_retention = json_object_get(record, "retention_ms");
    metadata->retention_ms = json_get_count(record, "retention_ms", KEEP_FOR_EVER);
    const char *ended = json_get_string(record, "ended", NULL);
    if (ended)
        metadata->ended = streq(ended, "kill") ? ENDED_BY_KILL : ENDED_BY_LIFETIME;
    metadata->usage = usage_totals_from_json(json_object_get(record, "usage"));
    return metadata;
}

json_t *metadata_to_json(const struct sandbox_metadata *metadata)
{
    json_t *record = json_pack("{s:i}", "version", METADATA_VERSION);
    for (size_t i = 0; i < ARRAY_LEN(members); i++)
        json_object_set_new(record, members[i].key,
                            write_member(&members[i], (const char *)metadata + members[i].offset));

    if (metadata->has_retention && metadata->retention_ms == KEEP_FOR_EVER)
        json_object_set_new(record, "retention_ms", json_null());
    else if (metadata->has_retention)
        json_set_count(record, "retention_ms", metadata->retention_ms);
    if (metadata->ended)
        json_set_string(record, "ended", metadata->ended == ENDED_BY_KILL ? "kill" : "lifetime");
    json_object_set_new(record, "usage", usage_totals_to_json(&metadata->usage));
    json_object_update(record, metadata->unknown);
    return record;
}

void usage_totals_add(struct usage_totals *totals, const struct usage_totals *more)
{
    totals->wall_ms += more->wall_ms;
    totals->cpu_ms += more->cpu_ms;
    totals->calls += more->calls;
    totals->bytes_out += more->bytes_out;
    totals->peak_kib = MAX(totals->peak_kib, more->peak_kib);
    totals->cost += more->cost;
}

struct usage_totals usage_totals_from_json(const json_t *object)
{
    return (struct usage_totals){ .wall_ms = json_get_count(object, "wall_ms", 0),
                                  .cpu_ms = json_get_count(object, "cpu_ms", 0),
                                  .calls = json_get_count(object, "calls", 0),
                                  .bytes_out = json_get_count(object, "bytes_out", 0),
                                  .peak_kib = json_get_count(object, "peak_kib", 0),
                                  .cost = json_get_number(object, "cost", 0) };
}

json_t *usage_totals_to_json(const struct usage_totals *totals)
{
    json_t *object = json_object();
    json_set_count(object, "wall_ms", totals->wall_ms);
    json_set_count(object, "cpu_ms", totals->cpu_ms);
    json_set_count(object, "calls", totals->calls);
    json_set_count(object, "bytes_out", totals->bytes_out);
    json_set_count(object, "peak_kib", totals->peak_kib);
    json_object_set_new(object, "cost", json_real(totals->cost));
    return object;
}
