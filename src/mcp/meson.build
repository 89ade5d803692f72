server_sources += files(
  'call.c',
  'dispatch.c',
  'elicitation.c',
  'headers.c',
  'mcp.c',
  'methods.c',
  'prompts.c',
  'resource_notify.c',
  'schema.c',
  'stdio_transport.c',
)
