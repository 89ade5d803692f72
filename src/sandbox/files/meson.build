server_sources += files(
  'file_sync.c',
  'mount_watch.c',
  'mounts.c',
  'transfer.c',
)
