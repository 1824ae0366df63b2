// All of mxq that needs only the standard library.
#pragma once

#include "context.hpp"
#include "element.hpp"
#include "format.hpp"
#include "half.hpp"
#include "layout.hpp"
#include "options.hpp"
#include "quantized_matrix.hpp"
#include "quantized_view.hpp"
#include "reference.hpp"
#include "scale.hpp"
#include "view.hpp"
#include "visit.hpp"
