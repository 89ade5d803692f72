#include "sandbox/usage/meter.h"

#include "base/clock.h"
#include "sandbox/manager.h"

/* How far behind the database may be, which is what a killed server loses. */
#define REPORT_LAG_MS 100
#define BUSY_LAG_MS 1000
#define IDLE_LAG_MS 20000
/* Of an agent's figures, so that no sum can overflow. */
#define MOST_BELIEVED ((uint64_t)1 << 40)

static uint64_t now_ms(const struct sandbox *box)
{
    return uv_now(box->manager->loop);
}

static double hourly_price(const struct sandbox *box, const double *price)
{
    const struct limits *limits = &box->spec.limits;
    struct billing billed = box->is_launched ? box->report.billing : (struct billing){ 0 };
    double cpus = billed.cpus > 0 ? billed.cpus : limits->cpus;
    double memory_mb = billed.memory_mb > 0 ? billed.memory_mb : (double)limits->memory_mb;
    double gpus = billed.gpus > 0 ? billed.gpus : box->spec.gpu != NULL;
    if (cpus <= 0 && price[PER_VCPU_HOUR] > 0)
        cpus = (double)sysconf(_SC_NPROCESSORS_ONLN);
    return price[PER_HOUR] + price[PER_VCPU_HOUR] * cpus + price[PER_GIB_HOUR] * memory_mb / KIB +
           price[PER_GPU_HOUR] * gpus;
}

/* The back end tells of the time that was free a little late, so it is taken off later time. */
static uint64_t take_paid_ms(struct sandbox *box, uint64_t wall_ms)
{
    uint64_t free_ms = MIN(box->report.suspended_ms - box->meter.free_ms, wall_ms);
    box->meter.free_ms += free_ms;
    return wall_ms - free_ms;
}

static double take_cost(struct sandbox *box, const struct usage *used)
{
    const double *price = offers_find(&box->manager->options.offers, box->backend)->prices.of;
    const double hour_ms = 3600e3;
    return (hourly_price(box, price) * (double)take_paid_ms(box, used->wall_ms) +
            price[PER_CPU_HOUR] * (double)used->cpu_ms) /
               hour_ms +
           price[PER_GB_OUT] * (double)used->bytes_out / 1e9;
}

static void add_count(json_t *total, const char *key, uint64_t count)
{
    json_set_count(total, key, json_get_count(total, key, 0) + count);
}

static void add_usage(json_t *total, const struct usage *more, double cost)
{
    add_count(total, "wall_ms", more->wall_ms);
    add_count(total, "cpu_ms", more->cpu_ms);
    add_count(total, "calls", more->calls);
    add_count(total, "bytes_out", more->bytes_out);
    json_set_count(total, "peak_kib", MAX(json_get_count(total, "peak_kib", 0), more->peak_kib));
    json_object_set_new(total, "cost", json_real(json_get_number(total, "cost", 0) + cost));
}

static json_t *new_row(const struct sandbox *box)
{
    return json_pack("{s:I, s:I, s:s, s:O, s:s}", "day_s", (json_int_t)(today() * DAY_MS / 1000),
                     "launch", (json_int_t)++box->manager->meters.launches, "sandbox_id", box->id,
                     "principal", json_object_get(box->record, "principal"), "backend",
                     box->backend->name);
}

void meter_settle(struct sandbox *box)
{
    struct meter *meter = &box->meter;
    const struct usage *now = &meter->now, *last = &meter->settled;
    meter->now.wall_ms = now_ms(box) - meter->began_ms;
    struct usage more = { now->wall_ms - last->wall_ms, now->cpu_ms - last->cpu_ms,
                          now->calls - last->calls, now->bytes_out - last->bytes_out,
                          now->peak_kib };
    meter->settled = meter->now;

    if (json_get_count(meter->row, "day_s", 0) != today() * DAY_MS / 1000) {
        audit_record(&box->manager->audit, meter->row);
        json_decref(meter->row);
        meter->row = new_row(box);
    }
    if (!json_is_object(json_object_get(box->record, "usage")))
        json_object_set_new(box->record, "usage", json_object());
    double cost = take_cost(box, &more);
    add_usage(json_object_get(box->record, "usage"), &more, cost);
    add_usage(meter->row, &more, cost);
    quota_charge(box, more.cpu_ms, cost);
}

