#include "backends/common/guest_config.h"

#include <inttypes.h>
#include <stdio.h>
#include <tar.h>

#include "base/hash.h"
#include "base/text.h"
#include "os/embedded.h"
#include "wire/protocol.h"

#define FIRST_UNIQUE_ID 20000
#define UNIQUE_ID_COUNT 40000
#define TAR_BLOCK ((size_t)512)

const struct guest_volume guest_volumes[GUEST_VOLUME_COUNT] = { { "workspace", GUEST_WORKSPACE },
                                                                { "home", GUEST_HOME },
                                                                { "tmp", "/tmp" },
                                                                { "logs", GUEST_LOGS } };

const char *guest_volume_second_path(const struct launch_spec *spec,
                                     const struct guest_volume *volume)
{
    return spec->has_user_home && streq(volume->path, GUEST_HOME) ? GUEST_USER_HOME : NULL;
}

struct guest_config guest_config_new(const struct launch_spec *spec)
{
    struct guest_config config = { .spec = spec,
                                   .isolation = backend_isolation(spec->backend, spec->host),
                                   .directory = "/.sandpit-",
                                   .uid = GUEST_DEFAULT_ID,
                                   .gid = GUEST_DEFAULT_ID,
                                   .memory_mb = spec->limits.memory_mb,
                                   .lease_ms = LEASE_MS,
                                   .has_cpu_quota = true };
    id_generate(config.directory + strlen(config.directory), "");
    return config;
}

void guest_config_use_unique_uid(struct guest_config *config)
{
    const char *id = config->spec->id;
    config->uid = config->gid =
        FIRST_UNIQUE_ID + (unsigned)(hash_bytes(id, strlen(id)) % UNIQUE_ID_COUNT);
}

static json_t *filters_for(const struct guest_config *config)
{
    json_t *filters = json_pack("[s, s]", "allow.bpf", "deny.bpf");
    bool any_writable = false;
    for (size_t i = 0; i < config->spec->mount_count; i++)
        any_writable |= config->spec->mounts[i].writable;
    if (any_writable)
        json_array_append_new(filters, json_string("setid.bpf"));
    if (!config->has_cpu_quota)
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

static void add_namespace_options(const struct guest_config *config, json_t *options)
{
    json_t *volumes = json_object();
    for (size_t i = 0; i < GUEST_VOLUME_COUNT; i++)
        json_set_string(volumes, guest_volumes[i].name, guest_volumes[i].path);
    json_object_set_new(options, "places", volumes);
    json_set_flag(options, "user_home", config->spec->has_user_home);
    json_set_flag(options, "public",
                  config->spec->host->public_urls && config->spec->backend->capabilities.hosted);
}

json_t *guest_config_options(const struct guest_config *config)
{
    const struct limits *limits = &config->spec->limits;
    json_auto_t *options = json_pack("{s:s+, s:f, s:o}", "files", config->directory, "/files",
                                     "cpus", limits->cpus, "filters", filters_for(config));
    json_object_set_new(options, "mounts", mount_paths(config->spec));
    json_set_count(options, "uid", config->uid);
    json_set_count(options, "gid", config->gid);
    json_set_count(options, "memory", config->memory_mb * MIB);
    json_set_count(options, "pids", limits->pids);
    if (config->makes_own_namespaces)
        add_namespace_options(config, options);
    auto_free char *text = json_dumps(options, JSON_COMPACT);
    return json_pack("[s, o, s+]", "--network",
                     json_sprintf("--lease-ms=%" PRIu64, config->lease_ms), "--init=", text);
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

static const char *intern_isolation(const char *isolation)
{
    return streq(isolation, "vm")            ? "vm"
           : streq(isolation, "user_kernel") ? "user_kernel"
                                             : "container";
}

int guest_config_check_boot_report(const struct guest_config *config, const struct buffer *line,
                                   struct error *err)
{
    const struct launch_spec *spec = config->spec;
    json_auto_t *boot_report = json_parse_object(buffer_text(line), line->length);
    const char *found = intern_isolation(json_get_string(boot_report, "isolation", ""));
    if (json_object_get(boot_report, "misplaced"))
        return fail(
            err, ERR_DENIED,
            "A link is in the way of the mount at %.300s, so no code ran. Mount it elsewhere, or "
            "remove the symlink from a server that does not share that folder.",
            json_get_string(boot_report, "misplaced", ""));
    if (!boot_report || json_object_get(boot_report, "error"))
        return fail(err, ERR_UNAVAILABLE,
                    "The guest agent did not start in %s: %.500s. Try another image or runtime.",
                    spec->image, json_get_string(boot_report, "error", buffer_text(line)));
    if (!isolation_meets(found, config->isolation))
        return fail(err, ERR_UNAVAILABLE,
                    "The requested runtime is not in use: the guest agent found the isolation %s, "
                    "not %s. No code ran. Check the engine's configuration of that runtime.",
                    found, config->isolation);
    if (spec->gpu && !json_get_flag(boot_report, "has_gpu"))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The engine started the sandbox without a GPU. Leave gpu out, or install "
                    "NVIDIA's container toolkit on the engine's host.");

    struct launch_report *report = spec->report;
    report->isolation = found;
    report->lease_ms = config->lease_ms;
    report->memory = json_get_flag(boot_report, "memory_cgroup") ? "cgroup" : NULL;
    report->pids = json_get_flag(boot_report, "pids_cgroup") ? "cgroup"
                   : streq(found, "user_kernel")             ? "watchdog"
                                                             : NULL;
    report->cpus = spec->limits.cpus > 0 && config->has_cpu_quota ? "cgroup" : NULL;
    report->cpu_count = (unsigned)json_get_count(boot_report, "cpus", 0);
    report->has_network = json_get_flag(boot_report, "has_network");
    return 0;
}
