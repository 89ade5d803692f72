server_sources += files(
  'archive.c',
  'file_sync.c',
  'mount_watch.c',
  'mounts.c',
  'transfer.c',
)
