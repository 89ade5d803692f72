/* What run_code and wait_process share: the options of the wait, and the result that ends it. */
#pragma once

#include "api/exec.h"
#include "tools/format/result.h"

/* Shorter than every MCP host's own timeout for a call. */
#define DEFAULT_WAIT_S 45

/* From the call's arguments. The callbacks' `ctx` must be the call. */
struct wait_options job_result_wait_options(const struct call *call, double default_wait_s);
api_exec_cb job_result_answer;
