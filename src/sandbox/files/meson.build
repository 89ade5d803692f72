server_sources += files(
  'archive.c',
  'file_sync.c',
  'git_mounts.c',
  'mount_watch.c',
  'mounts.c',
  'saved_system.c',
  'snapshot_transfer.c',
  'transfer.c',
)
