/* What the flags and the config file ask for. */
#pragma once

#include "cli/options/flags.h"
#include "http/routes.h"
#include "sandbox/client.h"

struct settings {
    struct manager_options manager;
    struct http_options http;
    struct policy_flags policy_flags;
    struct policy policy;
    bool require_id, json, help, with_disk, all_backends;
    const char *config, *language, *code, *name, *log_format;
    uint64_t timeout_ms;
    enum redaction_level redaction;
    struct redactor *redactor;
    json_t *patterns, *prices;
    struct query {
        const char *kind, *principal, *sandbox, *host, *verdict, *since, *until;
        unsigned by;
        bool follow;
    } query;

    const char *operand, *second_operand; /* the words that are not flags, or NULL */
    json_t *flags;                        /* the flags as given, tidied, as an array of words */
    json_t *strings; /* owns what the members above point to, other than argv */
};

/* `argv` starts after the command, and ends with NULL. */
int settings_parse(struct settings *settings, unsigned command, char **argv, struct error *err);
void settings_clear(struct settings *settings);
