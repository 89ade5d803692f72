/* Words a question for the client's user, and puts it as an MCP elicitation. */
#pragma once

#include "api/core/question.h"
#include "mcp/elicitation.h"

/* `done` gets a choice, which question_answer_of turns into an answer. */
void question_put(struct call *call, const struct question *question, elicitation_cb *done);
enum answer question_answer_of(int choice);
