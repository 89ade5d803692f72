guest_sources += files(
  'archive.c',
  'checkpoint.c',
  'in_use.c',
  'restore_commit.c',
  'snapshot.c',
  'stale_handles.c',
)
