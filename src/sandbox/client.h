/* A caller of the server, and its default sandbox: the one that a call without a sandbox_id goes
 * to. Only a client on stdio has a default. */
#pragma once

#include "net/hosts.h"
#include "sandbox/manager.h"

struct client {
    struct manager *manager;
    const char *principal;
    const char *directory;      /* its working directory; NULL if it has no default sandbox */
    struct endpoint reached_at; /* over HTTP, the Host of its latest request */
    bool is_reached_by_tls;     /* that request came over https, perhaps to a proxy */

    char default_id[ID_SIZE]; /* empty until there is one */
    bool had_default;
    bool default_is_explicit; /* create_sandbox made it, so it is one conversation's own */
    json_t *used_ids;         /* a set: the sandboxes that it has started and not ended, or NULL */
    char *earlier_default;    /* a sandbox that the next result should offer to resume */

    struct listing *last_listing; /* of list_sandboxes, while any is under way */
};

void client_clear(struct client *client);

/* As the manager's functions. For client_kill, a NULL `id_or_name` means the default sandbox. */
struct sandbox *client_create(struct client *client, struct sandbox_metadata *settings,
                              struct error *err);
struct sandbox *client_resume(struct client *client, const char *id_or_name, bool revive,
                              struct error *err);
int client_kill(struct client *client, const char *id_or_name, bool delete_files,
                struct kill_result *result, struct error *err);

/* The metadata and the id of the sandbox that client_kill would end, or NULL. */
struct sandbox_metadata *client_peek(struct client *client, const char *id_or_name,
                                     char id[static ID_SIZE]);

/* The default sandbox. If there is none, one is made or, without `may_create`, it is not found. It
 * fails if the caller could mean another sandbox. */
struct sandbox *client_default(struct client *client, bool may_create, struct error *err);

/* Makes this the default sandbox, unless there is one. */
void client_offer_default(struct client *client, const struct sandbox *box, bool is_explicit);

bool client_owns(const struct client *client, const struct sandbox *box);

/* Whether a result must name the sandbox for the model to tell which one it is from. */
bool client_has_others(const struct client *client, const struct sandbox *box);
