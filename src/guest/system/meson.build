guest_sources += files(
  'mirror.c',
  'system.c',
  'tree.c',
)
