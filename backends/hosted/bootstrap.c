#include "backends/hosted/bootstrap.h"

#include "base/memory.h"
#include "base/text.h"
#include "wire/protocol.h"

/* Memory reserved for the machine's kernel, the provider's daemons and the guest agent. */
#define MACHINE_OVERHEAD_MB 128
#define SLOWNESS 4

int bootstrap_probe(const char *provider_title, struct error *err)
{
    if (streq(IMAGE_ARCHITECTURE, "amd64"))
        return 0;
    return fail(
        err, ERR_UNAVAILABLE,
        "%s's machines are x86-64, and this sandpit's guest agent is for " IMAGE_ARCHITECTURE
        ". Run the server on x86-64.",
        provider_title);
}

/* The guest cannot identify the hypervisor, so the provider's isolation is taken on trust. */
struct guest_config bootstrap_config(const struct launch_spec *spec)
{
    struct guest_config config = guest_config_new(spec);
    config.isolation = NULL;
    config.makes_own_namespaces = true;
    /* Avoid the image's user, because the provider runs commands from that user's home. */
    guest_config_use_unique_uid(&config);
    config.lease_ms = 0; /* the provider's timeout serves as the lease */
    config.has_cpu_quota = spec->limits.cpus <= 0;
    return config;
}

void bootstrap_fit_machine(struct guest_config *config, unsigned cpus, uint64_t memory_mb)
{
    if (memory_mb > 0)
        config->memory_mb =
            MIN(config->memory_mb, memory_mb - MIN(MACHINE_OVERHEAD_MB, memory_mb / 4));
    config->spec->report->billing = (struct billing){ cpus, (double)memory_mb, 0 };
}

json_t *bootstrap_public_ports(const struct backend_options *host)
{
    json_t *ports = json_array();
    for (int i = 0; host->public_urls && i < GUEST_PUBLIC_PORTS; i++)
        json_array_append_new(ports, json_integer(GUEST_FIRST_PUBLIC_PORT + i));
    return ports;
}

/* Every user can write to /tmp, and the sandbox's own /tmp later hides the file. */
char *bootstrap_agent_path(const struct guest_config *config)
{
    return xasprintf("/tmp%s", config->directory);
}

json_t *bootstrap_command(const struct guest_config *config)
{
    auto_free char *program = bootstrap_agent_path(config);
    json_auto_t *options = guest_config_options(config);
    json_t *command =
        json_pack("[ssssss]", "/bin/sh", "-c", "/bin/chmod 755 \"$0\" && exec \"$0\" \"$@\"",
                  program, "--unshare", "--text");
    json_array_extend(command, options);
    return command;
}

int bootstrap_check_boot_report(const struct guest_config *config, const struct buffer *line,
                                struct error *err)
{
    if (guest_config_check_boot_report(config, line, err) < 0)
        return -1;
    config->spec->report->isolation = NULL;
    config->spec->report->lease_ms = 0; /* the exec transport's pings renew the lease */
    config->spec->report->slowness = SLOWNESS;
    config->spec->report->memory_mb = config->memory_mb;
    return 0;
}
