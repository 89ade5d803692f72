#include "guest/net/egress/hosts_file.h"

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "policy/local_destinations.h"

#define MAX_FILE (64 * KIB)
#define MAX_NAMES 32
#define SPACES " \t\r"

static void add_names(json_t *names, char *line)
{
    char *rest;
    const char *address = strtok_r(strsep(&line, "#"), SPACES, &rest);
    if (!address || !(streq(address, "127.0.0.1") || streq(address, "::1")))
        return;
    struct endpoint endpoint;
    for (char *name; json_object_size(names) < MAX_NAMES && (name = strtok_r(NULL, SPACES, &rest));)
        if (endpoint_parse(name, &endpoint) && !host_is_address(endpoint.host) &&
            !inside_has_name(endpoint.host))
            json_set_flag(names, endpoint.host, true);
}

json_t *hosts_file_parse(char *text)
{
    json_t *names = json_object();
    for (char *line; (line = strsep(&text, "\n"));)
        add_names(names, line);
    return names;
}

json_t *hosts_file_local_names(void)
{
    auto_buffer struct buffer text = { 0 };
    read_file_at(AT_FDCWD, "/etc/hosts", MAX_FILE, &text);
    return hosts_file_parse(text.data);
}
