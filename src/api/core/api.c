#include "api/core/api.h"

#include "sandbox/client.h"

const struct policy *api_policy(const struct client *client)
{
    return client->manager->options.policy;
}

const struct redactor *api_redactor(const struct client *client)
{
    return client->manager->options.redactor;
}
