# The server and the guest agent use some of the same names, so a test links only one of them.
server_tests = [
  'base',
  'call_gate',
  'dial',
  'launch_errors',
  'metadata',
  'mux',
  'policy',
  'redact',
  'sandbox_state',
  'reliable_text',
  'validate',
]

guest_tests = [
  'disk_scan',
  'job_states',
]

foreach name : server_tests + guest_tests
  is_guest = name in guest_tests
  test(
    name,
    executable(
      'test_' + name,
      'test_@0@.c'.format(name),
      include_directories: includes,
      link_with: [is_guest ? guest : server, common],
      dependencies: [dependency('cmocka'), is_guest ? [jansson, libzstd] : server_dependencies],
    ),
    timeout: 120,
  )
endforeach
