server_sources += files(
  'api_client.c',
  'bootstrap.c',
  'e2b.c',
  'exec_transport.c',
  'gc.c',
  'lifecycle.c',
  'modal.c',
  'modal_bridge.c',
  'vercel.c',
)

server_files += files('modal_bridge.cjs')
