server_sources += files(
  'egress.c',
  'proxy_conn.c',
  'upstream_conn.c',
)

subdir('proxy')
