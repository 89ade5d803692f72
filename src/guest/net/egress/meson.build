guest_sources += files(
  'dns.c',
  'hosts_file.c',
  'net_config.c',
  'network.c',
  'outbound.c',
  'resolver.c',
  'transparent.c',
  'truststore.c',
)
