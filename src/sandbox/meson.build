server_sources += files(
  'backend_select.c',
  'call_gate.c',
  'daemons.c',
  'guest_client.c',
  'guest_env.c',
  'idle.c',
  'image_select.c',
  'job.c',
  'launch.c',
  'manager.c',
  'orphans.c',
  'pause.c',
  'pool.c',
  'sandbox.c',
  'tunnel.c',
)

subdir('files')
subdir('ports')
subdir('usage')
