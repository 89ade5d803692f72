/* Manages a provider's machine from creation to removal, on a worker thread.
 *
 * Theory of operation
 *
 * A machine costs money, so it must not outlive its server. Each is created with a short timeout
 * (--hosted-timeout) that only its worker renews, three times per timeout. If the server dies, the
 * provider ends the machine. The states are:
 *
 * - Launching: create the machine, read its size, upload the guest agent, and start it. Transient
 *   failures are retried. A create whose reply was lost may have left a duplicate machine, so
 *   duplicates are removed before the retry, after the launch, and at teardown.
 * - Running: send the server's bytes through the exec transport, and renew the timeout. A renewal
 *   is also the health check, because only the provider's API can tell a dead machine from a
 *   network outage.
 * - Suspended, if the provider supports it: the reader is stopped and nothing is renewed or billed.
 *   The next byte from the server resumes the machine. A failed pause may have taken effect, so a
 *   resume always follows it.
 * - Stop requested: the machine will soon be lost, because renewals keep failing, the plan's
 *   maximum lifetime is near, or the key is about to expire. The server is told once, while it can
 *   still save the files. The machine keeps running, and is not suspended again.
 * - Lost: the machine is gone or unreachable. The server is told, and the worker waits for destroy.
 * - Teardown: remove the machine. If that fails, its timeout or `sandpit gc` will.
 *
 * Deadlines use machine_clock_ms, which keeps counting while this host sleeps. */
#pragma once

#include "backends/backend.h"

/* `probe` and `launch` for any backend whose `variant` is a struct provider. */
int hosted_probe(const struct backend *backend, struct error *err);
struct instance *hosted_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx);
