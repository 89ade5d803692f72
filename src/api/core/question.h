/* Questions to the user of a client, which --ask permits. The front end puts them through the
 * operation's events. No answer within --ask-timeout, a cancelled call or a stopped sandbox all
 * count as no answer, and an operation is not concluded while its question is open. */
#pragma once

#include "api/core/api.h"

struct operation;

struct question {
    enum {
        QUESTION_HOST,
        QUESTION_APPLY,
    } kind;
    const char *subject; /* the host, or a summary of the changes; code may have chosen it */
    const char *sandbox;
};

enum answer {
    ANSWER_NONE,
    ANSWER_NO,
    ANSWER_YES,
    ANSWER_YES_FOR_PRINCIPAL, /* only about a host */
};

bool question_can_be_asked(const struct operation *op);

/* `done` runs once, from the loop. */
typedef void answer_cb(void *ctx, enum answer answer);
void question_ask_to_apply(struct operation *op, const char *summary, answer_cb *done, void *ctx);

/* For the front end, when its user has answered. */
void question_answer(struct operation *op, enum answer answer);

/* The rest is for src/api. */

/* Between these two, a host that the sandbox's code is refused leads to a question. */
void question_watch_hosts(struct operation *op);
void question_ignore_hosts(struct operation *op);

void question_withdraw(struct operation *op);

/* Returns false if no question is open. Otherwise `resume` runs once it has been dealt with. */
bool question_await(struct operation *op, void (*resume)(struct operation *op));
