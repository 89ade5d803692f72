guest_sources += files(
  'command.c',
  'copy_up.c',
  'first_use.c',
  'lost_packages.c',
  'real_root.c',
  'user_account.c',
)
