#include "mcp/elicitation.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "mcp/call.h"
#include "mcp/schema.h"

#define FIELD "decision"
#define INPUT_KEY "permission"
/* For results that wait for a repeat. */
#define MAX_KEPT 32
#define KEPT_MS 600000

struct elicitation {
    char id[SECRET_SIZE]; /* of our request, or the handle */
    struct call *call;    /* NULL once a parked call has ended */
    const struct choice *choices;
    elicitation_cb *done; /* NULL once it is withdrawn */
    LIST_ENTRY(elicitation) link;

    /* For a parked call */
    struct mcp_sink parking;
    const struct mcp_tool *tool; /* NULL for a legacy request */
    json_t *args, *response;
    uint64_t ended_ms;
};

bool elicitation_is_declared(const json_t *capabilities)
{
    const json_t *modes = json_object_get(capabilities, "elicitation");
    return json_is_object(modes) &&
           (json_object_size(modes) == 0 || json_object_get(modes, "form"));
}

bool elicitation_is_possible(const struct call *call)
{
    return call->can_elicit && call_has_reader(call) && !call->elicitation;
}

static void elicitation_free(struct elicitation *elicitation)
{
    if (elicitation->call)
        elicitation->call->elicitation = NULL;
    LIST_REMOVE(elicitation, link);
    json_decref(elicitation->args);
    json_decref(elicitation->response);
    free(elicitation);
}

/* The list has the newest first. */
static void drop_old_results(struct mcp_peer *peer, size_t most)
{
    size_t kept = 0;
    for (struct elicitation *each = LIST_FIRST(&peer->elicitations), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (!each->call && (++kept > most || monotonic_ms() - each->ended_ms > KEPT_MS))
            elicitation_free(each);
    }
}

void elicitation_clear(struct mcp_peer *peer)
{
    drop_old_results(peer, 0);
}

static struct elicitation *find(struct mcp_peer *peer, const json_t *id)
{
    struct elicitation *each;
    drop_old_results(peer, MAX_KEPT);
    LIST_FOREACH (each, &peer->elicitations, link)
        if (mcp_string_is(id, each->id))
            break;
    return each;
}

/* Asking */

/* The field is required and has no default, as some clients accept an empty form by themselves. */
static json_t *form_of(const char *message, const struct choice *choices, bool modern)
{
    json_t *values = json_array(), *titles = json_array();
    for (; choices->value; choices++) {
        json_array_append_new(values, json_string(choices->value));
        json_array_append_new(titles, json_string(choices->title));
    }
    return json_pack("{s:s, s:{s:s*, s:o, s:{s:s, s:{s:{s:s, s:s, s:o, s:o}}, s:[s]}}}", "method",
                     "elicitation/create", "params", "mode", modern ? "form" : NULL, "message",
                     json_from_text(message), "requestedSchema", "type", "object", "properties",
                     FIELD, "type", "string", "title", "Decision", "enum", values, "enumNames",
                     titles, "required", FIELD);
}

static void drop_notification(struct mcp_sink *sink, json_t *notification)
{
    json_decref(notification);
}

static void keep_result(struct mcp_sink *sink, json_t *response)
{
    struct elicitation *elicitation = container_of(sink, struct elicitation, parking);
    elicitation->call = NULL;
    elicitation->response = response;
    elicitation->ended_ms = monotonic_ms();
}

static void park(struct elicitation *elicitation, json_t *form)
{
    struct call *call = elicitation->call;
    struct mcp_sink *sink = call->sink;
    elicitation->tool = call->tool;
    elicitation->args = json_deep_copy(call->args);
    elicitation->parking =
        (struct mcp_sink){ drop_notification, keep_result, .scope = elicitation->id };
    call->sink = &elicitation->parking;

    json_t *result = json_pack("{s:{s:o}, s:s}", "inputRequests", INPUT_KEY, form, "requestState",
                               elicitation->id);
    json_t *response = mcp_response(call->id, result, true);
    json_set_string(result, "resultType", "input_required");
    sink->finish(sink, response);
}

void elicitation_start(struct call *call, const char *message, const struct choice *choices,
                       elicitation_cb *done)
{
    drop_old_results(call->peer, MAX_KEPT);
    struct elicitation *elicitation = call->elicitation = xmalloc(sizeof *elicitation);
    *elicitation = (struct elicitation){ .call = call, .choices = choices, .done = done };
    secret_generate(elicitation->id);
    LIST_INSERT_HEAD(&call->peer->elicitations, elicitation, link);

    json_t *form = form_of(message, choices, call->modern);
    if (call->modern) {
        park(elicitation, form);
        return;
    }
    json_set_string(form, "jsonrpc", "2.0");
    json_set_string(form, "id", elicitation->id);
    call->sink->notify(call->sink, form);
}

void elicitation_withdraw(struct call *call)
{
    struct elicitation *elicitation = call->elicitation;
    if (!elicitation)
        return;
    elicitation->done = NULL;
    if (elicitation->tool)
        return;
    struct mcp_sink *sink = call->sink ?: call->peer->notify_sink;
    if (sink)
        sink->notify(sink, mcp_notification("notifications/cancelled",
                                            json_pack("{s:s}", "requestId", elicitation->id)));
    elicitation_free(elicitation);
}

/* Answers */

static int choice_of(const struct choice *choices, const json_t *result)
{
    const json_t *action = json_object_get(result, "action");
    const json_t *value = json_object_get(json_object_get(result, "content"), FIELD);
    for (int i = 0; choices[i].value && mcp_string_is(action, "accept"); i++)
        if (mcp_string_is(value, choices[i].value))
            return i;
    return mcp_string_is(action, "decline") ? 0 : -1;
}

static void settle(struct elicitation *elicitation, const json_t *result)
{
    struct call *call = elicitation->call;
    elicitation_cb *done = elicitation->done;
    int choice = choice_of(elicitation->choices, result);
    elicitation_free(elicitation);
    if (done)
        done(call, choice);
}

void elicitation_on_response(struct mcp_peer *peer, const json_t *response)
{
    struct elicitation *elicitation = find(peer, json_object_get(response, "id"));
    if (elicitation && !elicitation->tool)
        settle(elicitation, json_object_get(response, "result"));
}

static bool is_same_call(const struct elicitation *elicitation, const struct mcp_tool *tool,
                         json_t *arguments)
{
    json_auto_t *args = schema_check(tool->schema, arguments, &(struct error){ 0 });
    return elicitation->tool == tool && json_equal(args, elicitation->args);
}

void elicitation_on_repeat(const struct mcp_request *request, const struct mcp_tool *tool)
{
    struct elicitation *elicitation =
        find(request->peer, json_object_get(request->params, "requestState"));
    if (!elicitation ||
        !is_same_call(elicitation, tool, json_object_get(request->params, "arguments"))) {
        request->sink->finish(request->sink,
                              mcp_error(request->id, RPC_INVALID_PARAMS,
                                        "That requestState has expired, was used already, or is "
                                        "another call's. Nothing was run again."));
        return;
    }
    if (!elicitation->call) {
        json_t *response = json_incref(elicitation->response);
        json_object_set(response, "id", request->id);
        elicitation_free(elicitation);
        request->sink->finish(request->sink, response);
        return;
    }
    call_move(elicitation->call, request->sink, request->id,
              json_object_get(request->meta, "progressToken"));
    settle(elicitation,
           json_object_get(json_object_get(request->params, "inputResponses"), INPUT_KEY));
}
