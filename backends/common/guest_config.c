#include "backends/common/guest_config.h"

#include <inttypes.h>
#include <stdio.h>
#include <tar.h>

#include "base/hash.h"
#include "base/text.h"
#include "os/embedded.h"
#include "wire/protocol.h"

#define FIRST_OWN_ID 20000
#define OWN_IDS 40000
#define TAR_BLOCK ((size_t)512)

const struct own_directory own_directories[OWN_DIRECTORIES] = { { "workspace", GUEST_WORKSPACE },
                                                                { "home", GUEST_HOME },
                                                                { "tmp", "/tmp" },
                                                                { "logs", GUEST_LOGS } };

struct terms guest_config_new(const struct launch_spec *spec)
{
    struct terms terms = { .spec = spec,
                           .isolation = backend_isolation(spec->backend, spec->host),
                           .directory = "/.sandpit-",
                           .uid = GUEST_USUAL_ID,
                           .gid = GUEST_USUAL_ID,
                           .memory_mb = spec->limits.memory_mb,
                           .lease_ms = LEASE_MS,
                           .has_cpu_quota = true };
    id_generate(terms.directory + strlen(terms.directory), "");
    return terms;
}

void guest_config_take_own_user(struct terms *terms)
{
    const char *id = terms->spec->id;
    terms->uid = terms->gid = FIRST_OWN_ID + (unsigned)(hash_bytes(id, strlen(id)) % OWN_IDS);
}

static json_t *filters_for(const struct terms *terms)
{
    json_t *filters = json_pack("[s, s]", "allow.bpf", "deny.bpf");
    bool any_writable = false;
    for (size_t i = 0; i < terms->spec->mount_count; i++)
        any_writable |= terms->spec->mounts[i].writable;
    if (any_writable)
        json_array_append_new(filters, json_string("setid.bpf"));
    if (!terms->has_cpu_quota)
        json_array_append_new(filters, json_string("pinned.bpf"));
    return filters;
}

static json_t *mount_paths(const struct launch_spec *spec)
{
    json_t *paths = json_array();
    for (size_t i = 0; i < spec->mount_count; i++)
        json_array_append_new(paths, json_string(spec->mounts[i].path));
    return paths;
}

static void add_lodging(const struct terms *terms, json_t *all)
{
    json_t *places = json_object();
    for (size_t i = 0; i < OWN_DIRECTORIES; i++)
        json_set_string(places, own_directories[i].name, own_directories[i].path);
    json_object_set_new(all, "places", places);
    json_set_flag(all, "public",
                  terms->spec->host->public_urls && terms->spec->backend->capabilities.hosted);
}

json_t *guest_config_options(const struct terms *terms)
{
    const struct limits *limits = &terms->spec->limits;
    json_auto_t *all = json_pack("{s:s+, s:f, s:o}", "files", terms->directory, "/files", "cpus",
                                 limits->cpus, "filters", filters_for(terms));
    json_object_set_new(all, "mounts", mount_paths(terms->spec));
    json_set_count(all, "uid", terms->uid);
    json_set_count(all, "gid", terms->gid);
    json_set_count(all, "memory", terms->memory_mb * MIB);
    json_set_count(all, "pids", limits->pids);
    if (terms->lodges)
        add_lodging(terms, all);
    auto_free char *text = json_dumps(all, JSON_COMPACT);
    return json_pack("[s, o, s+]", "--network",
                     json_sprintf("--lease-ms=%" PRIu64, terms->lease_ms), "--settle=", text);
}

void guest_config_pack_agent(const char *path, struct buffer *tar)
{
    static const char zeroes[3 * TAR_BLOCK];
    const struct embedded *agent = embedded_get("sandpit-agent");
    struct {
        char name[100], mode[8], uid[8], gid[8], size[12], time[12], checksum[8], type, link[100];
        char magic[6], version[2], rest[247];
    } header = { .mode = "0000755", .type = REGTYPE, .magic = TMAGIC, .version = { '0', '0' } };
    snprintf(header.name, sizeof header.name, "%s", path + 1);
    snprintf(header.size, sizeof header.size, "%011o", (unsigned)agent->length);

    unsigned sum = ' ' * sizeof header.checksum;
    for (size_t i = 0; i < sizeof header; i++)
        sum += ((const unsigned char *)&header)[i];
    snprintf(header.checksum, sizeof header.checksum, "%06o", sum & 0777777);
    buffer_append(tar, &header, sizeof header);
    buffer_append(tar, agent->data, agent->length);
    buffer_append(tar, zeroes, -agent->length % TAR_BLOCK + 2 * TAR_BLOCK);
}

uint64_t guest_config_outer_memory(const struct launch_spec *spec)
{
    return (spec->limits.memory_mb * 3 / 2 + 256) * MIB;
}

uint64_t guest_config_outer_pids(const struct launch_spec *spec)
{
    return spec->limits.pids * 4 + 1024;
}

static const char *as_constant(const char *isolation)
{
    return streq(isolation, "vm")            ? "vm"
           : streq(isolation, "user_kernel") ? "user_kernel"
                                             : "container";
}

int guest_config_check_greeting(const struct terms *terms, const struct buffer *line,
                                struct error *err)
{
    const struct launch_spec *spec = terms->spec;
    json_auto_t *greeting = json_parse_object(buffer_text(line), line->length);
    const char *found = as_constant(json_get_string(greeting, "isolation", ""));
    if (json_object_get(greeting, "misplaced"))
        return fail(err, ERR_DENIED,
                    "A link is in the way of the mount at %.300s, so no code ran. Mount it "
                    "elsewhere, or remove the link on a server that does not share that folder.",
                    json_get_string(greeting, "misplaced", ""));
    if (!greeting || json_object_get(greeting, "error"))
        return fail(err, ERR_UNAVAILABLE,
                    "The agent did not start in %s: %.500s. Try another image or runtime.",
                    spec->image, json_get_string(greeting, "error", buffer_text(line)));
    if (!isolation_meets(found, terms->isolation))
        return fail(err, ERR_UNAVAILABLE,
                    "The runtime that was asked for is not in use: the agent found the isolation "
                    "%s, not %s. "
                    "No code ran. Check how the engine has that runtime set up.",
                    found, terms->isolation);
    if (spec->gpu && !json_get_flag(greeting, "has_gpu"))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The engine started it without a GPU. Leave gpu out, or install NVIDIA's "
                    "container toolkit there.");

    struct launch_report *report = spec->report;
    report->isolation = found;
    report->lease_ms = terms->lease_ms;
    report->memory = json_get_flag(greeting, "memory_cgroup") ? "cgroup" : NULL;
    report->pids = json_get_flag(greeting, "pids_cgroup") ? "cgroup"
                   : streq(found, "user_kernel")          ? "watchdog"
                                                          : NULL;
    report->cpus = spec->limits.cpus > 0 && terms->has_cpu_quota ? "cgroup" : NULL;
    report->cpu_count = (unsigned)json_get_count(greeting, "cpus", 0);
    report->has_network = json_get_flag(greeting, "has_network");
    return 0;
}
