/* The default backend: Linux namespaces, seccomp and Landlock, on the host's own kernel. This
 * file runs launches and cleanups on libuv's thread pool; launch.c does the work. */
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/queue.h>
#include <sys/wait.h>

#include "backends/common/mounts/protection.h"
#include "backends/native/discover/host_probe.h"
#include "backends/native/doctor/doctor.h"
#include "backends/native/doctor/doctor_proc.h"
#include "backends/native/launch.h"
#include "backends/native/rootfs/guards.h"
#include "backends/native/rootfs/layers.h"
#include "backends/table.h"
#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"

/* The guest agent is the sandbox's pid 1, so killing it kills every process there. */
struct instance {
    uv_work_t work;
    bool is_working; /* a pool thread is launching it, or making it writable */
    bool is_running;
    LIST_ENTRY(instance) link; /* in `running` */
    const struct launch_spec *spec;
    struct launched launched;
    uint64_t host_stamp;
    struct error err;
    launch_cb *on_launched;
    writable_cb *on_writable;

    union {
        uv_handle_t handle;
        uv_poll_t exit; /* on the pidfd */
        uv_idle_t none; /* if there is no process, so that teardown still has a handle to close */
    };
    destroy_cb *on_destroyed;
    void *ctx;
};

/* Newest first. `sandpit doctor` inspects the newest. */
static LIST_HEAD(, instance) running;

static void clean_up_in_pool(uv_work_t *work)
{
    struct instance *instance = container_of(work, struct instance, work);
    cgroups_remove(&instance->launched.cgroups);
    if (instance->launched.has_overlays && geteuid() != 0)
        layers_clean_up(instance->spec->files);
    view_close(&instance->launched.views.root);
    view_close(&instance->launched.skeleton);
    view_close(&instance->launched.views.cpu);
    protection_end(instance->spec->protection);
}

static void after_clean_up(uv_work_t *work, int status)
{
    auto_free struct instance *instance = container_of(work, struct instance, work);
    image_rootfs_free(instance->launched.image_rootfs);
    instance->on_destroyed(instance->ctx);
}

static void on_closed(uv_handle_t *handle)
{
    struct instance *instance = container_of(handle, struct instance, handle);
    closep(&instance->launched.pidfd);
    closep(&instance->launched.stream);
    uv_queue_work(handle->loop, &instance->work, clean_up_in_pool, after_clean_up);
}

static void on_agent_exit(uv_poll_t *poll, int status, int events)
{
    struct instance *instance = container_of(poll, struct instance, exit);
    siginfo_t info;
    waitid(P_PIDFD, (id_t)instance->launched.pidfd, &info, WEXITED | WNOHANG);
    uv_close(&instance->handle, on_closed);
}

static void end_processes(struct instance *instance)
{
    int pidfd = instance->launched.pidfd;
    if (pidfd >= 0)
        pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
    cgroups_thaw(&instance->launched.cgroups);
    if (pidfd >= 0 && uv_poll_init(instance->work.loop, &instance->exit, pidfd) == 0) {
        uv_poll_start(&instance->exit, UV_READABLE, on_agent_exit);
    } else {
        uv_idle_init(instance->work.loop, &instance->none);
        uv_close(&instance->handle, on_closed);
    }
}

/* Returns a value that changes when the host installs a package, or replaces a mounted
 * directory. */
static uint64_t stamp_host(const struct launch_spec *spec)
{
    static const char *const files[] = { PACKAGE_DATABASE "/status", LIBRARY_CACHE };
    uint64_t stamp = 0;
    struct stat status;
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        if (stat(files[i], &status) == 0)
            stamp = stamp * 31 + timespec_to_ms(status.st_ctim);
    for (size_t i = 0; i < spec->mount_count; i++)
        if (stat(spec->mounts[i].host_path, &status) == 0)
            stamp = (stamp * 31 + status.st_dev) * 31 + status.st_ino;
    return stamp;
}

