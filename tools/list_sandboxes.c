/* list_sandboxes: the caller's sandboxes and snapshots, and what the server shares and allows. */
#include "policy/policy.h"
#include "tools/format/listing.h"
#include "tools/format/network.h"
#include "tools/format/sandbox_summary.h"
#include "tools/table.h"

static void on_listed(void *ctx, const struct list_result *result)
{
    struct call *call = ctx;
    network_describe(call, &api_policy(call->peer->client)->hosts);
    summary_add_shares(call);
    listing_answer(call, result);
}

void tool_list_sandboxes(struct call *call)
{
    api_list(call_operation(call), on_listed, call);
}
