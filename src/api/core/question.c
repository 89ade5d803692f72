#include "api/core/question.h"

#include "api/core/operation_private.h"
#include "api/core/user.h"
#include "sandbox/hosts.h"

/* A download often needs a second host. After a no, a call asks nothing more. */
#define MAX_HOSTS_PER_CALL 3

struct open_question {
    struct operation *op;
    struct question question;
    char *subject;
    bool is_sent;
    uv_timer_t timer; /* sends it, and then times it out */
    struct sandbox_hook stopping;
    enum answer answer;
    answer_cb *done;
    void *ctx;
    void (*resume)(struct operation *op);
};

bool question_can_be_asked(const struct operation *op)
{
    const struct operation_events *events = op->spec.events;
    return op->manager->options.asks && !op->is_cancelled && sandbox_is_live(op->box) &&
           events->can_ask && events->can_ask(op->spec.ctx);
}

static void on_closed(uv_handle_t *handle)
{
    auto_free struct open_question *open =
        container_of((uv_timer_t *)handle, struct open_question, timer);
    struct operation *op = open->op;
    op->question = NULL;
    open->done(open->ctx, open->answer);
    free(open->subject);
    if (open->resume)
        open->resume(op);
}

void question_answer(struct operation *op, enum answer answer)
{
    struct open_question *open = op->question;
    if (!open || uv_is_closing((uv_handle_t *)&open->timer))
        return;
    open->answer = answer;
    sandbox_remove_hook(&open->stopping);
    uv_close((uv_handle_t *)&open->timer, on_closed);
}

void question_withdraw(struct operation *op)
{
    if (op->question && op->question->is_sent)
        op->spec.events->withdraw(op->spec.ctx);
    question_answer(op, ANSWER_NONE);
}

static void on_stopping(struct sandbox_hook *hook, struct sandbox *box)
{
    question_withdraw(container_of(hook, struct open_question, stopping)->op);
}

static void on_timer(uv_timer_t *timer)
{
    struct open_question *open = container_of(timer, struct open_question, timer);
    struct operation *op = open->op;
    if (open->is_sent || !question_can_be_asked(op)) {
        question_withdraw(op);
        return;
    }
    open->is_sent = true;
    uv_timer_start(timer, on_timer, op->manager->options.ask_timeout_ms, 0);
    op->spec.events->ask(op->spec.ctx, &open->question);
}

/* It is sent from the loop, because sending can make a transport serve further requests. */
static void ask(struct operation *op, struct question question, answer_cb *done, void *ctx)
{
    struct open_question *open = op->question = xmalloc(sizeof *open);
    *open = (struct open_question){ .op = op,
                                    .question = question,
                                    .subject = xstrdup(question.subject),
                                    .done = done,
                                    .ctx = ctx };
    open->question.subject = open->subject;
    open->question.sandbox = sandbox_label(op->box);
    sandbox_add_hook(op->box, HOOK_STOPPING, &open->stopping, on_stopping);
    uv_timer_init(op->manager->loop, &open->timer);
    uv_timer_start(&open->timer, on_timer, 0, 0);
}

void question_ask_to_apply(struct operation *op, const char *summary, answer_cb *done, void *ctx)
{
    ask(op, (struct question){ .kind = QUESTION_APPLY, .subject = summary }, done, ctx);
}

/* Hosts */

static bool is_allowed(struct sandbox *box, const char *host)
{
    struct endpoint endpoint;
    endpoint_parse(host, &endpoint);
    endpoint.port = endpoint.port ?: 443;
    return host_rules_permit(&sandbox_egress(box)->rules, &endpoint, &(struct permit){ 0 });
}

static void grant(struct sandbox *box, const char *host, enum answer answer)
{
    struct error err;
    bool is_for_all = answer == ANSWER_YES_FOR_PRINCIPAL;
    if (is_for_all) {
        hosts_grant_to_principal(box, host);
    } else if (hosts_grant(sandbox_metadata(box), host, true, &err) < 0) {
        user_note_action(box, "%s could not be allowed. %s", host, err.message);
        return;
    }
    hosts_update(box);
    auto_free char *reason =
        xasprintf("%s, for the %s", host, is_for_all ? "principal" : "sandbox");
    sandbox_log(box, "host_allowed", reason);
    user_note_action(box, "The user allowed %s for %s.", host,
                     is_for_all ? "your sandboxes, until the server exits" : "this sandbox");
}

static void on_host_answered(void *ctx, enum answer answer)
{
    struct operation *op = ctx;
    struct asking *asking = &sandbox_egress(op->box)->asking;
    if (answer >= ANSWER_YES)
        grant(op->box, asking->host, answer);
    else if (answer == ANSWER_NO)
        user_note_action(op->box, "The user declined to allow %s.", asking->host);
    else if (!op->is_cancelled && sandbox_is_live(op->box) && !is_allowed(op->box, asking->host))
        user_note_action(op->box, "The user did not answer whether to allow %s.", asking->host);
    if (answer >= ANSWER_YES && op->watches_hosts)
        question_watch_hosts(op);
    asking_end_question(asking, answer < ANSWER_YES && !op->is_cancelled);
}

static void on_host_wanted(struct asker *asker, const char *host)
{
    struct operation *op = container_of(asker, struct operation, asker);
    op->hosts_asked++;
    ask(op, (struct question){ .kind = QUESTION_HOST, .subject = host }, on_host_answered, op);
}

void question_watch_hosts(struct operation *op)
{
    op->watches_hosts = op->hosts_asked < MAX_HOSTS_PER_CALL && question_can_be_asked(op);
    if (op->watches_hosts)
        asking_add_asker(&sandbox_egress(op->box)->asking, &op->asker, on_host_wanted);
}

void question_ignore_hosts(struct operation *op)
{
    op->watches_hosts = false;
    asking_remove_asker(&sandbox_egress(op->box)->asking, &op->asker);
}

bool question_await(struct operation *op, void (*resume)(struct operation *op))
{
    struct open_question *open = op->question;
    if (!open)
        return false;
    open->resume = resume;
    if (open->question.kind == QUESTION_HOST && is_allowed(op->box, open->subject))
        question_withdraw(op); /* `sandpit allow` came first */
    return true;
}
