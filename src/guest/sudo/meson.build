guest_sources += files(
  'command.c',
  'copy_up.c',
  'lost_packages.c',
  'real_root.c',
  'service.c',
)
