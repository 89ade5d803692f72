/* The guest agent cannot reach the build directory, so its profile goes where the tests look. */
#include "wire/protocol.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the runtime's own name
const char __llvm_profile_filename[] = GUEST_LOGS "/.profile-%c%m";
