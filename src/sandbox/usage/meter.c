#include "sandbox/usage/meter.h"

#include "base/clock.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/usage/disk_quota.h"
#include "sandbox/usage/quota.h"

/* How far the audit database may lag, and so how much usage a killed server loses: after a report
 * from the guest, after any other change, and while only wall time passes. */
#define REPORT_LAG_MS 100
#define BUSY_LAG_MS 1000
#define IDLE_LAG_MS 20000

static double hourly_price(const struct sandbox *box, const double *price)
{
    const struct limits *limits = &box->spec.limits;
    struct billing billed = sandbox_was_launched(box) ? box->report.billing : (struct billing){ 0 };
    double cpus = billed.cpus > 0 ? billed.cpus : limits->cpus;
    double memory_mb = billed.memory_mb > 0 ? billed.memory_mb : (double)limits->memory_mb;
    double gpus = billed.gpus > 0 ? billed.gpus : box->spec.gpu != NULL;
    if (cpus <= 0 && price[PER_VCPU_HOUR] > 0)
        cpus = (double)sysconf(_SC_NPROCESSORS_ONLN);
    return price[PER_HOUR] + price[PER_VCPU_HOUR] * cpus + price[PER_GIB_HOUR] * memory_mb / KIB +
           price[PER_GPU_HOUR] * gpus;
}

/* Time suspended is not billed. The backend reports it a little late, so it is deducted from the
 * time that follows. */
static uint64_t take_billed_ms(struct sandbox *box, uint64_t wall_ms)
{
    uint64_t unbilled_ms = MIN(box->report.suspended_ms - box->meter.unbilled_ms, wall_ms);
    box->meter.unbilled_ms += unbilled_ms;
    return wall_ms - unbilled_ms;
}

static double take_cost(struct sandbox *box, const struct usage_totals *used)
{
    const struct enabled_backend *enabled =
        enabled_backends_find(&box->manager->options.backends, box->backend);
    const double *price = enabled ? enabled->prices.of : box->backend->prices.of;
    const double hour_ms = 3600e3;
    return (hourly_price(box, price) * (double)take_billed_ms(box, used->wall_ms) +
            price[PER_CPU_HOUR] * (double)used->cpu_ms) /
               hour_ms +
           price[PER_GB_OUT] * (double)used->bytes_out / 1e9;
}

static void start_row(struct sandbox *box)
{
    json_decref(box->meter.row);
    box->meter.today = (struct usage_totals){ 0 };
    box->meter.row =
        json_pack("{s:I, s:I, s:s, s:s, s:s}", "day_s", (json_int_t)(today() * DAY_MS / 1000),
                  "launch", (json_int_t)++box->manager->usage_rows, "sandbox_id", box->id,
                  "principal", box->metadata->principal, "backend", box->backend->name);
}

static void record_row(struct sandbox *box)
{
    json_object_update_new(box->meter.row, usage_totals_to_json(&box->meter.today));
    audit_record(&box->manager->audit, box->meter.row);
}

void meter_update(struct sandbox *box)
{
    struct meter *meter = &box->meter;
    const struct usage_totals *now = &meter->now, *added = &meter->added;
    meter->now.wall_ms = sandbox_now_ms(box) - meter->began_ms;
    struct usage_totals more = { .wall_ms = now->wall_ms - added->wall_ms,
                                 .cpu_ms = now->cpu_ms - added->cpu_ms,
                                 .calls = now->calls - added->calls,
                                 .bytes_out = now->bytes_out - added->bytes_out,
                                 .peak_kib = now->peak_kib };
    more.cost = take_cost(box, &more);
    meter->added = meter->now;

    if (json_get_count(meter->row, "day_s", 0) != today() * DAY_MS / 1000) {
        record_row(box);
        start_row(box);
    }
    usage_totals_add(&box->metadata->usage, &more);
    usage_totals_add(&meter->today, &more);
    quota_charge(box, more.cpu_ms, more.cost);
}

