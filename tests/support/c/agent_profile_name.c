/* Inside a sandbox the agent cannot reach the build folder, so it counts where the tests look. */
#include "wire/protocol.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the runtime's own name
const char __llvm_profile_filename[] = GUEST_LOGS "/.profile-%c%m";
