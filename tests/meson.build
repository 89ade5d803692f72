# The tests' native programs. scripts/test turns this option on.
if not get_option('tests')
  subdir_done()
endif

executable('deny', 'support/c/deny.c', dependencies: dependency('libseccomp'))

# Package managers that the server runs inherit these libraries, and would crash with a sanitizer.
foreach name : ['resolver', 'clock_jump']
  shared_module(name, 'support/c' / name + '.c', name_prefix: '', override_options: ['b_sanitize=none'])
endforeach

# Compiled only so that clang-tidy finds its flags.
static_library('old_gvisor', 'env/engines/old_gvisor.c')

executable(
  'sandpit-scripted',
  'mocks/scripted_backend.c',
  embedded,
  include_directories: includes,
  link_with: [cli, server, common],
  dependencies: server_dependencies,
)

subdir('unit')
