common_sources += files(
  'dial.c',
  'git_url.c',
  'host_rules.c',
  'hosts.c',
  'http.c',
  'http_client.c',
  'listen.c',
  'parent_proxy.c',
  'port_auth.c',
  'resolve.c',
)
