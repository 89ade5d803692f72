/* Holds a sandbox's connections to hosts that no rule allows, while a person is asked about them.
 *
 * An asker is a call that can put a question to its user. With no asker, nothing is held. One
 * question is open at a time, and other connections wait behind it. A connection is released once a
 * rule allows it, its host has been declined, or nobody is left to ask. Its owner then checks it
 * against the rules as usual, so nothing here grants access. */
#pragma once

#include <sys/queue.h>

#include "net/host_rules.h"

/* Neither callback may call back into this module. */
struct held_conn {
    struct endpoint endpoint;
    void (*released)(struct held_conn *conn); /* NULL while it is not held */
    TAILQ_ENTRY(held_conn) link;
};

struct asker {
    void (*ask)(struct asker *asker, const char *host); /* NULL while it is not added */
    TAILQ_ENTRY(asker) link;
};

struct asking {
    const struct host_rules *rules;
    TAILQ_HEAD(, held_conn) held;
    TAILQ_HEAD(, asker) askers;
    char *host;       /* of the open question, as a rule would name it; or NULL */
    json_t *declined; /* a set of such hosts, which are not asked about again */
};

void asking_init(struct asking *asking, const struct host_rules *rules);
void asking_clear(struct asking *asking);

/* Returns false, and holds nothing, if nobody will be asked about the connection's endpoint. */
bool asking_hold(struct asking *asking, struct held_conn *conn,
                 void (*released)(struct held_conn *conn));
void asking_drop(struct asking *asking, struct held_conn *conn);

/* An asker is removed as it is asked, and must then call asking_end_question. Removing one twice is
 * harmless. */
void asking_add_asker(struct asking *asking, struct asker *asker,
                      void (*ask)(struct asker *asker, const char *host));
void asking_remove_asker(struct asking *asking, struct asker *asker);
void asking_end_question(struct asking *asking, bool is_declined);

/* Call it when the rules have changed. */
void asking_review(struct asking *asking);
