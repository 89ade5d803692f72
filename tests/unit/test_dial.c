#include "tests/unit/unit.h"

#include <netdb.h>

#include "net/dial.h"
#include "os/fd.h"

static struct sockaddr_in answer = { .sin_family = AF_INET };
static unsigned queries;

/* A mock resolver that answers only the first query, as in DNS rebinding. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found)
{
    static struct addrinfo info = { .ai_family = AF_INET,
                                    .ai_socktype = SOCK_STREAM,
                                    .ai_addrlen = sizeof answer,
                                    .ai_addr = (struct sockaddr *)&answer };
    *found = queries++ == 0 ? &info : NULL;
    return *found ? 0 : EAI_NONAME;
}

void freeaddrinfo(struct addrinfo *found)
{
}

static void on_dialled(void *connected, int fd, const struct route *route, const struct error *err)
{
    *(bool *)connected = fd >= 0;
    closep(&fd);
}

static bool dial(enum reach reach)
{
    bool connected = false;
    struct dial_spec spec = { .reach = reach };
    assert_true(endpoint_parse("changing.test:1", &spec.endpoint));
    queries = 0;
    dial_start(uv_default_loop(), &spec, on_dialled, &connected);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    assert_int_equal(queries, 1);
    return connected;
}

static void the_address_that_is_checked_is_the_one_that_is_dialled(void **state)
{
    auto_fd int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    answer.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    assert_int_equal(bind(listener, (struct sockaddr *)&answer, sizeof answer), 0);
    getsockname(listener, (struct sockaddr *)&answer, &(socklen_t){ sizeof answer });
    listen(listener, 1);

    assert_false(dial(REACH_PUBLIC));
    assert_int_equal(accept(listener, NULL, NULL), -1);
    assert_true(dial(REACH_ANY));
    auto_fd int accepted = accept(listener, NULL, NULL);
    assert_true(accepted >= 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_address_that_is_checked_is_the_one_that_is_dialled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
