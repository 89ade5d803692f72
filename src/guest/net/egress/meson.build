guest_sources += files(
  'dial.c',
  'dns.c',
  'loopback_forward.c',
  'net_config.c',
  'network.c',
  'resolver.c',
  'simultaneous_open.c',
  'truststore.c',
)
