/* The `measure` op, which reports what the sandbox is using now, and `set_disk_quota`. */
#include "base/clock.h"
#include "base/memory.h"
#include "guest/core/loop.h"
#include "guest/core/request.h"
#include "guest/limits/disk.h"
#include "guest/limits/usage.h"
#include "guest/limits/watchdog.h"

#define POLL_MS 5
/* If the scan of a large tree takes longer, the reply has the previous scan's figure. */
#define MAX_WAIT_MS 500

struct measuring {
    struct request *request;
    struct timer timer;
    uint64_t deadline_ms;
};

static void on_cancelled(void *owner)
{
    auto_free struct measuring *measuring = owner;
    timer_stop(&measuring->timer);
}

static void reply_if_scanned(struct timer *timer)
{
    struct measuring *measuring = container_of(timer, struct measuring, timer);
    uint64_t disk_bytes;
    bool is_final = disk_read_measurement(&disk_bytes);
    if (!is_final && monotonic_ms() < measuring->deadline_ms) {
        timer_start(timer, POLL_MS, reply_if_scanned);
        return;
    }
    usage_report();
    json_t *reply = json_pack("{s:b}", "final", is_final);
    json_set_count(reply, "cpu_percent", usage_cpu_percent());
    json_set_count(reply, "memory", usage_memory_bytes());
    json_set_count(reply, "disk", disk_bytes);
    request_reply(measuring->request, reply, NULL);
    free(measuring);
}

int op_measure(struct request *request, struct error *err)
{
    struct measuring *measuring = xmalloc(sizeof *measuring);
    *measuring =
        (struct measuring){ .request = request, .deadline_ms = monotonic_ms() + MAX_WAIT_MS };
    request->owner = measuring;
    request->cancelled = on_cancelled;
    disk_measure();
    reply_if_scanned(&measuring->timer);
    return 0;
}

int op_set_disk_quota(struct request *request, struct error *err)
{
    disk_set_quota(json_get_count(request->args, "bytes", 0));
    watchdog_check();
    request_reply(request, json_object(), NULL);
    return 0;
}
