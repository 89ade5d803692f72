#include "egress/asking.h"

#include "base/memory.h"

#define MAX_DECLINED 256

void asking_init(struct asking *asking, const struct host_rules *rules)
{
    *asking = (struct asking){ .rules = rules, .declined = json_object() };
    TAILQ_INIT(&asking->held);
    TAILQ_INIT(&asking->askers);
}

void asking_clear(struct asking *asking)
{
    free(asking->host);
    json_decref(asking->declined);
}

static bool needs_answer(const struct asking *asking, const struct endpoint *endpoint)
{
    if ((!asking->host && TAILQ_EMPTY(&asking->askers)) || !host_may_be_offered(endpoint->host) ||
        host_rules_permit(asking->rules, endpoint, &(struct permit){ 0 }))
        return false;
    auto_free char *host = endpoint_as_rule(endpoint);
    return !json_object_get(asking->declined, host);
}

static void ask_next(struct asking *asking)
{
    struct asker *asker = TAILQ_FIRST(&asking->askers);
    if (asking->host || !asker || TAILQ_EMPTY(&asking->held))
        return;
    void (*ask)(struct asker *, const char *) = asker->ask;
    asking->host = endpoint_as_rule(&TAILQ_FIRST(&asking->held)->endpoint);
    asking_remove_asker(asking, asker);
    ask(asker, asking->host);
}

void asking_review(struct asking *asking)
{
    for (struct held_conn *conn = TAILQ_FIRST(&asking->held), *next; conn; conn = next) {
        next = TAILQ_NEXT(conn, link);
        if (needs_answer(asking, &conn->endpoint))
            continue;
        conn->released(conn);
        asking_drop(asking, conn);
    }
    ask_next(asking);
}

bool asking_hold(struct asking *asking, struct held_conn *conn,
                 void (*released)(struct held_conn *conn))
{
    if (!needs_answer(asking, &conn->endpoint))
        return false;
    conn->released = released;
    TAILQ_INSERT_TAIL(&asking->held, conn, link);
    ask_next(asking);
    return true;
}

void asking_drop(struct asking *asking, struct held_conn *conn)
{
    TAILQ_REMOVE(&asking->held, conn, link);
    conn->released = NULL;
}

void asking_add_asker(struct asking *asking, struct asker *asker,
                      void (*ask)(struct asker *asker, const char *host))
{
    asker->ask = ask;
    TAILQ_INSERT_TAIL(&asking->askers, asker, link);
}

void asking_remove_asker(struct asking *asking, struct asker *asker)
{
    if (asker->ask)
        TAILQ_REMOVE(&asking->askers, asker, link);
    asker->ask = NULL;
}

void asking_end_question(struct asking *asking, bool is_declined)
{
    auto_free char *host = asking->host;
    asking->host = NULL;
    if (is_declined && json_object_size(asking->declined) >= MAX_DECLINED)
        json_drop_oldest(asking->declined);
    if (is_declined)
        json_set_flag(asking->declined, host, true);
    asking_review(asking);
}
