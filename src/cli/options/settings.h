/* The settings that result from the flags and the config file. parse.h fills them in. */
#pragma once

#include "http/routes.h"
#include "policy/load.h"
#include "sandbox/client.h"

struct settings {
    struct manager_options manager;
    struct http_options http;
    struct policy_flags policy_flags;
    struct policy policy;
    bool require_id, json, help, with_disk, all_backends, force;
    const char *config, *language, *code, *name, *log_format;
    uint64_t timeout_ms, port;
    enum redaction_level redaction;
    struct redactor *redactor;
    json_t *patterns, *prices;
    struct query {
        const char *kind, *principal, *sandbox, *host, *verdict, *since, *until;
        unsigned by;
        bool follow;
    } query;
    struct {
        const char *branch, *digest;
        bool stat, undo;
    } changes;

    const char *operand, *second_operand; /* positional arguments, or NULL */
    json_t *paths;                        /* those after the first, for a command that takes many */
    char **argv;
    json_t *flags;   /* the flags as given, normalised, as an argv array */
    json_t *strings; /* owns whatever the members above point to, apart from argv */
};
