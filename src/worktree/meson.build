common_sources += files(
  'map.c',
  'message.c',
  'update.c',
  'worktree.c',
)
