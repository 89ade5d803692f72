guest_sources += files(
  'ancillary.c',
  'browser.c',
  'connect_notify.c',
  'own_sockets.c',
  'ports.c',
  'public_ports.c',
  'socket_guard.c',
  'sockets.c',
  'tunnel.c',
)

subdir('egress')
