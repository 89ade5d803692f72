#include "backends/docker/create_spec.h"

#include <inttypes.h>

#include "backends/docker/binds.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

char *create_spec_volume_name(const struct launch_spec *spec, const struct guest_volume *volume)
{
    return xasprintf("sandpit-%s-%s", spec->id, volume->name);
}

static bool is_hidden_by_mount(const struct launch_spec *spec, const struct guest_volume *volume)
{
    for (size_t i = 0; i < spec->mount_count; i++)
        if (streq(spec->mounts[i].path, volume->path))
            return true;
    return false;
}

/* Each volume is mounted twice: at its usual path, and in the guest agent's directory, where no
 * host mount can hide it. */
static json_t *volume_mounts(const struct guest_config *config)
{
    json_t *mounts = json_array();
    for (const struct guest_volume *volume = guest_volumes;
         volume < guest_volumes + GUEST_VOLUME_COUNT; volume++) {
        auto_free char *name = create_spec_volume_name(config->spec, volume);
        auto_free char *agent_path = xasprintf("%s/files/%s", config->directory, volume->name);
        const char *targets[] = { volume->path, agent_path,
                                  guest_volume_second_path(config->spec, volume) };
        size_t first = is_hidden_by_mount(config->spec, volume) ? 1 : 0;
        for (size_t i = first; i < ARRAY_LEN(targets) && targets[i]; i++)
            json_array_append_new(mounts, json_pack("{s:s, s:s, s:s, s:{s:b}}", "Type", "volume",
                                                    "Source", name, "Target", targets[i],
                                                    "VolumeOptions", "NoCopy", true));
    }
    return mounts;
}

/* To the engine, a runtime with its own kernel is a single process. Hitting a limit would kill the
 * whole sandbox, so such a runtime gets the looser outer limits. */
static void add_limits(json_t *host, const struct guest_config *config, bool has_own_kernel)
{
    const struct launch_spec *spec = config->spec;
    uint64_t memory = spec->limits.memory_mb * MIB;
    json_set_count(host, "Memory", has_own_kernel ? guest_config_outer_memory(spec) : memory);
    json_object_set(host, "MemorySwap", json_object_get(host, "Memory"));
    json_set_count(host, "PidsLimit",
                   has_own_kernel ? guest_config_outer_pids(spec) : spec->limits.pids);
    json_set_count(host, "ShmSize", memory / 2);
    json_object_set_new(
        host, "Tmpfs",
        json_pack("{s:o}", "/run", json_sprintf("exec,nosuid,nodev,size=%" PRIu64, memory / 4)));
    if (config->has_cpu_quota)
        json_set_count(host, "NanoCpus", (uint64_t)(spec->limits.cpus * 1e9));
}

static json_t *gpu_request(bool is_podman)
{
    return is_podman
               ? json_pack("[{s:s, s:[s]}]", "Driver", "cdi", "DeviceIDs", "nvidia.com/gpu=all")
               : json_pack("[{s:i, s:[[s]]}]", "Count", -1, "Capabilities", "gpu");
}

/* Logging is off, because the engine would otherwise write the whole stream to its disk. */
static json_t *host_config(const struct guest_config *config, const char *runtime, bool is_podman)
{
    json_t *host =
        json_pack("{s:s, s:s, s:b, s:{s:s}, s:[s], s:[s], s:[ssssssss], s:s*, s:o}", "NetworkMode",
                  "none", "IpcMode", "private", "Init", false, "LogConfig", "Type", "none",
                  "SecurityOpt", "no-new-privileges", "CapDrop", "ALL", "CapAdd", INIT_CAPABILITIES,
                  "SYS_PTRACE", "Runtime", runtime, "Mounts", volume_mounts(config));
    add_limits(host, config, runtime);
    if (config->spec->mount_count > 0) /* SELinux would require relabelling the user's files */
        json_array_append_new(json_object_get(host, "SecurityOpt"), json_string("label=disable"));
    if (access("/proc/sys/net/ipv6", F_OK) == 0) /* Docker would remove ::1 */
        json_object_set_new(host, "Sysctls",
                            json_pack("{s:s}", "net.ipv6.conf.all.disable_ipv6", "0"));
    if (config->spec->gpu)
        json_object_set_new(host, "DeviceRequests", gpu_request(is_podman));
    return host;
}

/* The image's health check is disabled, because it would run beside the guest agent as root. */
json_t *create_spec_container(const struct guest_config *config, const struct guards *guards,
                              json_t *labels, const char *runtime, bool is_podman,
                              struct error *err)
{
    json_auto_t *host = host_config(config, runtime, is_podman);
    if (binds_describe(config->spec, guards, is_podman, json_object_get(host, "Mounts"), err) < 0)
        return NULL;
    json_t *body = json_pack("{s:s, s:[s+], s:o, s:s, s:s, s:s, s:{s:[s]}, s:O, s:O}", "Image",
                             config->spec->image, "Entrypoint", config->directory, "/agent", "Cmd",
                             guest_config_options(config), "User", "0:0", "WorkingDir", "/",
                             "Hostname", GUEST_HOSTNAME, "Healthcheck", "Test", "NONE", "Labels",
                             labels, "HostConfig", host);
    json_set_flag(body, "NetworkDisabled", true); /* skips a slow hook in Docker */
    static const char *const streams[] = { "OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout",
                                           "AttachStderr" };
    for (size_t i = 0; i < ARRAY_LEN(streams); i++)
        json_set_flag(body, streams[i], true);
    return body;
}
