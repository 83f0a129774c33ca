#pragma once

/// Marks a class or function that the shared library exports. All other symbols are hidden.
#define CUMOD_EXPORT __attribute__((visibility("default")))
