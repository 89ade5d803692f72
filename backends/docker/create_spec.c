#include "backends/docker/create_spec.h"

#include <inttypes.h>

#include "backends/docker/binds.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

char *volume_name(const struct launch_spec *spec, const struct own_directory *directory)
{
    return xasprintf("sandpit-%s-%s", spec->id, directory->name);
}

static bool is_covered(const struct launch_spec *spec, const struct own_directory *directory)
{
    for (size_t i = 0; i < spec->mount_count; i++)
        if (streq(spec->mounts[i].path, directory->path))
            return true;
    return false;
}

/* Each is there twice: in its place, and for the agent, with no host folder on top. */
static json_t *own_mounts(const struct terms *terms)
{
    json_t *mounts = json_array();
    for (const struct own_directory *directory = own_directories;
         directory < own_directories + OWN_DIRECTORIES; directory++) {
        auto_free char *volume = volume_name(terms->spec, directory);
        auto_free char *agents = xasprintf("%s/files/%s", terms->directory, directory->name);
        const char *targets[] = { directory->path, agents };
        for (size_t i = is_covered(terms->spec, directory); i < ARRAY_LEN(targets); i++)
            json_array_append_new(mounts, json_pack("{s:s, s:s, s:s, s:{s:b}}", "Type", "volume",
                                                    "Source", volume, "Target", targets[i],
                                                    "VolumeOptions", "NoCopy", true));
    }
    return mounts;
}

/* A runtime with a kernel of its own is one process to the engine, and dies as a whole. */
static void add_limits(json_t *host, const struct terms *terms, bool has_own_kernel)
{
    const struct launch_spec *spec = terms->spec;
    uint64_t memory = spec->limits.memory_mb * MIB;
    json_set_count(host, "Memory", has_own_kernel ? guest_config_outer_memory(spec) : memory);
    json_object_set(host, "MemorySwap", json_object_get(host, "Memory"));
    json_set_count(host, "PidsLimit",
                   has_own_kernel ? guest_config_outer_pids(spec) : spec->limits.pids);
    json_set_count(host, "ShmSize", memory / 2);
    json_object_set_new(
        host, "Tmpfs",
        json_pack("{s:o}", "/run", json_sprintf("exec,nosuid,nodev,size=%" PRIu64, memory / 4)));
    if (terms->has_cpu_quota)
        json_set_count(host, "NanoCpus", (uint64_t)(spec->limits.cpus * 1e9));
}

static json_t *gpu_request(bool is_podman)
{
    return is_podman
               ? json_pack("[{s:s, s:[s]}]", "Driver", "cdi", "DeviceIDs", "nvidia.com/gpu=all")
               : json_pack("[{s:i, s:[[s]]}]", "Count", -1, "Capabilities", "gpu");
}

/* With a log, the whole stream would go to the engine's disk. */
static json_t *host_config(const struct terms *terms, const char *runtime, bool is_podman)
{
    json_t *host = json_pack("{s:s, s:s, s:b, s:{s:s}, s:[s], s:[s], s:[ssssssss], s:s*, s:o}",
                             "NetworkMode", "none", "IpcMode", "private", "Init", false,
                             "LogConfig", "Type", "none", "SecurityOpt", "no-new-privileges",
                             "CapDrop", "ALL", "CapAdd", SETTLING_CAPABILITIES, "SYS_PTRACE",
                             "Runtime", runtime, "Mounts", own_mounts(terms));
    add_limits(host, terms, runtime);
    if (terms->spec->mount_count > 0) /* for SELinux, the user's files would need new labels */
        json_array_append_new(json_object_get(host, "SecurityOpt"), json_string("label=disable"));
    if (access("/proc/sys/net/ipv6", F_OK) == 0) /* Docker would take ::1 away */
        json_object_set_new(host, "Sysctls",
                            json_pack("{s:s}", "net.ipv6.conf.all.disable_ipv6", "0"));
    if (terms->spec->gpu)
        json_object_set_new(host, "DeviceRequests", gpu_request(is_podman));
    return host;
}

/* An image's health check would run beside the agent, as root. */
json_t *container_settings(const struct terms *terms, const struct guards *guards, json_t *labels,
                           const char *runtime, bool is_podman, struct error *err)
{
    json_auto_t *host = host_config(terms, runtime, is_podman);
    if (binds_describe(terms->spec, guards, is_podman, json_object_get(host, "Mounts"), err) < 0)
        return NULL;
    json_t *settings = json_pack("{s:s, s:[s+], s:o, s:s, s:s, s:s, s:{s:[s]}, s:O, s:O}", "Image",
                                 terms->spec->image, "Entrypoint", terms->directory, "/agent",
                                 "Cmd", guest_config_options(terms), "User", "0:0", "WorkingDir",
                                 "/", "Hostname", GUEST_HOSTNAME, "Healthcheck", "Test", "NONE",
                                 "Labels", labels, "HostConfig", host);
    json_set_flag(settings, "NetworkDisabled", true); /* spares Docker a slow hook */
    static const char *const streams[] = { "OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout",
                                           "AttachStderr" };
    for (size_t i = 0; i < ARRAY_LEN(streams); i++)
        json_set_flag(settings, streams[i], true);
    return settings;
}
