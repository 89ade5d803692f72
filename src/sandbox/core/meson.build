server_sources += files(
  'call_gate.c',
  'guest_client.c',
  'idle.c',
  'job.c',
  'pause.c',
  'sandbox.c',
  'state.c',
  'stop.c',
  'tunnel.c',
)
