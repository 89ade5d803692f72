server_sources += files(
  'gc.c',
  'last_default.c',
  'listing.c',
  'metadata.c',
  'outbox.c',
  'record_sync.c',
  'replaced.c',
  'retention.c',
  'snapshots.c',
  'store.c',
)
