/* What run_code and wait_process share: the wait, and the result that ends it. */
#pragma once

#include "tools/table.h"

/* Under every host's own time-out for a call. */
#define DEFAULT_WAIT_S 45

/* Adds the wait to the request and sends it. The task's id names the job. */
void job_result_await(struct call *call, struct request_spec *spec, double default_wait_s);

/* A reply_cb that answers the call. */
reply_cb job_result_answer;
