// The release that these headers belong to. CMake reads the numbers from here.
#pragma once

#define MXQ_VERSION_MAJOR 1
#define MXQ_VERSION_MINOR 1
#define MXQ_VERSION_PATCH 0
