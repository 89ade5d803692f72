guest_sources += files(
  'image_files.c',
  'mirror.c',
  'writable_system.c',
)
