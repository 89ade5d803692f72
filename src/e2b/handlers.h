/* The `serve` of each route. router.c has the table. */
#pragma once

#include "e2b/call.h"

typedef void e2b_handler(struct e2b_call *call);

/* sandboxes.c */
e2b_handler e2b_create, e2b_connect, e2b_get, e2b_kill, e2b_set_timeout, e2b_pause, e2b_fork,
    e2b_set_network, e2b_get_metrics;
/* listing.c */
e2b_handler e2b_list_sandboxes, e2b_list_snapshots;
/* templates.c */
e2b_handler e2b_save_snapshot, e2b_delete_template, e2b_find_template;
/* builds.c and uploads.c */
e2b_handler e2b_request_build, e2b_start_build, e2b_get_build, e2b_offer_upload, e2b_receive_upload;
/* commands.c */
e2b_handler e2b_start_command, e2b_attach, e2b_list_commands, e2b_send_input, e2b_stream_input,
    e2b_close_stdin, e2b_send_signal, e2b_resize;
/* filesystem.c and transfers.c */
e2b_handler e2b_stat, e2b_list_directory, e2b_make_directory, e2b_move, e2b_remove, e2b_watch,
    e2b_create_watcher, e2b_poll_watcher, e2b_remove_watcher, e2b_download, e2b_upload;
/* interpreter.c */
e2b_handler e2b_execute, e2b_create_context, e2b_list_contexts, e2b_remove_context,
    e2b_restart_context;
/* ports.c */
e2b_handler e2b_forward;

/* For the end of the server. */
void builds_clear(struct e2b *e2b);
