// The release that these headers belong to. CMake reads the numbers from here.
#pragma once

#define MXQ_VERSION_MAJOR 2
#define MXQ_VERSION_MINOR 0
#define MXQ_VERSION_PATCH 0
