/* The flags, as one table that parsing, --help and `sandpit config` all read. */
#pragma once

#include "sandbox/registry.h"

/* Which commands take a flag. */
enum {
    FOR_SERVE = 1 << 0,
    FOR_RUN = 1 << 1,
    FOR_DOCTOR = 1 << 2,
    FOR_CONFIG = 1 << 3,
    FOR_LS = 1 << 4,
    FOR_GC = 1 << 5,
    FOR_AUDIT = 1 << 6,
};

struct settings {
    struct registry_options registry;
    struct policy_flags policy_flags;
    struct policy policy;
    bool require_id, json, help;
    const char *language, *code;
    uint64_t timeout_ms;
    struct audit_filter {
        const char *sandbox, *host, *verdict, *since, *until;
    } audit;

    const char *operand; /* the one word that is not a flag, or NULL */
    json_t *flags;       /* the flags as given, tidied, as an array of words */
    json_t *strings;     /* owns what the members above point to, other than argv */
};

/* `argv` starts after the command, and ends with NULL. */
int settings_parse(struct settings *settings, unsigned command, char **argv, struct error *err);
void settings_clear(struct settings *settings);

void settings_print_flags(unsigned command);