static void log_row(struct sandbox *box)
{
    meter_update(box);
    record_row(box);
    box->meter.logged_ms = sandbox_now_ms(box);
    box->meter.is_unlogged = false;
}

static void save_metadata(struct sandbox *box)
{
    sandbox_save_metadata(box);
    box->meter.saved_ms = sandbox_now_ms(box);
    box->meter.is_unsaved = false;
}

static void flush_if_due(struct sandbox *box)
{
    const struct meter *meter = &box->meter;
    if (meter->is_unlogged || sandbox_now_ms(box) - meter->logged_ms >= IDLE_LAG_MS / 2)
        log_row(box);
    else if (quotas_are_daily(box->manager))
        meter_update(box);
    if (meter->is_unsaved && sandbox_now_ms(box) - meter->saved_ms >= IDLE_LAG_MS / 2)
        save_metadata(box);
}

static void on_tick(uv_timer_t *timer);

static void tick_within(struct manager *manager, uint64_t delay_ms)
{
    uv_timer_t *timer = &manager->meter_timer;
    if (!uv_is_active((uv_handle_t *)timer) || uv_timer_get_due_in(timer) > delay_ms)
        uv_timer_start(timer, on_tick, delay_ms, 0);
}

static void on_tick(uv_timer_t *timer)
{
    struct manager *manager = container_of(timer, struct manager, meter_timer);
    struct sandbox *box;
    TAILQ_FOREACH (box, &manager->sandboxes, link) {
        if (!box->meter.row)
            continue;
        flush_if_due(box);
        quota_enforce(box);
        tick_within(manager, quotas_are_daily(manager) ? BUSY_LAG_MS : IDLE_LAG_MS);
    }
}

void meters_open(struct manager *manager)
{
    uv_timer_init(manager->loop, &manager->meter_timer);
    uv_unref((uv_handle_t *)&manager->meter_timer);
}

void meters_close(struct manager *manager)
{
    uv_close((uv_handle_t *)&manager->meter_timer, NULL);
}

void meters_check_quotas(struct manager *manager)
{
    tick_within(manager, 0);
}

static void note_change(struct sandbox *box)
{
    box->meter.is_unlogged = box->meter.is_unsaved = true;
    tick_within(box->manager, BUSY_LAG_MS);
}

/* What a sandbox used while it was warm is charged to nobody. */
void meter_start(struct sandbox *box)
{
    struct meter *meter = &box->meter;
    meter->added = meter->now;
    meter->began_ms = meter->saved_ms = sandbox_now_ms(box);
    start_row(box);
    note_change(box);
}

void meter_save(struct sandbox *box)
{
    if (!box->meter.row)
        return;
    log_row(box);
    save_metadata(box);
}

void meter_change_backend(struct sandbox *box)
{
    if (!box->meter.row)
        return;
    json_set_string(box->meter.row, "backend", box->backend->name);
    note_change(box);
}

/* The usage was saved when the stop began, so a quick stop need not save it again. */
void meter_stop(struct sandbox *box)
{
    if (box->meter.is_unsaved || sandbox_now_ms(box) - box->meter.saved_ms >= REPORT_LAG_MS)
        meter_save(box);
    if (box->meter.row)
        disk_quota_invalidate(box->manager, box->metadata->principal);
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

void meter_on_usage(struct sandbox *box, uint64_t cpu_ms, uint64_t peak_kib)
{
    struct usage_totals *now = &box->meter.now;
    now->cpu_ms = MAX(now->cpu_ms, cpu_ms);
    now->peak_kib = MAX(now->peak_kib, peak_kib);
    if (!box->meter.row)
        return;
    note_change(box);
    disk_quota_watch(box);
    if (sandbox_now_ms(box) - box->meter.logged_ms >= REPORT_LAG_MS)
        log_row(box);
    else
        meter_update(box);
}