static void log_row(struct sandbox *box)
{
    meter_settle(box);
    audit_record(&box->manager->audit, box->meter.row);
    box->meter.logged_ms = now_ms(box);
    box->meter.is_unlogged = false;
}

static void save_record(struct sandbox *box)
{
    if (box->stored.record && box->stop_reason != STOP_DELETE)
        store_save_or_log(&box->stored);
    box->meter.saved_ms = now_ms(box);
    box->meter.is_unsaved = false;
}

static void look_at(struct sandbox *box)
{
    const struct meter *meter = &box->meter;
    if (meter->is_unlogged || now_ms(box) - meter->logged_ms >= IDLE_LAG_MS / 2)
        log_row(box);
    else if (quotas_are_daily(box->manager))
        meter_settle(box);
    if (meter->is_unsaved && now_ms(box) - meter->saved_ms >= IDLE_LAG_MS / 2)
        save_record(box);
}

static void on_tick(uv_timer_t *timer);

static void tick_within(struct manager *manager, uint64_t delay_ms)
{
    uv_timer_t *timer = &manager->meters.timer;
    if (!uv_is_active((uv_handle_t *)timer) || uv_timer_get_due_in(timer) > delay_ms)
        uv_timer_start(timer, on_tick, delay_ms, 0);
}

static void on_tick(uv_timer_t *timer)
{
    struct manager *manager = container_of(timer, struct manager, meters.timer);
    struct sandbox *box;
    TAILQ_FOREACH (box, &manager->sandboxes, link) {
        if (!box->meter.row)
            continue;
        look_at(box);
        quota_enforce(box);
        tick_within(manager, quotas_are_daily(manager) ? BUSY_LAG_MS : IDLE_LAG_MS);
    }
}

void meters_open(struct manager *manager)
{
    uv_timer_init(manager->loop, &manager->meters.timer);
    uv_unref((uv_handle_t *)&manager->meters.timer);
}

void meters_close(struct manager *manager)
{
    uv_close((uv_handle_t *)&manager->meters.timer, NULL);
}

static void note_change(struct sandbox *box)
{
    box->meter.is_unlogged = box->meter.is_unsaved = true;
    tick_within(box->manager, BUSY_LAG_MS);
}

/* What a spare has used is nobody's. */
void meter_start(struct sandbox *box)
{
    struct meter *meter = &box->meter;
    meter->settled = meter->now;
    meter->began_ms = meter->saved_ms = now_ms(box);
    meter->row = new_row(box);
    note_change(box);
}

void meter_save(struct sandbox *box)
{
    if (!box->meter.row)
        return;
    log_row(box);
    save_record(box);
}

void meter_move(struct sandbox *box)
{
    if (!box->meter.row)
        return;
    json_set_string(box->meter.row, "backend", box->backend->name);
    note_change(box);
}

/* It was saved as the stop began, which is often all there is to tell. */
void meter_stop(struct sandbox *box)
{
    if (box->meter.is_unsaved || now_ms(box) - box->meter.saved_ms >= REPORT_LAG_MS)
        meter_save(box);
    json_decref(box->meter.row);
    box->meter.row = NULL;
}

void meter_count_call(struct sandbox *box)
{
    box->meter.now.calls++;
    note_change(box);
}

void meter_count_bytes_out(struct sandbox *box, size_t length)
{
    box->meter.now.bytes_out += length;
    note_change(box);
}

void meter_on_event(struct sandbox *box, const json_t *event)
{
    struct usage *now = &box->meter.now;
    now->cpu_ms = MAX(now->cpu_ms, MIN(json_get_count(event, "cpu_ms", 0), MOST_BELIEVED));
    now->peak_kib = MAX(now->peak_kib, MIN(json_get_count(event, "peak_kib", 0), MOST_BELIEVED));
    if (!box->meter.row)
        return;
    note_change(box);
    if (now_ms(box) - box->meter.logged_ms >= REPORT_LAG_MS)
        log_row(box);
    else
        meter_settle(box);
}
