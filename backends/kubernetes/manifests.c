#include "backends/kubernetes/manifests.h"

#include <inttypes.h>

#include "backends/common/labels.h"
#include "base/text.h"
#include "os/embedded.h"
#include "wire/protocol.h"

json_t *manifest_network_policy(void)
{
    return json_pack("{s:s, s:s, s:{s:s}, s:{s:{s:[{s:s, s:s}]}, s:[s, s]}}", "apiVersion",
                     "networking.k8s.io/v1", "kind", "NetworkPolicy", "metadata", "name",
                     POLICY_NAME, "spec", "podSelector", "matchExpressions", "key", LABEL_SANDBOX,
                     "operator", "Exists", "policyTypes", "Ingress", "Egress");
}

/* With `is_expanded`, doubles each "$". In a container's command, Kubernetes expands "$(NAME)" and
 * turns "$$" into "$". */
static json_t *shell_command(const struct guest_config *config, bool is_expanded,
                             const char *script_name)
{
    auto_buffer struct buffer script = { 0 };
    for (const char *at = embedded_get(script_name)->data; *at; at++)
        buffer_printf(&script, "%c%s", *at, *at == '$' && is_expanded ? "$" : "");
    return json_pack("[s, s, s, s, s]", "sh", "-c", script.data, "sandpit", config->directory);
}

json_t *manifest_upload_command(const struct guest_config *config)
{
    json_t *command = shell_command(config, false, "upload_agent.sh");
    json_array_append_new(command, json_sprintf("%zu", embedded_get("sandpit-agent")->length));
    return command;
}

/* Resource requests are far below the limits, because most sandboxes are idle most of the time. */
static json_t *resources_of(const struct launch_spec *spec)
{
    const struct limits *wanted = &spec->limits;
    json_t *limits =
        json_pack("{s:o, s:o}", "memory", json_sprintf("%" PRIu64, guest_config_outer_memory(spec)),
                  "ephemeral-storage", json_sprintf("%" PRIu64 "Mi", wanted->disk_mb * 2 + 1024));
    unsigned millicores = (unsigned)(wanted->cpus * 1000 + 0.5);
    if (millicores > 0)
        json_object_set_new(limits, "cpu", json_sprintf("%um", millicores));
    if (spec->gpu)
        json_set_count(limits, "nvidia.com/gpu", strtoul(spec->gpu, NULL, 10) % 1024 ?: 1);
    return json_pack("{s:o, s:{s:o, s:o, s:s}}", "limits", limits, "requests", "memory",
                     json_sprintf("%" PRIu64 "Mi", wanted->memory_mb / 4), "cpu",
                     json_sprintf("%um", MIN(millicores ?: 100, 100)), "ephemeral-storage", "64Mi");
}

static json_t *volume_mounts(const struct guest_config *config)
{
    json_t *mounts = json_pack("[{s:s, s:s+}, {s:s, s:s}, {s:s, s:s}]", "name", "files",
                               "mountPath", config->directory, "/files", "name", "run", "mountPath",
                               "/run", "name", "shm", "mountPath", "/dev/shm");
    for (const struct guest_volume *volume = guest_volumes;
         volume < guest_volumes + GUEST_VOLUME_COUNT; volume++) {
        const char *targets[] = { volume->path, guest_volume_second_path(config->spec, volume) };
        for (size_t i = 0; i < ARRAY_LEN(targets) && targets[i]; i++)
            json_array_append_new(mounts, json_pack("{s:s, s:s, s:s}", "name", "files", "subPath",
                                                    volume->name, "mountPath", targets[i]));
    }
    return mounts;
}

static json_t *memory_volume(const char *name, uint64_t size_mb)
{
    return json_pack("{s:s, s:{s:s, s:o}}", "name", name, "emptyDir", "medium", "Memory",
                     "sizeLimit", json_sprintf("%" PRIu64 "Mi", size_mb));
}

/* No seccomp profile is set. The runtime's default would stop the guest agent from leaving the
 * pod's network namespace, and the guest agent installs a stricter filter anyway. It needs SETFCAP
 * to map root's id in the user namespace that it makes for that. */
static json_t *container_spec(const struct guest_config *config)
{
    json_t *command = shell_command(config, true, "await_agent.sh");
    json_auto_t *options = guest_config_options(config);
    json_array_extend(command, options);
    json_t *security = json_pack("{s:i, s:i, s:b, s:{s:[s], s:[ssssssss]}}", "runAsUser", 0,
                                 "runAsGroup", 0, "allowPrivilegeEscalation", false, "capabilities",
                                 "drop", "ALL", "add", INIT_CAPABILITIES, "SETFCAP");
    return json_pack("{s:s, s:s, s:s, s:s, s:o, s:s, s:o, s:o, s:o}", "name", "sandbox", "image",
                     config->spec->image, "imagePullPolicy", "IfNotPresent",
                     "terminationMessagePolicy", "FallbackToLogsOnError", "command", command,
                     "workingDir", "/", "securityContext", security, "resources",
                     resources_of(config->spec), "volumeMounts", volume_mounts(config));
}

json_t *manifest_pod(const struct guest_config *config, const char *name, json_t *labels)
{
    const struct backend_options *host = config->spec->host;
    uint64_t memory_mb = config->spec->limits.memory_mb;
    json_t *spec = json_pack(
        "{s:s, s:s, s:s*, s:{s:s, s:s}, s:s, s:{s:[s]}, s:[o], s:[{s:s, s:{}}, o, o]}",
        "restartPolicy", "Never", "hostname", GUEST_HOSTNAME, "runtimeClassName",
        host->runtime_class, "nodeSelector", "kubernetes.io/os", "linux", "kubernetes.io/arch",
        IMAGE_ARCHITECTURE, "dnsPolicy", "None", "dnsConfig", "nameservers", "127.0.0.1",
        "containers", container_spec(config), "volumes", "name", "files", "emptyDir",
        memory_volume("run", memory_mb / 4), memory_volume("shm", memory_mb / 2));
    json_set_flag(spec, "automountServiceAccountToken", false);
    json_set_flag(spec, "enableServiceLinks", false);
    json_set_count(spec, "terminationGracePeriodSeconds", 0);
    json_set_count(spec, "activeDeadlineSeconds",
                   MIN(host->max_lifetime_ms / 1000 * 2 + DEADLINE_SLACK_S, INT32_MAX));
    return json_pack("{s:s, s:s, s:{s:s, s:O}, s:o}", "apiVersion", "v1", "kind", "Pod", "metadata",
                     "name", name, "labels", labels, "spec", spec);
}
