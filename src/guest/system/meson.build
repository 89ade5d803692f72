guest_sources += files(
  'early_changes.c',
  'image_files.c',
  'mirror.c',
  'writable_system.c',
)
