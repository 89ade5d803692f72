#include "backends/hosted/bootstrap.h"

#include "base/memory.h"
#include "base/text.h"
#include "wire/protocol.h"

/* For the machine's kernel, the provider's daemons and the agent. */
#define MACHINES_OWN_MB 128
#define SLOWNESS 4

int lodging_probe(const struct landlord *landlord, struct error *err)
{
    if (streq(IMAGE_ARCHITECTURE, "amd64"))
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "%s's machines are x86-64, and this sandpit's agent is for " IMAGE_ARCHITECTURE
                ". Run the server on x86-64.",
                landlord->title);
}

/* Nothing inside tells which hypervisor it is, so the isolation is the provider's word. */
struct terms lodging_terms(const struct launch_spec *spec)
{
    struct terms terms = guest_config_new(spec);
    terms.isolation = NULL;
    terms.lodges = true;
    guest_config_take_own_user(
        &terms);        /* not the image's, from whose home the provider runs commands */
    terms.lease_ms = 0; /* the provider's time-out is the lease */
    terms.has_cpu_quota = spec->limits.cpus <= 0;
    return terms;
}

void lodging_fit(struct terms *terms, unsigned cpus, uint64_t memory_mb)
{
    if (memory_mb > 0)
        terms->memory_mb = MIN(terms->memory_mb, memory_mb - MIN(MACHINES_OWN_MB, memory_mb / 4));
    terms->spec->report->billing = (struct billing){ cpus, (double)memory_mb, 0 };
}

json_t *lodging_public_ports(const struct backend_options *host)
{
    json_t *ports = json_array();
    for (int i = 0; host->public_urls && i < GUEST_PUBLIC_PORTS; i++)
        json_array_append_new(ports, json_integer(GUEST_FIRST_PUBLIC_PORT + i));
    return ports;
}

/* Any user may write there, and the sandbox's own /tmp then hides it. */
char *lodging_program(const struct terms *terms)
{
    return xasprintf("/tmp%s", terms->directory);
}

json_t *lodging_command(const struct terms *terms)
{
    auto_free char *program = lodging_program(terms);
    json_auto_t *options = guest_config_options(terms);
    json_t *command =
        json_pack("[ssssss]", "/bin/sh", "-c", "/bin/chmod 755 \"$0\" && exec \"$0\" \"$@\"",
                  program, "--lodge", "--text");
    json_array_extend(command, options);
    return command;
}

int lodging_check_greeting(const struct terms *terms, const struct buffer *line, struct error *err)
{
    if (guest_config_check_greeting(terms, line, err) < 0)
        return -1;
    terms->spec->report->isolation = NULL;
    terms->spec->report->lease_ms = 0; /* the ferry's pings renew it */
    terms->spec->report->slowness = SLOWNESS;
    terms->spec->report->memory_mb = terms->memory_mb;
    return 0;
}

int lodging_fail(const struct landlord *landlord, enum trouble trouble, const char *doing,
                 const char *said, struct error *err)
{
    const char *title = landlord->title;
    switch (trouble) {
    case TROUBLE_KEY:
        return fail(err, ERR_UNAVAILABLE,
                    "%s rejected the key (%.400s). Put a valid one in the server's %s.", title,
                    said, landlord->key_name);
    case TROUBLE_THROTTLED:
    case TROUBLE_QUOTA:
        return fail(err, ERR_LIMIT,
                    "The account's quota at %s is spent, so it would not %s (%.400s). Kill a "
                    "sandbox or wait, or have the operator raise the plan.",
                    title, doing, said);
    case TROUBLE_SET_UP:
        return fail(err, ERR_UNAVAILABLE, "%.900s", said);
    case TROUBLE_PASSING:
        return fail(err, ERR_UNAVAILABLE, "%s could not %s (%.400s). Try again later.", title,
                    doing, said);
    default:
        return fail(err, ERR_UNAVAILABLE,
                    "%s would not %s (%.400s). Check the image, the limits and the account.", title,
                    doing, said);
    }
}

int lodging_fail_expired(const struct landlord *landlord, struct error *err)
{
    return fail(err, ERR_UNAVAILABLE,
                "The sandbox expired at %s: its time-out passed while the server was suspended or "
                "cut off, or it was removed there. A call starts it again, with its files as they "
                "were last copied out.",
                landlord->title);
}

void lodging_tell_of_longest_life(const struct landlord *landlord, struct error *why)
{
    error_set(
        why, ERR_UNAVAILABLE,
        "The sandbox neared the longest life that the plan at %s allows, so it was stopped to "
        "save its files. A call starts it again.",
        landlord->title);
}
