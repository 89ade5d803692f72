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
  jansson,
  libcurl_headers,
  dependency('libmicrohttpd', version: '>=0.9.75').partial_dependency(compile_args: true), # so is this
  libuv,
  openssl,
  dependency('libpcre2-8'),
  dependency('sqlite3'),
  dependency('zlib'),
]
embed = [find_program('python3'), files('scripts/embed.py'), '@OUTPUT@', '@INPUT@']

# What the server shares with the agent and the helper.
common = static_library(
  'common',
  'src/base/base64.c',
  'src/base/buffer.c',
  'src/base/confine.c',
  'src/base/embedded.c',
  'src/base/error.c',
  'src/base/fd.c',
  'src/base/json.c',
  'src/base/memory.c',
  'src/base/text.c',
  'src/base/utf8.c',
  'src/git/source.c',
  'src/helper/control.c',
  'src/image/furnish.c',
  'src/picture/format.c',
  'src/policy/hosts.c',
  'src/policy/rules.c',
  'src/tree/pack.c',
  'src/tree/remove.c',
  'src/tree/unpack.c',
  'src/validate/commands.c',
  'src/validate/findings.c',
  'src/validate/lexer.c',
  'src/validate/places.c',
  'src/validate/shell.c',
  'src/wire/bulk.c',
  'src/wire/courier.c',
  'src/wire/link.c',
  'src/wire/protocol.c',
  'src/wire/splice.c',
  include_directories: includes,
  dependencies: jansson.partial_dependency(compile_args: true),
)

subdir('backends')
subdir('src/guest')
subdir('src/helper')

embedded = custom_target(
  'embedded.c',
  input: [
    agent,
    helper,
    unpacker,
    seccomp_filters,
    'backends/hosted/modal_bridge.cjs',
    'backends/kubernetes/deliver.sh',
    'backends/kubernetes/receive.sh',
    'backends/vm/warden.sh',
    'prompts/build.md',
    'prompts/host.md',
    'prompts/instructions.md',
    'prompts/plan.md',
    'prompts/test.md',
    'prompts/workflow.md',
    'schemas/browser_test.json',
    'schemas/copy_files.json',
    'schemas/create_sandbox.json',
    'schemas/edit_file.json',
    'schemas/expose_port.json',
    'schemas/kill.json',
    'schemas/list_sandboxes.json',
    'schemas/pause.json',
    'schemas/read_file.json',
    'schemas/run_code.json',
    'schemas/snapshot.json',
    'schemas/wait_process.json',
    'schemas/write_file.json',
    'src/browser/page.js',
  ],
  output: 'embedded.c',
  command: embed,
)

