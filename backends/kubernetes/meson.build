server_sources += files(
  'kubectl.c',
  'kubernetes.c',
  'manifests.c',
)

server_files += files('await_agent.sh', 'upload_agent.sh')
