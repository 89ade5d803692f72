#include "guest/setup.h"

#include "guest/checkpoint/saved_variables.h"
#include "guest/core/config.h"
#include "guest/core/request.h"
#include "guest/core/stream.h"
#include "guest/environment.h"
#include "guest/exec/job.h"
#include "guest/exec/redelivery.h"
#include "guest/exec/session.h"
#include "guest/exec/start_image.h"
#include "guest/fs/copy.h"
#include "guest/limits/disk.h"
#include "guest/limits/meminfo.h"
#include "guest/limits/usage.h"
#include "guest/net/connect_notify.h"
#include "guest/net/egress/network.h"
#include "guest/net/own_sockets.h"
#include "guest/proc/child.h"
#include "guest/snapshot/snapshot.h"
#include "guest/sudo/first_use.h"
#include "guest/sudo/lost_packages.h"
#include "guest/sudo/user_account.h"
#include "guest/system/system.h"
#include "os/fd.h"

static void apply_settings(const json_t *args)
{
    guest.max_output = json_get_count(args, "max_output", 24000);
    guest.margin = json_get_flag(args, "margins") ? PROTOCOL_CONTEXT_BYTES : 0;
    guest.validation.is_on = json_get_flag(args, "validate");
    guest.validation.blocks = json_get_flag(args, "block");
    guest.validation.skipped = (unsigned)json_get_count(args, "skipped_rules", 0);
    guest.standby = json_get_flag(args, "standby");
    /* A VM may have less memory than was asked for, and has then set a lower limit already. */
    uint64_t memory = json_get_count(args, "memory_mb", 0) * MIB;
    guest.limits.memory = MIN(memory, guest.limits.memory ?: memory);
    disk_set_limit(json_get_count(args, "disk_mb", 0) * MIB);
    guest.limits.pids = json_get_count(args, "pids", 0);
    guest.limits.open_files = json_get_count(args, "open_files", 0);
}

static void warm_up(json_t *wanted)
{
    const char *name;
    json_t *preload;
    json_object_foreach (wanted, name, preload)
        if (language_find(name))
            session_warm_up(language_runner(language_find(name)), json_string_value(preload), NULL);
}

static json_t *find_languages(void)
{
    json_t *available = json_array();
    for (size_t i = 0; i < LANGUAGE_COUNT; i++) {
        struct error err;
        auto_free char *program = language_locate(&languages[i], &err);
        if (program && !languages[i].is_internal)
            json_array_append_new(available, json_string(languages[i].name));
    }
    return available;
}

/* Until the first job, `setup` may be sent again with other environment variables. */
int op_setup(struct request *request, struct error *err)
{
    static bool is_transparent;
    if (make_directories(guest.workspace, 0755) < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot create %s in the sandbox: %m.", guest.workspace);

    json_auto_t *body = json_parse_object(buffer_text(&request->body), request->body.length);
    if (guest.has_network && !guest.environment && network_start(body, &is_transparent, err) < 0)
        return -1;
    environment_set(json_object_get(body, "env"));
    apply_settings(request->args);
    meminfo_update(0, 0);
    json_t *reply = json_pack("{s:o}", "rlimits", child_fit_rlimits());
    if (json_get_flag(request->args, "empty"))
        disk_begin_empty();
    else
        snapshot_recover();

    if (!json_get_flag(request->args, "empty") && system_needs_restore()) {
        json_set_flag(reply, "has_saved_system", true); /* `setup` comes again after that */
        request_reply(request, reply, NULL);
        return 0;
    }

    if (json_get_flag(request->args, "as_user"))
        user_account_adopt();

    if (json_object_get(request->args, "start_images"))
        start_image_enable(json_get_string(request->args, "start_images", ""));

    /* Start the interpreters now, so that they load while the rest is done. */
    warm_up(json_object_get(request->args, "warm"));
    environment_add_shims();
    if (guest.has_network)
        sudo_start();
    if (!json_get_flag(request->args, "empty")) {
        json_object_set_new(reply, "lost_packages", lost_packages());
        json_set_flag(reply, "has_saved_variables", saved_variables_exist());
    }
    json_object_set_new(reply, "languages", find_languages());
    json_set_flag(reply, "transparent", is_transparent);
    json_set_flag(reply, "sockets_unguarded",
                  own_sockets_need_guard() && !connect_notify_is_guarding());
    request_reply(request, reply, NULL);
    return 0;
}

static void add_variables(json_t *variables)
{
    auto_buffer struct buffer entries = { 0 };
    environment_update(variables, &entries);
    session_pass_on_variables(&entries);
}

int op_set_env(struct request *request, struct error *err)
{
    json_auto_t *variables = json_parse_object(buffer_text(&request->body), request->body.length);
    add_variables(variables);
    request_reply(request, json_object(), NULL);
    return 0;
}

int op_set_hosts(struct request *request, struct error *err)
{
    json_auto_t *body = json_parse_object(buffer_text(&request->body), request->body.length);
    if (network_update(body, err) < 0)
        return -1;
    if (json_object_get(body, "env"))
        add_variables(json_object_get(body, "env"));
    request_reply(request, json_object(), NULL);
    return 0;
}

void setup_shut_down(void)
{
    usage_report();
    copy_abandon_all();
    session_close_all();
    system_shut_down();
    saved_variables_save();
    child_kill_all();
    job_abandon_all();
    redelivery_save_all();
    usage_report();
    auto_dir DIR *workspace = guest.is_in_image ? open_listing(guest.files, "workspace") : NULL;
    /* The server cannot see an image's workspace itself. */
    if (workspace && !next_entry(workspace))
        stream_send_event(json_pack("{s:s}", "event", "left_empty"));
}

int op_shutdown(struct request *request, struct error *err)
{
    setup_shut_down();
    request_reply(request, json_object(), NULL);
    return 0;
}
