project(
  'sandpit',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
sanitized = get_option('b_sanitize') != 'none'

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DSANDPIT_VERSION="@0@"'.format(meson.project_version()),
  '-Wno-unused-parameter', # callbacks have fixed signatures
  '-Wshadow',
  '-Wconversion',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wvla',
  '-fstack-protector-strong',
  '-fstack-clash-protection',
  language: 'c',
)
if sanitized
  add_project_arguments('-fno-sanitize-recover=all', language: 'c')
elif get_option('optimization') not in ['0', 'plain']
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if get_option('fuzz') # the stack's depth varies with its address, so it must not count as coverage
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-coverage=stack-depth', language: 'c')
endif
if get_option('profile') # counted in a mapped file, as most of these processes are killed or confined
  profiling = '-fprofile-instr-generate=' + meson.project_build_root() / 'profiles/%c%m'
  add_project_arguments(profiling, '-fcoverage-mapping', '-mllvm', '-runtime-counter-relocation', language: 'c')
  add_project_link_arguments(profiling, language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

includes = include_directories('.', 'src')
jansson = dependency('jansson', version: '>=2.14')
libuv = dependency('libuv', version: '>=1.43')
openssl = dependency('openssl', version: '>=3')
libcurl_headers = dependency('libcurl', version: '>=7.68').partial_dependency(compile_args: true) # it is loaded at first use
server_dependencies = [
  dependency('expat'),
  jansson,
  libcurl_headers,
  dependency('libmicrohttpd', version: '>=0.9.75').partial_dependency(compile_args: true), # so is this
  libuv,
  openssl,
  dependency('libpcre2-8'),
  dependency('sqlite3'),
  dependency('zlib'),
]
server_headers = []
foreach each : server_dependencies
  server_headers += each.partial_dependency(compile_args: true)
endforeach
embed = [find_program('python3'), files('scripts/embed.py'), '@OUTPUT@', '@INPUT@']

# Each directory adds its files to one of these lists.
common_sources = [] # what the server shares with the guest agent and the helper
server_sources = []
server_files = [] # built into the server as data
cli_sources = []
guest_sources = []
helper_sources = []

subdir('src/base')
subdir('src/os')
subdir('src/archive')
subdir('src/worktree')
subdir('src/wire')
subdir('src/net')
subdir('src/text')
subdir('src/validate')
subdir('src/policy')
subdir('src/redact')
subdir('src/image')

# Each program links only the objects that it uses, so the static guest agent needs none of the
# server's libraries.
common = static_library('common', common_sources, include_directories: includes, dependencies: server_headers)

subdir('src/store')
subdir('src/audit')
subdir('backends')
subdir('src/egress')
subdir('src/sandbox')
subdir('src/browser')
subdir('src/api')
subdir('src/mcp')
subdir('src/http')
subdir('src/control')
subdir('src/ui')
subdir('src/e2b')
subdir('tools')
subdir('src/cli')
subdir('schemas')
subdir('prompts')
subdir('src/guest')
subdir('src/helper')

embedded = custom_target(
  'embedded.c',
  input: [agent, helper, light_helper, unpacker, seccomp_filters, schemas, server_files],
  output: 'embedded.c',
  command: embed,
)

# The table of backends stays out of these two libraries, so that tests can link another.
server = static_library('server', server_sources, include_directories: includes, dependencies: server_dependencies)
cli = static_library('cli', cli_sources, include_directories: includes, dependencies: server_dependencies)

sandpit = executable(
  'sandpit',
  backend_table,
  embedded,
  include_directories: includes,
  link_with: [cli, server, common],
  dependencies: server_dependencies,
  install: true,
)

subdir('packaging')
subdir('tests')
if get_option('tests') or get_option('fuzz')
  subdir('tests/fuzz')
endif
