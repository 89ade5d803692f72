guest_sources += files(
  'container_init.c',
  'isolation_detect.c',
  'overlay.c',
  'stdio_handoff.c',
  'unshare.c',
  'vm_init.c',
)
