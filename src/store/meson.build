server_sources += files(
  'control_socket.c',
  'gc.c',
  'last_default.c',
  'listing.c',
  'metadata.c',
  'outbox.c',
  'project.c',
  'record_sync.c',
  'replaced.c',
  'retention.c',
  'snapshots.c',
  'store.c',
)
