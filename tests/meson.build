# scripts/test turns these on, and runs them and the rest.
if not get_option('tests')
  subdir_done()
endif

executable('deny', 'support/c/deny.c', dependencies: dependency('libseccomp'))

# The package managers that a server asks inherit it, and would not survive a sanitizer.
foreach name : ['resolver', 'clock_jump']
  shared_module(name, 'support/c' / name + '.c', name_prefix: '', override_options: ['b_sanitize=none'])
endforeach

# Only compiled here, which gives clang-tidy its flags.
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