static bool native_is_outdated(const struct instance *instance)
{
    return !instance->is_working && stamp_host(instance->spec) != instance->host_stamp;
}

static void launch_in_pool(uv_work_t *work)
{
    struct instance *instance = container_of(work, struct instance, work);
    instance->host_stamp = stamp_host(instance->spec);
    if (launch_sandbox(instance->spec, &instance->launched, &instance->err) == 0 &&
        instance->spec->protection)
        protection_attach(instance->spec->protection, guards_add, instance->launched.pidfd);
}

static void after_launch(uv_work_t *work, int status)
{
    struct instance *instance = container_of(work, struct instance, work);
    instance->is_working = false;
    if (instance->on_destroyed) {
        end_processes(instance);
        return;
    }
    int stream = take_fd(&instance->launched.stream);
    instance->is_running = stream >= 0;
    if (instance->is_running)
        LIST_INSERT_HEAD(&running, instance, link);
    instance->on_launched(instance->ctx, stream, stream < 0 ? &instance->err : NULL);
}

/* Launches on the thread pool, because creating a network namespace can block on a global lock. */
static struct instance *native_launch(uv_loop_t *loop, const struct launch_spec *spec,
                                      launch_cb *done, void *ctx)
{
    struct instance *instance = xmalloc(sizeof *instance);
    *instance = (struct instance){ .is_working = true,
                                   .spec = spec,
                                   .launched = { .pidfd = -1, .stream = -1 },
                                   .on_launched = done,
                                   .ctx = ctx };
    uv_queue_work(loop, &instance->work, launch_in_pool, after_launch);
    return instance;
}

static void make_writable_in_pool(uv_work_t *work)
{
    struct instance *instance = container_of(work, struct instance, work);
    instance->err.code = 0;
    launch_make_writable(instance->spec, &instance->launched, &instance->err);
}

static void after_make_writable(uv_work_t *work, int status)
{
    struct instance *instance = container_of(work, struct instance, work);
    instance->is_working = false;
    if (instance->on_destroyed)
        end_processes(instance);
    else
        instance->on_writable(instance->ctx, instance->err.code ? &instance->err : NULL);
}

static void native_make_writable(struct instance *instance, writable_cb *done, void *ctx)
{
    instance->is_working = true;
    instance->on_writable = done;
    instance->ctx = ctx;
    uv_queue_work(instance->work.loop, &instance->work, make_writable_in_pool, after_make_writable);
}

static void native_destroy(struct instance *instance, destroy_cb *done, void *ctx)
{
    instance->on_destroyed = done;
    instance->ctx = ctx;
    if (instance->is_running)
        LIST_REMOVE(instance, link);
    if (!instance->is_working) {
        end_processes(instance);
        return;
    }
    if (instance->is_running)
        pidfd_send_signal(instance->launched.pidfd, SIGKILL, NULL, 0);
    uv_cancel((uv_req_t *)&instance->work);
}

static int native_probe(const struct backend *backend, struct error *err)
{
    if (access("/proc/self/ns/user", F_OK) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "This kernel has no user namespaces, or /proc is not mounted. sandpit needs "
                    "both, on Linux 5.12 or later.");
    return 0;
}

static size_t native_gc(const struct gc_context *gc_context)
{
    return cgroups_remove_orphans();
}

static void native_doctor(const struct backend_options *settings, json_t *checks)
{
    if (!LIST_EMPTY(&running))
        doctor_check_process(LIST_FIRST(&running)->launched.pid, checks);
    doctor_check_host(host_probe(settings), launch_overlays_failed(), checks);
}

const struct backend backend_native = {
    .name = "native",
    .capabilities = { .isolation = "namespaces",
                      .mounts = true,
                      .gpu = true,
                      .shares_parts = true,
                      .images = IMAGES_IN_STORE },
    .probe = native_probe,
    .launch = native_launch,
    .destroy = native_destroy,
    .make_writable = native_make_writable,
    .is_outdated = native_is_outdated,
    .gc = native_gc,
    .doctor = native_doctor,
};
