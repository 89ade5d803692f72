server_sources += files(
  'asking.c',
  'egress.c',
  'proxy_conn.c',
  'upstream_conn.c',
)

subdir('proxy')
