guest_sources += files(
  'compression.c',
  'in_use.c',
  'restore_commit.c',
  'snapshot.c',
  'stale_handles.c',
)