# The table of back ends stays out of these two libraries, so that tests can link another.
server = static_library(
  'server',
  'src/base/inlet.c',
  'src/base/json_log.c',
  'src/base/program.c',
  'src/base/scan.c',
  'src/browser/browser.c',
  'src/browser/devtools.c',
  'src/browser/observe.c',
  'src/browser/test.c',
  'src/http/exchange.c',
  'src/http/front.c',
  'src/http/libmhd.c',
  'src/http/refusal.c',
  'src/http/tokens.c',
  'src/http/web.c',
  'src/image/digest.c',
  'src/image/disk.c',
  'src/image/import.c',
  'src/image/name.c',
  'src/image/shelf.c',
  'src/image/skopeo.c',
  'src/image/vetting.c',
  'src/mcp/call.c',
  'src/mcp/changes.c',
  'src/mcp/headers.c',
  'src/mcp/mcp.c',
  'src/mcp/message.c',
  'src/mcp/methods.c',
  'src/mcp/prompts.c',
  'src/mcp/schema.c',
  'src/mcp/stdio_transport.c',
  'src/net/dial.c',
  'src/net/fetch.c',
  'src/net/gate.c',
  'src/net/http.c',
  'src/net/libcurl.c',
  'src/net/listen.c',
  'src/net/lookup.c',
  'src/net/upstream.c',
  'src/policy/apt.c',
  'src/policy/inquiry.c',
  'src/policy/policy.c',
  'src/policy/prices.c',
  'src/policy/registries.c',
  'src/policy/registry_url.c',
  'src/policy/secrets.c',
  'src/policy/shares.c',
  'src/proxy/body.c',
  'src/proxy/certificate.c',
  'src/proxy/hello.c',
  'src/proxy/mask.c',
  'src/proxy/reply.c',
  'src/proxy/request.c',
  'src/proxy/session.c',
  'src/proxy/side.c',
  'src/proxy/spelling.c',
  'src/proxy/trust.c',
  'src/proxy/websocket.c',
  'src/redact/formats.c',
  'src/redact/pieces.c',
  'src/redact/redaction.c',
  'src/redact/redactor.c',
  'src/sandbox/admission.c',
  'src/sandbox/agent.c',
  'src/sandbox/choice.c',
  'src/sandbox/egress.c',
  'src/sandbox/images.c',
  'src/sandbox/job.c',
  'src/sandbox/launch.c',
  'src/sandbox/listener.c',
  'src/sandbox/meter.c',
  'src/sandbox/metrics.c',
  'src/sandbox/mount_watch.c',
  'src/sandbox/mounts.c',
  'src/sandbox/outlet.c',
  'src/sandbox/pause.c',
  'src/sandbox/pool.c',
  'src/sandbox/ports.c',
  'src/sandbox/provision.c',
  'src/sandbox/quota.c',
  'src/sandbox/registry.c',
  'src/sandbox/sandbox.c',
  'src/sandbox/stow.c',
  'src/sandbox/strays.c',
  'src/sandbox/transfer.c',
  'src/sandbox/tunnel.c',
  'src/sandbox/uplink.c',
  'src/store/audit.c',
  'src/store/database.c',
  'src/store/defaults.c',
  'src/store/janitor.c',
  'src/store/listing.c',
  'src/store/logbook.c',
  'src/store/snapshots.c',
  'src/store/spool.c',
  'src/store/store.c',
  'tools/browser_result.c',
  'tools/browser_test.c',
  'tools/copy_files.c',
  'tools/create_sandbox.c',
  'tools/edit_file.c',
  'tools/expose_port.c',
  'tools/findings.c',
  'tools/job_notes.c',
  'tools/job_result.c',
  'tools/journal.c',
  'tools/kill.c',
  'tools/limits.c',
  'tools/list_sandboxes.c',
  'tools/masks.c',
  'tools/mount_notes.c',
  'tools/network.c',
  'tools/pause.c',
  'tools/pictures.c',
  'tools/read_file.c',
  'tools/repo.c',
  'tools/resources.c',
  'tools/run_code.c',
  'tools/snapshot.c',
  'tools/task.c',
  'tools/tools.c',
  'tools/wait_process.c',
  'tools/write_file.c',
  backend_sources,
  include_directories: includes,
  dependencies: server_dependencies,
)

cli = static_library(
  'cli',
  'src/cli/audit.c',
  'src/cli/config.c',
  'src/cli/config_file.c',
  'src/cli/conflicts.c',
  'src/cli/console.c',
  'src/cli/doctor.c',
  'src/cli/flags.c',
  'src/cli/gc.c',
  'src/cli/http_flags.c',
  'src/cli/image.c',
  'src/cli/ls.c',
  'src/cli/main.c',
  'src/cli/output.c',
  'src/cli/printer.c',
  'src/cli/progress.c',
  'src/cli/query.c',
  'src/cli/run.c',
  'src/cli/script.c',
  'src/cli/serve.c',
  'src/cli/serve_http.c',
  'src/cli/serve_stdio.c',
  'src/cli/settings.c',
  'src/cli/shell.c',
  'src/cli/usage.c',
  'src/cli/values.c',
  include_directories: includes,
  dependencies: server_dependencies,
)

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
